"""The pieces of protobuf's framing that byte templates are built from."""

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


def varint(value: int) -> bytes:
    if value < 0x80:
        return bytes((value,))
    return bytes((value & 0x7F | 0x80,)) + varint(value >> 7)


def tag(number: int, wire_type: int) -> bytes:
    return varint(number << 3 | wire_type)


def prefix(number: int, length: int) -> bytes:
    """What stands before `length` bytes of a message, string or packed field."""
    return tag(number, DELIMITED) + varint(length)


def field(number: int, payload: bytes) -> bytes:
    return prefix(number, len(payload)) + payload
