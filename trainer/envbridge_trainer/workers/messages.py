"""What passes between a run and an actor in another process."""

import logging
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from envbridge_trainer.acting.behavior_actor import Progress
from envbridge_trainer.data.credits import Credits
from envbridge_trainer.data.weights import Lineup, Weights
from envbridge_trainer.workers.commands import Command, Found, Greeting, Tally
from envbridge_trainer.workers.config import WorkerConfig


@dataclass(frozen=True)
class Open:
    """The first order. The actor answers with `Opened` or `GaveUp`."""

    posting: WorkerConfig
    log_level: int
    directory: Path  # what relative paths start from


@dataclass(frozen=True)
class Launch:
    pass


@dataclass(frozen=True)
class Close:
    finished: bool


@dataclass(frozen=True)
class Opened:
    ports: list[int]


@dataclass(frozen=True)
class Progressed:
    behavior: str
    progress: Progress


@dataclass(frozen=True)
class SideChannelData:
    data: bytes


@dataclass(frozen=True)
class FirstGameJoined:
    pass


@dataclass(frozen=True)
class GaveUp:
    """For a reason that a replacement would meet too."""

    message: str


@dataclass(frozen=True)
class Closed:
    """The last report."""


Order = Command | Open | Launch | Close
Report = (
    Opened
    | FirstGameJoined
    | Found
    | Progressed
    | SideChannelData
    | Tally
    | logging.LogRecord
    | GaveUp
    | Closed
)


class Connection(Protocol):
    """To one actor. It reports through the callbacks that it was started with."""

    def send(self, order: Order, /) -> None:
        """Never blocks."""

    def kill(self, cause: str = "") -> None: ...


def subject(message: object) -> Hashable | None:
    """Only the newest message on each subject waits for a receiver that is slow."""
    if isinstance(message, Weights | Credits | Lineup):
        return type(message).__name__, message.behavior
    return type(message).__name__ if isinstance(message, Tally | Greeting) else None
