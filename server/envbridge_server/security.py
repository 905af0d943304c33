"""TLS and tokens for one listener."""

import hmac
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import grpc

from envbridge_protos.errors import EnvbridgeError

_HEALTH_CHECKS = "/grpc.health.v1.Health/"


@dataclass(frozen=True)
class Security:
    """With tokens, every call must bear one of them, whatever address it comes from."""

    certificate: bytes | None = None
    key: bytes | None = field(default=None, repr=False)
    tokens: tuple[str, ...] = field(default=(), repr=False)
    # Tokens that are valid only on other ports. Their holders get a more specific error.
    lesser_tokens: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        # Each of these mistakes would silently leave the port less protected than intended.
        if (self.certificate is None) != (self.key is None):
            raise EnvbridgeError("TLS needs both a certificate and its key.")
        if isinstance(self.tokens, str) or not all(self.tokens):
            raise EnvbridgeError('Give tokens that are not empty, in a tuple: tokens=("...",).')

    def credentials(self) -> grpc.ServerCredentials | None:
        if self.certificate is None or self.key is None:
            return None
        return grpc.ssl_server_credentials([(self.key, self.certificate)])

    def admits(self, token: str) -> bool:
        return not self.tokens or _is_among(token, self.tokens)

    def knows_as_lesser(self, token: str) -> bool:
        return _is_among(token, self.lesser_tokens)

    def interceptors(self) -> list[grpc.ServerInterceptor]:
        """They guard every method of a server but health checks, before its request is read."""
        return [_Guard(self)] if self.tokens else []


def bearer_token(authorization: str) -> str:
    """The token in the value of an `authorization` header, or an empty string."""
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class _Guard(grpc.ServerInterceptor):
    def __init__(self, security: Security) -> None:
        self._security = security

    def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Any], call: grpc.HandlerCallDetails
    ) -> Any:
        metadata: Any = call.invocation_metadata
        token = bearer_token(dict(metadata).get("authorization", ""))
        if self._security.admits(token) or call.method.startswith(_HEALTH_CHECKS):
            return continuation(call)
        if self._security.knows_as_lesser(token):
            return _refusal(
                grpc.StatusCode.PERMISSION_DENIED,
                "That is a game's token, which only lets games play. Use the operator's.",
            )
        return _refusal(
            grpc.StatusCode.UNAUTHENTICATED,
            "The token is missing or wrong. Send it as `authorization: Bearer TOKEN`.",
        )


def _refusal(code: grpc.StatusCode, message: str) -> "grpc.RpcMethodHandler[bytes, bytes]":
    return grpc.stream_stream_rpc_method_handler(lambda _, context: context.abort(code, message))


def _is_among(token: str, tokens: tuple[str, ...]) -> bool:
    """Compares in constant time, so that timing reveals nothing about a token."""
    given = token.encode(errors="replace")
    return sum(hmac.compare_digest(given, own.encode()) for own in tokens) > 0
