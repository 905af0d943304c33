"""The plugin's frames: a 32-bit little-endian length, then one JSON object. No sockets here."""

import json
import re
import reprlib
import struct
from typing import Any

from envbridge_protos.errors import ProtocolError
from envbridge_protos.limits import Limits

Message = dict[str, Any]

HEADER = struct.Struct("<I")

# Strings are matched only to be skipped. An unclosed one matches too, which keeps this linear.
_STRING_OR_WORD = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|-?nan|inf', re.DOTALL)
_WORDS = {"nan": "NaN", "-nan": "NaN", "inf": "Infinity"}


def encode_frame(message: Message) -> bytes:
    body = json.dumps(message, separators=(",", ":")).encode("ascii")
    return HEADER.pack(len(body)) + body


def body_size(header: bytes, limits: Limits) -> int:
    size: int = HEADER.unpack(header)[0]
    limits.check("message_bytes", size, "The size that its frame announces")
    return size


def parse_frame(body: bytes) -> Message:
    """An object with a string `type`. Raises ProtocolError, and nothing else, for other bytes."""
    text = body.decode("utf-8", errors="replace")
    try:
        try:
            message = json.loads(text, strict=False)
        except json.JSONDecodeError:
            # Godot writes non-finite numbers as bare words, in a spelling of its own.
            text = _STRING_OR_WORD.sub(lambda match: _WORDS.get(match[0], match[0]), text)
            message = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise ProtocolError(
            f"It sent {quote(text[:100])}, which is not a JSON object with a type. "
            "Only games with the Sync node of Godot RL Agents belong on this port."
        )
    return message


def quote(value: object) -> str:
    """A game's value for a message, short however large it is."""
    return "null" if value is None else reprlib.repr(value)


def whole_number(value: object, what: str, smallest: int = 1) -> int:
    """Godot may write a whole number with a point or without."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and smallest <= value < 2**31:
        return int(value)
    raise ProtocolError(f"{what} is {quote(value)}. Make it a whole number from {smallest} up.")
