"""The values inside one record's payload, all little-endian."""

import logging
import struct
from collections.abc import Sequence

from envbridge_protos.errors import ProtocolError
from envbridge_protos.side_channels.errors import SideChannelError

logger = logging.getLogger(__name__)


class IncomingMessage:
    """Reads values in order. At the end it gives the default, so that senders may add fields."""

    def __init__(self, buffer: bytes | bytearray, offset: int = 0) -> None:
        self.buffer = buffer
        self.offset = offset

    def read_bool(self, default_value: bool = False) -> bool:
        return default_value if self._at_end() else self._take(1, "a bool") != b"\0"

    def read_int32(self, default_value: int = 0) -> int:
        if self._at_end():
            return default_value
        return int.from_bytes(self._take(4, "an int32"), "little", signed=True)

    def read_float32(self, default_value: float = 0.0) -> float:
        if self._at_end():
            return default_value
        return float(struct.unpack("<f", self._take(4, "a float32"))[0])

    def read_float32_list(self, default_value: list[float] | None = None) -> list[float]:
        if self._at_end():
            return [] if default_value is None else default_value
        count = self.read_int32()
        data = self._take(4 * count, f"a list of {count} floats")
        return list(struct.unpack(f"<{count}f", data))

    def read_string(self, default_value: str = "") -> str:
        if self._at_end():
            return default_value
        data = self._take(self.read_int32(), "a string")
        try:
            return data.decode("utf-8")  # Unity sends ASCII; other engines may not stop there.
        except UnicodeDecodeError:
            raise ProtocolError(
                f"The side-channel string {data[:40]!r} is not text. Send it as ASCII."
            ) from None

    def get_raw_bytes(self) -> bytearray:
        """A copy of the whole payload, whatever has been read."""
        return bytearray(self.buffer)

    def _at_end(self) -> bool:
        return self.offset >= len(self.buffer)

    def _take(self, size: int, what: str) -> bytes:
        left = len(self.buffer) - self.offset
        if not 0 <= size <= left:
            raise ProtocolError(
                f"A side-channel message has {left} bytes left where {what} needs {size}. "
                "Both sides must write and read the same types in the same order."
            )
        self.offset += size
        return bytes(self.buffer[self.offset - size : self.offset])


class OutgoingMessage:
    """Collects values in the order in which the other side will read them."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def write_bool(self, b: bool) -> None:
        self._write("?", b, "a bool")

    def write_int32(self, i: int) -> None:
        self._write("i", i, "a whole number of 32 bits")

    def write_float32(self, f: float) -> None:
        self._write("f", f, "a 32-bit float")

    def write_float32_list(self, float_list: Sequence[float]) -> None:
        self.write_int32(len(float_list))
        for value in float_list:
            self.write_float32(value)

    def write_string(self, s: str) -> None:
        if not s.isascii():
            raise SideChannelError(
                f"Unity reads side-channel strings as ASCII, so it would garble {s!r}. "
                "Spell it in ASCII, or send it as raw bytes."
            )
        self.write_int32(len(s))
        self.buffer += s.encode("ascii")

    def set_raw_bytes(self, buffer: bytes | bytearray) -> None:
        if self.buffer:
            logger.warning("set_raw_bytes replaces what was already written to this message.")
        self.buffer = bytearray(buffer)

    def _write(self, code: str, value: float, what: str) -> None:
        try:
            self.buffer += struct.pack("<" + code, value)
        except (struct.error, OverflowError):
            raise SideChannelError(
                f"Cannot send {value!r} on a side channel: it must be {what}."
            ) from None
