"""One port's gRPC server: the unary and the streaming call, as raw bytes."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Protocol

import grpc

from envbridge_protos.generated import communicator_objects_pb2, envbridge_bridge_pb2
from envbridge_protos.limits import Limits
from envbridge_protos.rpc import EXCHANGE_METHOD, PLAY_METHOD
from envbridge_server import core_calls
from envbridge_server.event_loop import ExchangeStages, UnaryEventLoop
from envbridge_server.games import GameKey
from envbridge_server.handler import Refusal, oversized
from envbridge_server.ports import EXCLUSIVE_PORT, bind
from envbridge_server.security import Security
from envbridge_server.standard_services import add_standard_services

_NEVER = 2**31 - 1
_SPARE_THREADS = 8
_LEAST_MARGIN_BYTES = 16 * 2**20
_SERVICES = (communicator_objects_pb2.DESCRIPTOR, envbridge_bridge_pb2.DESCRIPTOR)


class ExchangeService(Protocol):
    def exchange(self, key: GameKey, request: bytes, context: grpc.ServicerContext) -> bytes: ...

    def hang_up(self, key: GameKey) -> None: ...


class PortListener:
    """Listens from construction until `stop`."""

    def __init__(
        self,
        service: ExchangeService,
        limits: Limits,
        port: int,
        worker: int | None,
        host: str | None,
        security: Security,
        stages: ExchangeStages | None = None,
        refuse: Callable[[GameKey, Refusal], None] | None = None,
    ) -> None:
        """With `stages` and no tokens to check, a `UnaryEventLoop` serves the unary calls.

        `refuse` is called for a message that gRPC itself rejected as too large.
        """
        self._limits, self._refuse = limits, refuse
        self._service = service
        self._worker = worker
        # Each stream occupies a thread, so there is one for every allowed game. They start lazily.
        calls = limits.games + _SPARE_THREADS
        self._pool = ThreadPoolExecutor(calls, thread_name_prefix="game")
        self._server = grpc.server(
            self._pool,
            handlers=[
                # On the wire this is a unary call. Only an iterator shows why a read failed.
                _route(EXCHANGE_METHOD, grpc.stream_unary_rpc_method_handler(self._exchange)),
                _route(PLAY_METHOD, grpc.stream_stream_rpc_method_handler(self._play)),
            ],
            interceptors=security.interceptors(),
            options=_options(limits, loopback=host is None),
            maximum_concurrent_rpcs=calls,
        )
        self._health = add_standard_services(self._server, _SERVICES)
        event_loop = None
        if stages and not security.tokens and core_calls.is_supported():
            event_loop = UnaryEventLoop(self._server, stages, self._key, self._pool, calls, limits)
        self.port = bind(self._server, port, host, security)
        self._server.start()
        if event_loop:
            event_loop.start()

    def stop(self, grace: float) -> Callable[[], object]:
        """Begins to stop, and returns a function that waits for the end."""
        self._health.enter_graceful_shutdown()
        stopped = self._server.stop(grace)

        def join() -> None:
            stopped.wait()
            self._pool.shutdown(wait=False)

        return join

    def _key(self, peer: str, stream: object = None) -> GameKey:
        return GameKey(peer, self._worker, self.port, stream)

    def _exchange(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        key = self._key(context.peer())
        if (request := next(self._read(key, requests), None)) is None:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "The call has no request.")
        return self._reply(key, request, context)

    def _play(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        key = self._key(context.peer(), stream=object())
        try:
            for request in self._read(key, requests):
                yield self._reply(key, request, context)
        finally:
            self._service.hang_up(key)

    def _read(self, key: GameKey, requests: Iterator[bytes]) -> Iterator[bytes]:
        failures = core_calls.ReadFailures(requests)
        with suppress(grpc.RpcError):  # the client has gone, or gRPC has ended the call
            yield from requests
        if self._refuse and failures.oversized():
            self._refuse(key, oversized(self._limits))

    def _reply(self, key: GameKey, request: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            return self._service.exchange(key, request, context)
        except Refusal as refusal:
            context.abort(refusal.code, refusal.details)


def _route(method: str, handler: "grpc.RpcMethodHandler[bytes, bytes]") -> grpc.GenericRpcHandler:
    _, service, name = method.split("/")
    return grpc.method_handlers_generic_handler(service, {name: handler})


def _options(limits: Limits, loopback: bool) -> list[tuple[str, int]]:
    # A game at a breakpoint answers no pings, so only remote connections get a ping timeout.
    patience = _NEVER if loopback else 15 * 60_000
    # gRPC's own error names no setting. Its limit is above ours, so that our error comes first.
    largest = limits.message_bytes + max(limits.message_bytes // 2, _LEAST_MARGIN_BYTES)
    return [
        EXCLUSIVE_PORT,
        ("grpc.enable_channelz", 1),
        ("grpc.max_receive_message_length", min(largest, _NEVER)),
        # Calls queue while the event loop is busy. With --sync, that lasts for a whole update.
        ("grpc.server_max_unrequested_time_in_server", 7 * 24 * 3600),
        ("grpc.server.max_pending_requests", min(max(1000, 2 * limits.games), _NEVER)),
        ("grpc.server.max_pending_requests_hard_limit", min(max(3000, 4 * limits.games), _NEVER)),
        ("grpc.keepalive_time_ms", _NEVER if loopback else 60_000),
        ("grpc.keepalive_timeout_ms", patience),
        ("grpc.http2.ping_timeout_ms", patience),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_ping_strikes", 0),
    ]
