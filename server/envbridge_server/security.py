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

    def credentials(self) -> grpc.ServerCredentials | None:
        if self.certificate is None or self.key is None:
            return None
        return grpc.ssl_server_credentials([(self.key, self.certificate)])

    def admits(self, token: str) -> bool:
        matches = [hmac.compare_digest(token.encode(), own.encode()) for own in self.tokens]
        return not matches or any(matches)

    def check(self, context: grpc.ServicerContext) -> None:
        """Ends a call that bears no valid token."""
        if self.tokens and not self.admits(bearer_token(context)):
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
