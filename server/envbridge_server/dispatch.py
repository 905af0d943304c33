"""Passes turns from many gRPC threads to the handler, one batch at a time."""

import logging
import threading
from collections.abc import Sequence

import grpc

from envbridge_server.games import Game
from envbridge_server.handler import Handler, Refusal, Turn, Welcome

log = logging.getLogger(__name__)


class Dispatcher:
    """The first thread that finds the handler free calls it with all waiting turns.

    So a single game needs no thread switch, and several games are batched with no fixed delay.
    """

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._handler_lock = threading.RLock()
        self._changed = threading.Condition(threading.Lock())
        self._waiting: list[Turn] = []
        self._deciding = False

    def joined(self, game: Game) -> Welcome:
        with self._handler_lock:
            return self._handler.joined(game)

    def left(self, game: Game) -> None:
        try:
            with self._handler_lock:
                self._handler.left(game)
        except BaseException:  # otherwise the thread that watches for closed connections would end
            log.exception("The trainer failed as %s left.", game)

    def submit(self, own: Sequence[Turn]) -> None:
        """Returns once the handler has been given these turns, or is about to be."""
        with self._changed:
            self._waiting += own
            while self._deciding and not own[0].taken:
                self._changed.wait()
            if own[0].taken:
                return
            turns, self._waiting, self._deciding = self._waiting, [], True
            for waiting in turns:
                waiting.taken = True
        try:
            self._decide(turns)
        finally:
            with self._changed:
                self._deciding = False
                self._changed.notify_all()

    def _decide(self, turns: list[Turn]) -> None:
        try:
            with self._handler_lock:
                if live := [turn for turn in turns if not (turn.game.gone or turn.answered)]:
                    self._handler.decide(live)
        except BaseException as error:  # even sys.exit() must not end a port's only thread
            log.exception("The trainer failed while deciding.")
            for turn in turns:
                turn.settle(Refusal(f"The trainer failed: {error}", grpc.StatusCode.INTERNAL))
