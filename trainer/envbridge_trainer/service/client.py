"""Calls a service's control API, and says what to do when that fails."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf.message import Message

from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_trainer.service.errors import OWN_STATUS, ServiceError

CONTROL_PORT = 5003

_CONTROL = api.DESCRIPTOR.services_by_name["Control"]


class ControlClient:
    """Methods go by their names in envbridge_control.proto. Failures raise `ServiceError`."""

    def __init__(
        self,
        address: str,
        credentials: grpc.ChannelCredentials | None = None,
        token: str | None = None,
        use_proxy: bool = False,
    ) -> None:
        self._address = address
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        options = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.enable_http_proxy", int(use_proxy)),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.keepalive_time_ms", 60_000),  # or a watch would wait for ever on a dead link
            ("grpc.http2.max_pings_without_data", 0),
        ]
        if credentials is None:
            self._channel = grpc.insecure_channel(address, options)
        else:
            self._channel = grpc.secure_channel(address, credentials, options)

    def call(self, method: str, **fields: object) -> Any:
        with self._explaining():
            return self._invoke(self._channel.unary_unary, method, _request(method, fields))

    def stream(self, method: str, **fields: object) -> Iterator[Any]:
        with self._explaining():
            yield from self._invoke(self._channel.unary_stream, method, _request(method, fields))

    def upload(self, method: str, chunks: Sequence[Message]) -> Any:
        with self._explaining():
            requests = (chunk.SerializeToString() for chunk in chunks)
            return self._invoke(self._channel.stream_unary, method, requests)

    def close(self) -> None:
        self._channel.close()

    def _invoke(self, kind: Any, method: str, request: object) -> Any:
        read = getattr(api, _CONTROL.methods_by_name[method].output_type.name).FromString
        stub = kind(f"/{_CONTROL.full_name}/{method}", response_deserializer=read)
        return stub(request, metadata=self._metadata)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            code, message = error.code(), error.details() or ""
            trailers: Any = error.trailing_metadata() or ()
            if code is grpc.StatusCode.UNAUTHENTICATED:
                message = (
                    f"The service at {self._address} needs its token. "
                    "Put the right one in ENVBRIDGE_TOKEN, or give --token-file."
                )
            elif code is grpc.StatusCode.UNIMPLEMENTED:
                message = (
                    f"{self._address} is not a control port, or its envbridge is too old for this. "
                    "Give that of --control-port, or upgrade the service."
                )
            elif code is grpc.StatusCode.UNAVAILABLE and OWN_STATUS not in trailers:
                message = (
                    f"No service answers at {self._address}. Check that `envbridge serve` runs "
                    f"there and, if it has TLS, that --tls-ca trusts its certificate. ({message})"
                )
            raise ServiceError(code, message) from None


def _request(method: str, fields: dict[str, object]) -> bytes:
    request: Message = getattr(api, _CONTROL.methods_by_name[method].input_type.name)(**fields)
    return request.SerializeToString()
