"""Serves a port's unary calls on one thread, which reads, decides and replies."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Protocol

import grpc

from envbridge_protos.rpc import EXCHANGE_METHOD
from envbridge_server.core_calls import Call, CoreCalls, Happening
from envbridge_server.games import Line
from envbridge_server.handler import Refusal, Turn

_HAPPENINGS_PER_CALL = 3


class Stages(Protocol):
    """An exchange, in parts that let one thread serve many games."""

    def receive(self, line: Line, request: bytes) -> bytes | Turn:
        """The reply, or a turn to `submit` and `conclude`. Raises `Refusal`."""

    def submit(self, turns: Sequence[Turn]) -> None: ...

    def conclude(self, line: Line, turn: Turn) -> bytes:
        """Waits until the turn is answered. Raises `Refusal`."""


class Desk:
    """Calls that have come meanwhile are decided together. A held one waits in the pool."""

    def __init__(
        self,
        server: grpc.Server,
        stages: Stages,
        line_of: Callable[[str], Line],
        pool: Executor,
        most_calls: int,
    ) -> None:
        self._calls = CoreCalls(server, EXCHANGE_METHOD)
        self._stages, self._line_of, self._pool = stages, line_of, pool
        self._most_calls = most_calls
        self._held: dict[Call, Turn] = {}
        self._unsent: dict[Turn, Call] = {}  # of those that the handler is deciding
        self._thread_id: int | None = None

    def start(self) -> None:
        """Once the server has started. The thread ends with the server."""
        threading.Thread(target=self._serve, name="desk", daemon=True).start()

    def _serve(self) -> None:
        self._thread_id = threading.get_ident()
        self._calls.accept()
        while self._calls.live:
            self._serve_once()  # a call that a variable kept alive would keep the server too

    def _serve_once(self) -> None:
        asked: list[tuple[Call, Line, Turn]] = []
        for happening, call in self._calls.happenings(_HAPPENINGS_PER_CALL * self._most_calls):
            if happening is Happening.OPENED:
                self._admit(call)
            elif happening is Happening.READ:
                line = self._line_of(call.peer)
                if turn := self._receive(call, line):
                    asked.append((call, line, turn))
                    self._unsent[turn], turn.on_reply = call, self._send_at_once
            elif turn := self._held.get(call):
                turn.abandon()
        if asked:
            self._stages.submit([turn for _, _, turn in asked])
        for call, line, turn in asked:
            if not self._unsent.pop(turn, None):
                # Only now, since a game is not silent while its next call waits for this thread.
                self._stages.conclude(line, turn)
            elif turn.answered:
                self._conclude(call, line, turn)
            else:
                self._hold(call, line, turn)

    def _send_at_once(self, turn: Turn, reply: bytes) -> None:
        """The game then simulates while the handler does the rest of its work."""
        if threading.get_ident() == self._thread_id and (call := self._unsent.pop(turn, None)):
            call.send(reply)

    def _admit(self, call: Call) -> None:
        if self._calls.open > self._most_calls:
            call.fail(grpc.StatusCode.RESOURCE_EXHAUSTED, "Too many calls are open at once.")
        else:
            self._calls.read(call)

    def _receive(self, call: Call, line: Line) -> Turn | None:
        try:
            if call.request is None:
                raise Refusal("The call has no request.", grpc.StatusCode.UNIMPLEMENTED)
            request, call.request = call.request, None
            outcome = self._stages.receive(line, request)
            if isinstance(outcome, Turn):
                return outcome
            call.send(outcome)
        except Refusal as refusal:
            call.fail(refusal.code, refusal.details)
        return None

    def _hold(self, call: Call, line: Line, turn: Turn) -> None:
        self._held[call] = turn
        self._calls.watch(call)
        claim = threading.Lock()  # a pool that fails to start a thread may yet do the work

        def conclude_once() -> None:
            if claim.acquire(blocking=False):
                self._conclude(call, line, turn)

        try:
            self._pool.submit(conclude_once)
        except RuntimeError:  # the interpreter is exiting, or has no more threads
            turn.abandon()
            conclude_once()

    def _conclude(self, call: Call, line: Line, turn: Turn) -> None:
        try:
            call.send(self._stages.conclude(line, turn))
        except Refusal as refusal:
            call.fail(refusal.code, refusal.details)
        finally:
            self._held.pop(call, None)
