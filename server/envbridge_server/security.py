"""TLS and tokens for one listener."""

import hmac
from dataclasses import dataclass, field

import grpc


@dataclass(frozen=True)
class Security:
    """With tokens, every call must bear one of them, whatever address it comes from."""

    certificate: bytes | None = None
    key: bytes | None = field(default=None, repr=False)
    tokens: tuple[str, ...] = field(default=(), repr=False)
    # Good elsewhere but not here, so that their holders are told why they are refused.
    lesser_tokens: tuple[str, ...] = field(default=(), repr=False)

    def credentials(self) -> grpc.ServerCredentials | None:
        if self.certificate is None or self.key is None:
            return None
        return grpc.ssl_server_credentials([(self.key, self.certificate)])

    def admits(self, token: str) -> bool:
        return not self.tokens or _is_among(token, self.tokens)

    def knows_as_lesser(self, token: str) -> bool:
        return _is_among(token, self.lesser_tokens)

    def check(self, context: grpc.ServicerContext) -> None:
        """Ends a call that bears no valid token."""
        if not self.tokens or self.admits(token := bearer_token(context)):
            return
        if self.knows_as_lesser(token):
            context.abort(
                grpc.StatusCode.PERMISSION_DENIED,
                "That is a game's token, which only lets games play. Use the operator's.",
            )
        context.abort(
            grpc.StatusCode.UNAUTHENTICATED,
            "The token is missing or wrong. Send it as `authorization: Bearer TOKEN`.",
        )


def bearer_token(context: grpc.ServicerContext) -> str:
    """The call's token, or an empty string."""
    for key, value in context.invocation_metadata():
        if key == "authorization" and isinstance(value, str):
            scheme, _, token = value.partition(" ")
            if scheme.lower() == "bearer":
                return token.strip()
    return ""


def _is_among(token: str, tokens: tuple[str, ...]) -> bool:
    """Takes the same time whichever matches, and however much of it."""
    given = token.encode(errors="replace")
    return sum(hmac.compare_digest(given, own.encode()) for own in tokens) > 0
