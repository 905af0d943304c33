"""What passes between a run and an actor in another process, and the queue where it waits."""

import logging
import threading
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from envbridge_trainer.acting.role import Progress
from envbridge_trainer.fleet.posting import Posting
from envbridge_trainer.interface.actors import Command, Found, Greeting, Tally
from envbridge_trainer.interface.messages import Lineup, Pace, Weights


@dataclass(frozen=True)
class Open:
    """The first order. The actor answers with `Opened` or `GaveUp`."""

    posting: Posting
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
class GaveUp:
    """For a reason that a replacement would meet too."""

    message: str


@dataclass(frozen=True)
class Closed:
    """The last report."""


Order = Command | Open | Launch | Close
Report = Opened | Found | Progressed | SideChannelData | Tally | logging.LogRecord | GaveUp | Closed
Message = TypeVar("Message", Order, Report)


class LineLostError(Exception):
    """The actor is gone. The text says how, as in "its process ended"."""


class Line(Protocol):
    """Carries pickled lists of messages to one actor and back. Either way may raise it lost."""

    def write(self, orders: bytes) -> None:
        """Blocks while the actor is not keeping up."""

    def read(self) -> bytes: ...

    def cut(self) -> None:
        """Ends the actor at once."""


class Mailbox(Generic[Message]):
    """In order, except that a message which outdates a waiting one takes its place."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, Message] = {}
        self._changed = threading.Condition()

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def put(self, *messages: Message) -> None:
        with self._changed:
            for message in messages:
                self._waiting[_subject(message)] = message
            self._changed.notify()

    def take(self, timeout: float) -> list[Message]:
        """All that is waiting, which is nothing if the time runs out."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting, timeout)
            waiting, self._waiting = self._waiting, {}
        return list(waiting.values())


def _subject(message: object) -> Hashable:
    if isinstance(message, Weights | Pace | Lineup):
        return type(message).__name__, message.behavior
    return type(message) if isinstance(message, Tally | Greeting) else object()
