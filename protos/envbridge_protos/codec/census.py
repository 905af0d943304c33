"""Counts a large message's fields before protobuf parses it.

An empty entry is two bytes on the wire and tens of bytes once parsed, so a request within the
size limit could take gigabytes before any other limit is looked at.
"""

from typing import Any

from google.protobuf.message import DecodeError

from envbridge_protos.codec.framing import DELIMITED, FIXED32, FIXED64, VARINT

_FIXED_SIZES = {FIXED32: 4, FIXED64: 8}


def has_more_fields(data: bytes, most: int, descriptor: Any = None) -> bool:
    """Stops counting at `most`. Given the message's descriptor, nested fields count too."""
    pending = [(descriptor, 0, len(data))]
    while pending:
        message, at, end = pending.pop()
        while at < end:
            most -= 1
            if most < 0:
                return True
            tag, at = _read_varint(data, at)
            number, wire_type = divmod(tag & 0xFFFFFFFF, 8)
            if wire_type == VARINT:
                _, at = _read_varint(data, at)
            elif wire_type == DELIMITED:
                length, at = _read_varint(data, at)
                field = message and message.fields_by_number.get(number)
                if field and field.message_type:
                    pending.append((field.message_type, at, at + length))
                at += length
            else:
                at += _FIXED_SIZES.get(wire_type, 0)
    return False


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise DecodeError("A number is cut short.")
