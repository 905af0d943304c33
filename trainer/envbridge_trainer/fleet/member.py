"""The run's end of the line to one actor."""

import logging
import pickle
import threading
from collections.abc import Callable, Sequence

from envbridge_protos.names import split_behavior_name
from envbridge_server import GameState
from envbridge_trainer.fleet.posting import Posting
from envbridge_trainer.fleet.wire import Closed, Line, LineLostError, Mailbox, Order, Report
from envbridge_trainer.interface.actors import Tally

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


class Member:
    """Sending never blocks, and only the newest weights wait for an actor that is slow."""

    def __init__(
        self,
        posting: Posting,
        line: Line,
        first_orders: Sequence[Order],
        receiver: Callable[["Member", Report], None],
    ) -> None:
        self.posting = posting
        self.ports: list[int] | None = None  # until it has opened
        self.tally = Tally()
        self.silent_ticks = 0
        self.gave_up = ""
        self.cause = "it failed"  # of its end
        self.ended = threading.Event()
        self._line, self._receiver = line, receiver
        self._orders: Mailbox[Order] = Mailbox()
        for order in first_orders:
            self.send(order)
        for target, name in (self._write, "to"), (self._read, "from"):
            threading.Thread(target=target, name=f"{name} {self}", daemon=True).start()

    def __str__(self) -> str:
        return f"Actor {self.posting.index}"

    def send(self, order: Order) -> None:
        self._orders.put(order)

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
        self._line.cut()

    def _write(self) -> None:
        try:
            while not self.ended.is_set():
                if orders := self._orders.take(_POLL_SECONDS):
                    self._line.write(pickle.dumps(orders, pickle.HIGHEST_PROTOCOL))
        except LineLostError as lost:
            if str(lost):  # otherwise the reader knows more
                self.end(str(lost))
        except Exception as error:
            log.exception("An order could not be sent to %s.", self)
            self.end(f"an order could not be sent: {error}")

    def _read(self) -> None:
        try:
            while True:
                for report in pickle.loads(self._line.read()):
                    self.silent_ticks = 0
                    if isinstance(report, Closed):
                        return self.end()
                    self._receiver(self, report)
        except LineLostError as lost:
            self.end(str(lost))
        except Exception as error:
            log.exception("The run failed on a report from %s.", self)
            self.end(f"the run failed on its report: {error}")
