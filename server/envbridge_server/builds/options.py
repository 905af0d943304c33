"""How builds are to be run, and the command line that says so to a Unity player."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from envbridge_server.restarts import RestartPolicy


@dataclass(frozen=True)
class BuildOptions:
    """The restart limits count for each worker by itself, and -1 lifts one."""

    path: str | Path
    arguments: Sequence[str] = ()
    no_graphics: bool = False
    no_graphics_monitor: bool = False
    log_folder: str | Path | None = None
    show_output: bool = False
    timeout_wait: float = 60
    max_lifetime_restarts: int = 10
    restarts_rate_limit_n: int = 1
    restarts_rate_limit_period_s: float = 60
    seed: int = 0  # for engines that take it on the command line
    output_is_log: bool = False  # for programs that print what a Unity player writes to -logFile
    connection_advice: str | None = None  # for a build that never connects, in place of Unity's

    def restart_policy(self) -> RestartPolicy:
        return RestartPolicy(
            in_a_row=-1,
            lifetime=self.max_lifetime_restarts,
            per_period=self.restarts_rate_limit_n,
            period_seconds=self.restarts_rate_limit_period_s,
        )

    def log_file(self, worker: int) -> Path | None:
        """Where we have the player write its log, unless the user's arguments choose a place."""
        if not self.log_folder or any(word.lower() == "-logfile" for word in self.arguments):
            return None
        return Path(self.log_folder).absolute() / f"Player-{worker}.log"


# (options, worker, port) -> all that follows the executable on its command line.
ArgumentList = Callable[[BuildOptions, int, int], list[str]]


def unity_arguments(options: BuildOptions, worker: int, port: int) -> list[str]:
    arguments = []
    if options.no_graphics or (options.no_graphics_monitor and worker != 0):
        arguments += ["-nographics", "-batchmode"]
    arguments += ["--mlagents-port", str(port)]
    if log_file := options.log_file(worker):
        arguments += ["-logFile", str(log_file)]
    return [*arguments, *options.arguments]
