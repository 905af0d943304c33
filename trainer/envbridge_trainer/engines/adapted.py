"""The engines whose games reach the bridge through a part of the client package."""

import shutil
import sys
from functools import partial
from pathlib import Path

from envbridge_client import Game, godot, unreal
from envbridge_server import Bridge, Security
from envbridge_server.builds import BuildOptions
from envbridge_server.ports import free_port
from envbridge_trainer.engines.engine import Engine
from envbridge_trainer.settings import EnvSettings, RunSettings

_CONNECT_SECONDS = 10  # the bridge is in this process, and already listens
_LOOPBACK = "127.0.0.1"


class GymEngine(Engine):
    """Launches Python processes that play a Gymnasium or PettingZoo environment."""

    name = "gym"
    output_is_log = True
    connection_advice = "allow more if the environment is slow to make"

    def __init__(self, env_id: str, copies: int | None) -> None:
        self._id, self._copies = env_id, copies

    def program(self, env: EnvSettings) -> str:
        return sys.executable

    def title(self, env: EnvSettings) -> str:
        return self._id

    def advice_on_copies(self, env: EnvSettings) -> str:
        if env.num_envs == "auto":
            return "Put more copies in each process, with --gym-envs."
        return f"Run it in more processes, with --num-envs {2 * env.num_envs}."

    def arguments(self, options: BuildOptions, worker: int, port: int) -> list[str]:
        player = ["-u", "-m", "envbridge_client.gym", self._id]
        copies = [f"--envs={self._copies}"] if self._copies else []
        return [*player, *copies, f"--port={port}", *options.arguments]


class GodotEngine(Engine):
    """Puts an adapter in front of each of the bridge's ports."""

    name = "godot"
    editor_port = godot.EDITOR_PORT
    invitation = (
        "Listening on port {port}. Start training by running a scene with a Sync node in Godot."
    )
    output_is_log = True
    connection_advice = "its main scene needs a Sync node in Training mode"

    def __init__(
        self,
        settings: RunSettings,
        realtime: bool = False,
        executable: str | None = None,
        project: Path | None = None,
    ) -> None:
        """With a `project`, the builds are Godot's `executable` running that folder."""
        self._settings, self._realtime = settings, realtime
        self._executable, self._project = executable, project
        self._adapters: list[godot.Adapter] = []

    def program(self, env: EnvSettings) -> str | None:
        """--env may also be Godot itself, which is usually on the PATH."""
        path = env.env_path
        return self._executable or (path and (shutil.which(path) or path))

    def arguments(self, options: BuildOptions, worker: int, port: int) -> list[str]:
        wanted = self._settings.engine_settings
        arguments = [f"--port={port}", f"--env_seed={options.seed + worker}"]
        if self._project:
            arguments += ["--path", str(self._project)]
        if _is_headless(options, worker):
            arguments += ["--headless", "--disable-render-loop"]
        if wanted.capture_frame_rate > 0 and not self._realtime:
            arguments += ["--fixed-fps", str(wanted.capture_frame_rate)]  # or it keeps real time
        if "time_scale" in wanted.model_fields_set and not self._realtime:
            arguments.append(f"--speedup={wanted.time_scale:g}")  # overrides the Sync node's
        return [*arguments, *options.arguments]

    def listen(self, bridge: Bridge, port: int, host: str | None, security: Security | None) -> int:
        return self._adapt(bridge.listen(0), port)

    def listen_for_build(self, bridge: Bridge, port: int, worker: int) -> int:
        return self._adapt(bridge.listen(0, worker=worker), port and free_port(port, _LOOPBACK))

    def close(self) -> None:
        while self._adapters:
            self._adapters.pop().close()

    def _adapt(self, bridge_port: int, port: int) -> int:
        connect = partial(Game, bridge_port, wait=_CONNECT_SECONDS)
        self._adapters.append(godot.Adapter(connect, port, self._settings.limits))
        return self._adapters[-1].port


class UnrealEngine(Engine):
    """Has an adapter call each game, since Schola's games are the servers."""

    name = "unreal"
    editor_port = unreal.EDITOR_PORT
    invitation = (
        "Calling port {port}. "
        "Start training by pressing Play in Unreal, with Schola's connector on that port."
    )
    output_is_log = True
    connection_advice = (
        "its first map needs a Gym Connector Manager of Schola 2, or name that map in --env-args"
    )

    def __init__(self, settings: RunSettings, realtime: bool = False) -> None:
        self._settings, self._realtime = settings, realtime
        self._adapters: list[unreal.Adapter] = []

    def arguments(self, options: BuildOptions, worker: int, port: int) -> list[str]:
        # The user's come first, since that is where Unreal looks for a project and a map.
        arguments = [*options.arguments, "-UNATTENDED", "-stdout", "-ScholaDisableScript"]
        arguments.append("-nullRHI" if _is_headless(options, worker) else "-WINDOWED")
        if (rate := self._settings.engine_settings.capture_frame_rate) > 0 and not self._realtime:
            arguments += ["-BENCHMARK", f"-FPS={rate}"]  # fixed steps, as fast as they can run
        return [*arguments, f"-ScholaPort={port}"]

    def listen(self, bridge: Bridge, port: int, host: str | None, security: Security | None) -> int:
        return self._call(bridge.listen(0), port, launched=False)

    def listen_for_build(self, bridge: Bridge, port: int, worker: int) -> int:
        bridge_port = bridge.listen(0, worker=worker)
        return self._call(bridge_port, free_port(port, _LOOPBACK), launched=True)

    def close(self) -> None:
        while self._adapters:
            self._adapters.pop().close()

    def _call(self, bridge_port: int, port: int, launched: bool) -> int:
        connect = partial(Game, bridge_port, wait=_CONNECT_SECONDS)
        self._adapters.append(unreal.Adapter(connect, port, self._settings.limits, launched))
        return port


def _is_headless(options: BuildOptions, worker: int) -> bool:
    return options.no_graphics or (options.no_graphics_monitor and worker != 0)
