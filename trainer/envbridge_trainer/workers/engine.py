"""What differs between engines: where their games join, and how their builds are started."""

from envbridge_server import Bridge, Security
from envbridge_server.builds import BuildOptions, unity_arguments
from envbridge_trainer.settings import EnvSettings

EDITOR_PORT = 5004


class Engine:
    """Unity's ways, which any game that speaks gRPC can follow. The CLI derives the others."""

    editor_port = EDITOR_PORT
    invitation = (
        "Start training by pressing the Play button in the Unity Editor, "
        "or by starting any other game."
    )
    output_is_log = False
    connection_advice: str | None = None

    def program(self, env: EnvSettings) -> str | None:
        """The executable to launch for each worker, if any."""
        return env.env_path

    def title(self, env: EnvSettings) -> str | None:
        """What the user knows that program as."""
        return env.env_path

    def arguments(self, options: BuildOptions, worker: int, port: int) -> list[str]:
        """The command line that makes a build reach the bridge's `port`."""
        return unity_arguments(options, worker, port)

    def listen(self, bridge: Bridge, port: int, host: str | None, security: Security | None) -> int:
        """Opens the port for games that join by themselves, and gives its number."""
        return bridge.listen(port, host=host, security=security)

    def close(self) -> None:
        """Called once the games have been sent away."""
