"""A bridge that also reports a game's raw requests and replies."""

import threading
from collections.abc import Callable

import grpc

from envbridge_protos.codec import ImageOrder
from envbridge_protos.recording import Exchange
from envbridge_server.bridge import Bridge
from envbridge_server.games import GameKey
from envbridge_server.handler import Handler, Refusal


class TappedBridge(Bridge):
    """Accepts one game. `tap` gets each of its exchanges, even one that cannot be decoded."""

    _uses_event_loop = False  # the event loop would bypass `exchange`

    def __init__(
        self,
        handler: Handler,
        tap: Callable[[Exchange], None],
        image_order: ImageOrder | None = None,
    ) -> None:
        super().__init__(handler, image_order=image_order)
        self._tap = tap
        self._tapped: GameKey | None = None
        self._calls = 0
        self._quiet = threading.Condition()

    def exchange(self, key: GameKey, request: bytes, context: grpc.ServicerContext) -> bytes:
        with self._quiet:
            self._tapped = self._tapped or key
            if key != self._tapped:
                raise Refusal("`envbridge doctor` examines one game at a time, and has one.")
            self._calls += 1
        seen = Exchange(request)
        try:
            reply = super().exchange(key, request, context)
            seen = Exchange(request, reply)
            return reply
        except Refusal as refusal:
            # UNAVAILABLE means that we are stopping.
            if refusal.code is not grpc.StatusCode.UNAVAILABLE:
                seen = Exchange(request, error=str(refusal))
            raise
        finally:
            with self._quiet:
                self._calls -= 1
                self._quiet.notify_all()
                self._tap(seen)

    def close(self, finished: bool = True) -> None:
        """Returns only once the tap has had the last message."""
        super().close(finished)
        with self._quiet:
            self._quiet.wait_for(lambda: not self._calls)
