"""The run's end of the line to one actor."""

import threading
from collections.abc import Callable

from envbridge_protos.names import split_behavior_name
from envbridge_server import GameState
from envbridge_trainer.workers.commands import Tally
from envbridge_trainer.workers.config import WorkerConfig
from envbridge_trainer.workers.messages import Closed, Connection, Order, Report

Starter = Callable[[Callable[[Report], None], Callable[[str], None]], Connection]


class WorkerHandle:
    """Sending never blocks, and only the newest weights wait for an actor that is slow."""

    def __init__(
        self,
        posting: WorkerConfig,
        start: Starter,
        receiver: Callable[["WorkerHandle", Report], None],
    ) -> None:
        self.posting = posting
        self.ports: list[int] | None = None  # until it has opened
        self.tally = Tally()
        self.silent_ticks = 0
        self.gave_up = ""
        self.cause = "it failed"  # of its end
        self.ended = threading.Event()
        self._receiver = receiver
        self._connection = start(self._receive, self._exited)

    def __str__(self) -> str:
        return f"Actor {self.posting.index}"

    def send(self, order: Order) -> None:
        self._connection.send(order)

    def games_with(self, behavior: str) -> int:
        return sum(
            game.state in (GameState.PLAYING, GameState.HELD)
            and any(split_behavior_name(name)[0] == behavior for name in game.behaviors)
            for game in self.tally.games
        )

    def end(self, cause: str | None = None) -> None:
        if cause and not self.ended.is_set():
            self.cause = cause
        self.ended.set()
        self._connection.kill()

    def _receive(self, report: Report) -> None:
        self.silent_ticks = 0
        if isinstance(report, Closed):
            self.end()
        else:
            self._receiver(self, report)

    def _exited(self, cause: str) -> None:
        if not self.ended.is_set():
            self.cause = cause
        self.ended.set()
