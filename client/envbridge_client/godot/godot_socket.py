"""One game's TCP connection: a message out, a message back."""

import logging
import socket
from contextlib import suppress

from envbridge_client.godot.frames import (
    HEADER,
    Message,
    body_size,
    encode_frame,
    parse_frame,
    quote,
)
from envbridge_client.godot.observations import SCRIPT_ERROR
from envbridge_protos.errors import ProtocolError
from envbridge_protos.limits import Limits

logger = logging.getLogger(__name__)

# Never an error, since the game may stand at a breakpoint.
_SILENCE_SECONDS = 30.0
_CHUNK = 2**18


class GodotSocket:
    """Raises OSError once the game has gone, which it does without a word."""

    def __init__(self, connection: socket.socket, name: str, limits: Limits) -> None:
        self.name = name
        self.limits = limits
        self._socket = connection
        self._hinted = False
        connection.settimeout(_SILENCE_SECONDS)
        with suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def tell(self, kind: str, **fields: object) -> None:
        self._socket.sendall(encode_frame({"type": kind, **fields}))

    def ask(self, kind: str, reply: str, **fields: object) -> Message:
        self.tell(kind, **fields)
        size = body_size(self._read(HEADER.size, kind), self.limits)
        message = parse_frame(self._read(size, kind))
        if message["type"] != reply:
            raise ProtocolError(
                f"It answered {kind} with {quote(message['type'])}, not {reply}. "
                "Use the plugin's own Sync node, and only one of them."
            )
        return message

    def interrupt(self) -> None:
        """Ends a wait for the game, from another thread."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        """Tells the game to quit, which it would otherwise do with a script error."""
        with self._socket, suppress(OSError):
            self._socket.setblocking(False)
            self.tell("close")

    def _read(self, size: int, asked: str) -> bytes:
        """In pieces, so that memory follows what was sent and not what was announced."""
        data = bytearray()
        while len(data) < size:
            try:
                piece = self._socket.recv(min(size - len(data), _CHUNK))
            except TimeoutError:
                if not self._hinted:
                    self._hinted = True
                    logger.warning("%s has not answered %s yet. %s", self.name, asked, SCRIPT_ERROR)
                continue
            if not piece:
                raise ConnectionResetError
            data += piece
        return bytes(data)
