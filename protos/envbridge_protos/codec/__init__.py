"""The trainer's side of the wire: requests become steps, and actions become replies."""

from envbridge_protos.codec.behavior import BehaviorLayout, read_action_spec
from envbridge_protos.codec.decoder import GameDecoder
from envbridge_protos.codec.image_order import ImageOrder
from envbridge_protos.codec.plain import decode_entries
from envbridge_protos.codec.replies import encode_actions, encode_quit, encode_reset, encode_welcome
from envbridge_protos.codec.requests import Goodbye, Hello, Ready, Step

__all__ = [
    "BehaviorLayout",
    "GameDecoder",
    "Goodbye",
    "Hello",
    "ImageOrder",
    "Ready",
    "Step",
    "decode_entries",
    "encode_actions",
    "encode_quit",
    "encode_reset",
    "encode_welcome",
    "read_action_spec",
]
