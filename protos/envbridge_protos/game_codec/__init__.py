"""The game's side of the wire: encodes requests and decodes the trainer's replies."""

from envbridge_protos.game_codec.entries import Entries, EntryEncoder
from envbridge_protos.game_codec.replies import (
    HandshakeReply,
    Reply,
    ReplyCommand,
    decode_reply,
    decode_welcome,
)
from envbridge_protos.game_codec.requests import (
    DescribedActions,
    encode_goodbye,
    encode_hello,
    encode_ready,
    encode_step,
)

__all__ = [
    "DescribedActions",
    "Entries",
    "EntryEncoder",
    "HandshakeReply",
    "Reply",
    "ReplyCommand",
    "decode_reply",
    "decode_welcome",
    "encode_goodbye",
    "encode_hello",
    "encode_ready",
    "encode_step",
]
