"""What differs between engines: where their games join, and how their builds are started."""

from envbridge_server import Bridge, Security
from envbridge_server.builds import BuildOptions, unity_arguments
from envbridge_trainer.settings import EnvSettings

EDITOR_PORT = 5004


class Engine:
    """Unity's conventions, which any gRPC game can follow. Other engines subclass it."""

    name = "unity"
    editor_port = EDITOR_PORT
    invitation = (
        "Listening on port {port}. "
        "Start training by pressing the Play button in the Unity Editor, "
        "or by starting any other game."
    )
    output_is_log = False
    connection_advice: str | None = None

    def program(self, env: EnvSettings) -> str | None:
        """The executable to launch as each build, if any."""
        return env.env_path

    def title(self, env: EnvSettings) -> str | None:
        """The program's name in messages to the user."""
        return env.env_path

    def advice_on_copies(self, env: EnvSettings) -> str:
        """How to get more agents playing at once."""
        if self.program(env) is None:
            return (
                "Duplicate the training area in the scene, or make a build and launch several with "
                "--env BUILD --num-envs 4."
            )
        if env.num_envs == "auto":
            return "Put more agents in each copy."
        return f"Launch more with --num-envs {2 * env.num_envs}, or put more agents in each."

    def announcement(self, env: EnvSettings, port: int) -> str:
        """What to say of the port for games that join by themselves."""
        if self.program(env) is None:
            return self.invitation.format(port=port)
        return (
            f"{self.invitation.format(port=port).partition('. ')[0]}. That is for games that you "
            "start yourself. Each launched one has a port of its own, which --base-port chooses."
        )

    def arguments(self, options: BuildOptions, worker: int, port: int) -> list[str]:
        """The command line that gives a build its `port`."""
        return unity_arguments(options, worker, port)

    def listen(self, bridge: Bridge, port: int, host: str | None, security: Security | None) -> int:
        """Opens the port for games that join by themselves, and gives its number."""
        return bridge.listen(port, host=host, security=security)

    def listen_for_build(self, bridge: Bridge, port: int, worker: int) -> int:
        """Opens the way for one launched build, and gives the port that the build is to be told."""
        return bridge.listen(port, worker=worker)

    def close(self) -> None:
        """Called once the games have been disconnected."""
