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
from envbridge_server.core_calls import Call, CallEvent, CoreCalls
from envbridge_server.games import GameKey
from envbridge_server.handler import Refusal, Turn, oversized

log = logging.getLogger(__name__)

_EVENTS_PER_CALL = 3
_RETRY_SECONDS = 0.1


class ExchangeStages(Protocol):
    """One exchange split into stages, so that one thread can batch many games' requests."""

    def receive(self, key: GameKey, request: bytes) -> bytes | Turn:
        """Returns the reply, or a turn to `submit` and `conclude`. Raises `Refusal`."""

    def submit(self, turns: Sequence[Turn]) -> None: ...

    def conclude(self, key: GameKey, turn: Turn) -> bytes:
        """Waits until the turn is answered. Raises `Refusal`."""

    def refuse(self, key: GameKey, refusal: Refusal) -> None:
        """Disconnects a game for an error that was found outside these stages."""


class UnaryEventLoop:
    """Reads all pending calls, passes them to the handler as one batch, and sends the replies.

    A call that the handler does not answer at once waits on a thread of `pool`. One thread serves
    the whole port, so an exception must fail only the calls that it concerns.
    """

    def __init__(
        self,
        server: grpc.Server,
        stages: ExchangeStages,
        key_of: Callable[[str], GameKey],
        pool: Executor,
        most_calls: int,
        limits: Limits,
    ) -> None:
        self._calls = CoreCalls(server, EXCHANGE_METHOD)
        self._stages, self._key_of, self._pool = stages, key_of, pool
        self._most_calls, self._limits = most_calls, limits
        self._held: dict[Call, Turn] = {}
        self._unsent: dict[Turn, Call] = {}  # turns being decided, with no reply sent yet
        self._thread_id: int | None = None

    def start(self) -> None:
        """Call this after the server has started. The thread ends when the server stops."""
        threading.Thread(target=self._serve, name="unary event loop", daemon=True).start()

    def _serve(self) -> None:
        self._thread_id = threading.get_ident()
        failing = False
        while True:
            try:
                if not self._calls.live:
                    self._calls.accept()  # the first time, or after a failure to do so
                    if not self._calls.live:
                        return
                # A method, since a leftover local `call` would keep the server alive.
                self._serve_once()
                failing = False
            except Exception:
                if failing:
                    time.sleep(_RETRY_SECONDS)
                else:
                    log.exception("The trainer failed while waiting for calls, and goes on.")
                failing = True

    def _serve_once(self) -> None:
        asked: list[tuple[Call, GameKey, Turn]] = []
        try:
            for kind, call in self._calls.events(_EVENTS_PER_CALL * self._most_calls):
                key = None
                try:
                    if kind is CallEvent.OPENED:
                        self._admit(call)
                    elif kind is CallEvent.READ:
                        key = self._key_of(call.peer)
                        if turn := self._receive(call, key):
                            asked.append((call, key, turn))
                            self._unsent[turn], turn.on_reply = call, self._send_at_once
                    elif turn := self._held.get(call):
                        turn.abandon()
                except Exception as error:
                    self._fail(call, key, error)
        finally:
            if asked:
                self._decide(asked)

    def _decide(self, asked: list[tuple[Call, GameKey, Turn]]) -> None:
        try:
            self._stages.submit([turn for _, _, turn in asked])
        except Exception as error:
            refusal = _failure(error)
            for _, _, turn in asked:
                turn.settle(refusal)
        for call, key, turn in asked:
            try:
                if not self._unsent.pop(turn, None):
                    # The reply is sent already. Concluding starts the game's silence timer, which
                    # must not run while this thread is too busy to read its next call.
                    self._stages.conclude(key, turn)
                elif turn.answered:
                    self._conclude(call, key, turn)
                else:
                    self._hold(call, key, turn)
            except Exception as error:
                self._fail(call, key, error)

    def _send_at_once(self, turn: Turn, reply: bytes) -> None:
        """Sends a reply during `decide`, so the game simulates while the handler finishes."""
        if threading.get_ident() == self._thread_id and (call := self._unsent.get(turn)):
            try:
                call.send(reply)
            except Exception:  # must not reach the handler; `_conclude` tries again
                return
            del self._unsent[turn]

    def _admit(self, call: Call) -> None:
        if self._calls.open > self._most_calls:
            call.fail(grpc.StatusCode.RESOURCE_EXHAUSTED, "Too many calls are open at once.")
        else:
            self._calls.read(call)

    def _receive(self, call: Call, key: GameKey) -> Turn | None:
        try:
            if (request := call.take_request()) is None:
                if not call.oversized:
                    raise Refusal("The call has no request.", grpc.StatusCode.UNIMPLEMENTED)
                self._stages.refuse(key, oversized(self._limits))
                raise oversized(self._limits)
            outcome = self._stages.receive(key, request)
            if isinstance(outcome, Turn):
                return outcome
            call.send(outcome)
        except Refusal as refusal:
            call.fail(refusal.code, refusal.details)
        return None

    def _hold(self, call: Call, key: GameKey, turn: Turn) -> None:
        self._held[call] = turn
        claim = threading.Lock()  # `submit` may raise and still run the task later

        def conclude_once() -> None:
            if claim.acquire(blocking=False):
                self._conclude(call, key, turn)

        try:
            self._calls.watch(call)
            self._pool.submit(conclude_once)
        except Exception as error:
            if isinstance(error, RuntimeError):  # Python is exiting, or cannot start a thread
                turn.abandon()
            else:
                turn.settle(_failure(error))
            conclude_once()

    def _conclude(self, call: Call, key: GameKey, turn: Turn) -> None:
        try:
            try:
                call.send(self._stages.conclude(key, turn))
            except Refusal as refusal:
                call.fail(refusal.code, refusal.details)
        except Exception as error:  # the pool would swallow it, and the game wait for ever
            self._fail(call, key, error)
        finally:
            self._held.pop(call, None)

    def _fail(self, call: Call, key: GameKey | None, error: Exception) -> None:
        refusal = _failure(error)
        if key is not None:
            with suppress(Exception):
                self._stages.refuse(key, refusal)
        if not call.ended:
            with suppress(Exception):
                call.fail(refusal.code, refusal.details)


def _failure(error: Exception) -> Refusal:
    log.error("The trainer failed on a game's call.", exc_info=error)
    return Refusal(f"The trainer failed: {error!r}", grpc.StatusCode.INTERNAL)
