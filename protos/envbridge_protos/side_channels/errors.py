"""What goes wrong on side channels, apart from malformed data, which is a `ProtocolError`."""

from envbridge_protos.errors import EnvbridgeError, ProtocolError


class SideChannelError(EnvbridgeError):
    """Our own side used a channel wrongly."""


class WrongDirectionError(ProtocolError):
    """A message arrived on a channel that only sends."""
