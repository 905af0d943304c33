"""How a .demo file is laid out.

    bytes 0 to 32   a DemonstrationMetaProto, then zeros; its counts are filled in on closing
    from byte 33    a BrainParametersProto, then an AgentInfoActionPairProto for each record
    trailer         the metadata once more, with no length before it

Each message but the trailer is preceded by its length, as a varint.
"""

from collections.abc import Iterator

from envbridge_protos.codec.framing import varint
from envbridge_protos.errors import EnvbridgeError

SUFFIX = ".demo"
API_VERSION = 1
HEADER_BYTES = 33


class DemoError(EnvbridgeError):
    """A recording that cannot be read, written or used."""


def delimited(message: bytes) -> bytes:
    return varint(len(message)) + message


def messages(data: bytes, offset: int = 0) -> Iterator[tuple[bytes, int]]:
    """Each whole delimited message from `offset` on, and where it ends."""
    while True:
        length = 0
        for place, byte in enumerate(data[offset : offset + 5]):
            length |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                break
        else:
            return
        start = offset + place + 1
        offset = start + length
        if offset > len(data):
            return
        yield data[start:offset], offset
