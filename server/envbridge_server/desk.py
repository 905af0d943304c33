"""Serves a port's unary calls on one thread, which reads, decides and replies."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from typing import Protocol

import grpc

from envbridge_protos.limits import Limits
from envbridge_protos.rpc import EXCHANGE_METHOD
from envbridge_server.core_calls import Call, CoreCalls, Happening
from envbridge_server.games import Line
from envbridge_server.handler import Refusal, Turn, oversized

log = logging.getLogger(__name__)

_HAPPENINGS_PER_CALL = 3
_RETRY_SECONDS = 0.1


class Stages(Protocol):
    """An exchange, in parts that let one thread serve many games."""

    def receive(self, line: Line, request: bytes) -> bytes | Turn:
        """The reply, or a turn to `submit` and `conclude`. Raises `Refusal`."""

    def submit(self, turns: Sequence[Turn]) -> None: ...

    def conclude(self, line: Line, turn: Turn) -> bytes:
        """Waits until the turn is answered. Raises `Refusal`."""

    def turn_away(self, line: Line, refusal: Refusal) -> None:
        """For a refusal that the other stages know nothing of."""


class Desk:
    """Calls that have come meanwhile are decided together. A held one waits in the pool.

    This is the port's only thread, so an exception costs the calls that it concerns and no more.
    """

    def __init__(
        self,
        server: grpc.Server,
        stages: Stages,
        line_of: Callable[[str], Line],
        pool: Executor,
        most_calls: int,
        limits: Limits,
    ) -> None:
        self._calls = CoreCalls(server, EXCHANGE_METHOD)
        self._stages, self._line_of, self._pool = stages, line_of, pool
        self._most_calls, self._limits = most_calls, limits
        self._held: dict[Call, Turn] = {}
        self._unsent: dict[Turn, Call] = {}  # of those that the handler is deciding
        self._thread_id: int | None = None

    def start(self) -> None:
        """Once the server has started. The thread ends with the server."""
        threading.Thread(target=self._serve, name="desk", daemon=True).start()

    def _serve(self) -> None:
        self._thread_id = threading.get_ident()
        failing = False
        while True:
            try:
                if not self._calls.live:
                    self._calls.accept()  # the first time, or after a failure to do so
                    if not self._calls.live:
                        return
                self._serve_once()  # a call that a variable kept alive would keep the server too
                failing = False
            except Exception:
                if failing:
                    time.sleep(_RETRY_SECONDS)
                else:
                    log.exception("The trainer failed while waiting for calls, and goes on.")
                failing = True

    def _serve_once(self) -> None:
        asked: list[tuple[Call, Line, Turn]] = []
        try:
            for happening, call in self._calls.happenings(_HAPPENINGS_PER_CALL * self._most_calls):
                line = None
                try:
                    if happening is Happening.OPENED:
                        self._admit(call)
                    elif happening is Happening.READ:
                        line = self._line_of(call.peer)
                        if turn := self._receive(call, line):
                            asked.append((call, line, turn))
                            self._unsent[turn], turn.on_reply = call, self._send_at_once
                    elif turn := self._held.get(call):
                        turn.abandon()
                except Exception as error:
                    self._fail(call, line, error)
        finally:
            if asked:
                self._decide(asked)

    def _decide(self, asked: list[tuple[Call, Line, Turn]]) -> None:
        try:
            self._stages.submit([turn for _, _, turn in asked])
        except Exception as error:
            refusal = _failure(error)
            for _, _, turn in asked:
                turn.settle(refusal)
        for call, line, turn in asked:
            try:
                if not self._unsent.pop(turn, None):
                    # Only now, since a game is not silent while its next call waits for this thread
                    self._stages.conclude(line, turn)
                elif turn.answered:
                    self._conclude(call, line, turn)
                else:
                    self._hold(call, line, turn)
            except Exception as error:
                self._fail(call, line, error)

    def _send_at_once(self, turn: Turn, reply: bytes) -> None:
        """The game then simulates while the handler does the rest of its work."""
        if threading.get_ident() == self._thread_id and (call := self._unsent.get(turn)):
            try:
                call.send(reply)
            except Exception:  # not the handler's to deal with; `_conclude` tries again
                return
            del self._unsent[turn]

    def _admit(self, call: Call) -> None:
        if self._calls.open > self._most_calls:
            call.fail(grpc.StatusCode.RESOURCE_EXHAUSTED, "Too many calls are open at once.")
        else:
            self._calls.read(call)

    def _receive(self, call: Call, line: Line) -> Turn | None:
        try:
            if (request := call.take_request()) is None:
                if not call.oversized:
                    raise Refusal("The call has no request.", grpc.StatusCode.UNIMPLEMENTED)
                self._stages.turn_away(line, oversized(self._limits))
                raise oversized(self._limits)
            outcome = self._stages.receive(line, request)
            if isinstance(outcome, Turn):
                return outcome
            call.send(outcome)
        except Refusal as refusal:
            call.fail(refusal.code, refusal.details)
        return None

    def _hold(self, call: Call, line: Line, turn: Turn) -> None:
        self._held[call] = turn
        claim = threading.Lock()  # a pool that fails to start a thread may yet do the work

        def conclude_once() -> None:
            if claim.acquire(blocking=False):
                self._conclude(call, line, turn)

        try:
            self._calls.watch(call)
            self._pool.submit(conclude_once)
        except Exception as error:
            if isinstance(
                error, RuntimeError
            ):  # the interpreter is exiting, or has no more threads
                turn.abandon()
            else:
                turn.settle(_failure(error))
            conclude_once()

    def _conclude(self, call: Call, line: Line, turn: Turn) -> None:
        try:
            try:
                call.send(self._stages.conclude(line, turn))
            except Refusal as refusal:
                call.fail(refusal.code, refusal.details)
        except Exception as error:  # the pool would swallow it, and the game wait for ever
            self._fail(call, line, error)
        finally:
            self._held.pop(call, None)

    def _fail(self, call: Call, line: Line | None, error: Exception) -> None:
        refusal = _failure(error)
        if line is not None:
            with suppress(Exception):
                self._stages.turn_away(line, refusal)
        if not call.ended:
            with suppress(Exception):
                call.fail(refusal.code, refusal.details)


def _failure(error: Exception) -> Refusal:
    log.error("The trainer failed on a game's call.", exc_info=error)
    return Refusal(f"The trainer failed: {error!r}", grpc.StatusCode.INTERNAL)
