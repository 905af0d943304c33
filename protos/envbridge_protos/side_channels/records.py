"""The framing: records back to back, each a channel id, a length and a payload."""

import struct
from collections.abc import Iterable
from uuid import UUID

from envbridge_protos.errors import ProtocolError

_HEADER = struct.Struct("<16si")  # The id is in .NET's byte order, Python's `bytes_le`.


def split_records(data: bytes | bytearray) -> list[tuple[UUID, bytes]]:
    records = []
    offset = 0
    while offset < len(data):
        if len(data) - offset < _HEADER.size:
            raise ProtocolError(
                f"Side-channel data ends {len(data) - offset} bytes into a record's header. "
                "Each record must begin with a 16-byte channel id and a 4-byte length."
            )
        raw_id, length = _HEADER.unpack_from(data, offset)
        channel_id = UUID(bytes_le=raw_id)
        offset += _HEADER.size
        if not 0 <= length <= len(data) - offset:
            raise ProtocolError(
                f"A record on side channel {channel_id} declares {length} bytes, but "
                f"{len(data) - offset} follow. The length must be a little-endian int32."
            )
        records.append((channel_id, bytes(data[offset : offset + length])))
        offset += length
    return records


def join_records(records: Iterable[tuple[UUID, bytes | bytearray]]) -> bytes:
    return b"".join(
        _HEADER.pack(channel_id.bytes_le, len(payload)) + payload for channel_id, payload in records
    )
