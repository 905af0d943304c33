"""A run's actors as the run sees them, and the choice of where they work."""

import threading
from typing import Protocol

from envbridge_protos.errors import EnvbridgeError
from envbridge_server.builds import find_executable
from envbridge_trainer.acting.behavior_actor import Progress
from envbridge_trainer.workers.commands import Command, Listener, Tally
from envbridge_trainer.workers.config import WorkerConfig
from envbridge_trainer.workers.local import LocalActor
from envbridge_trainer.workers.pool import WorkerPool
from envbridge_trainer.workers.processes import Processes

_LAST_PORT = 65535


class Actors(Protocol):
    @property
    def lock(self) -> "threading.RLock":
        """Held for `send`, for `flush`, and while a report is made."""

    def open(self) -> list[int]:
        """Gives the ports where games may join by themselves. Close it even if this raises."""

    def launch_builds(self) -> None: ...

    def send(self, command: Command, /) -> None: ...

    def flush(self, behavior: str, /) -> Progress | None:
        """Closed segments that were waiting to fill a message."""

    def tick(self) -> None:
        """Called ten times a second. Raises when no game can be served any more."""

    def tally(self) -> Tally:
        """Needs no lock."""

    def close(self, finished: bool) -> None:
        """Tells games to quit or, if not `finished`, that the trainer is away. May be repeated."""


def make_actors(posting: WorkerConfig, listener: Listener) -> Actors:
    """Checks what was asked for, and starts nothing."""
    options = posting.options
    if options.actors is not None and options.actors < 1:
        raise EnvbridgeError(f"--actors must be 1 or more, not {options.actors}.")
    if options.ray is None and posting.program is not None:  # a node has its own disk
        find_executable(posting.program)
    if options.has_one_actor:
        return LocalActor(posting, listener)
    _check_fleet(posting)
    if options.ray is None:
        return WorkerPool(posting, listener, Processes())
    from envbridge_trainer.workers.ray_cluster import Cluster

    return WorkerPool(posting, listener, Cluster(options.ray))


def _check_fleet(posting: WorkerConfig) -> None:
    options, count = posting.options, posting.options.actors or 1
    if options.sync:
        flag = "--actors" if options.ray is None else "--ray"
        raise EnvbridgeError(
            f"--sync acts and learns in one process, and {flag} in several. Give one of them."
        )
    if options.ray is not None and posting.program is None:
        raise EnvbridgeError("--ray launches games on the cluster. Name one with --env or --gym.")
    if options.ray is not None and posting.port is not None:
        raise EnvbridgeError(
            "--ray serves only the games that it launches. Leave out --port and --host."
        )
    if 0 < posting.all_builds < count:
        raise EnvbridgeError(
            f"--actors {count} needs a game for each actor, and --num-envs is "
            f"{posting.all_builds}. Raise --num-envs to {count} or more."
        )
    if posting.port and posting.port + count - 1 > _LAST_PORT:
        raise EnvbridgeError(
            f"--actors {count} listens on {count} ports from {posting.port}, and the last port "
            f"is {_LAST_PORT}. Lower --port."
        )
    base = posting.settings.env_settings.base_port
    if posting.port and base:
        first, end = max(posting.port, base), min(posting.port + count, base + posting.all_builds)
        if first < end:
            raise EnvbridgeError(
                f"--actors {count} listens on {count} ports from {posting.port}, and port {first} "
                f"is for a build. Give --base-port {posting.port + count} or higher."
            )
