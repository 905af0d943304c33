"""Decodes the trainer's replies, and refuses each one that would break a Unity game."""

import enum
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.codec.framing import prefix
from envbridge_protos.errors import ProtocolError
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.rpc import COMMUNICATION_VERSION, STATUS_OK
from envbridge_protos.specs import ActionSpec

_ACTION, _DEPRECATED, _CONTINUOUS, _DISCRETE = 1, 1, 6, 7
_ActionList = pb.UnityRLInputProto.ListAgentActionProto


class ReplyCommand(enum.Enum):
    STEP = 0
    RESET = 1
    QUIT = 2


class HandshakeReply(NamedTuple):
    seed: int
    num_areas: int


class Reply(NamedTuple):
    command: ReplyCommand
    actions: dict[str, ActionBuffers]  # with STEP, for every behavior that has agents waiting
    side_channel: bytes


def decode_welcome(data: bytes) -> HandshakeReply | None:
    """The answer to a hello, or None if the trainer is shutting down."""
    message = _parse(data)
    if message.header.status != STATUS_OK:
        return None
    welcome = message.unity_input.rl_initialization_input
    if not welcome.HasField("capabilities"):
        raise ProtocolError("The trainer answered the handshake without its capabilities.")
    parts = welcome.communication_version.split(".")
    if parts[0] != "1" or not all(part.isdigit() for part in parts):
        raise ProtocolError(
            f"The trainer speaks version {welcome.communication_version!r} of the protocol, "
            f"and this game speaks {COMMUNICATION_VERSION}. Update the older of the two."
        )
    return HandshakeReply(welcome.seed, max(welcome.num_areas, 1))


def decode_reply(data: bytes, waiting: Mapping[str, tuple[ActionSpec, int]]) -> Reply:
    """`waiting` gives, for each behavior announced so far, its spec and how many agents wait."""
    message = _parse(data)
    if message.header.status != STATUS_OK:
        return Reply(ReplyCommand.QUIT, {}, b"")
    if not message.unity_input.HasField("rl_input"):
        raise ProtocolError("The trainer's reply has no rl_input; even an empty one must be sent.")
    reply = message.unity_input.rl_input
    try:
        command = ReplyCommand(reply.command)
    except ValueError:
        raise ProtocolError(f"The trainer sent the unknown command {reply.command}.") from None
    if command is not ReplyCommand.STEP:
        return Reply(command, {}, reply.side_channel)
    for name in reply.agent_actions:
        if name not in waiting:
            raise ProtocolError(f"The trainer sent actions for {name!r}, which never asked.")
    actions = {
        name: _decode_actions(name, reply.agent_actions[name], spec, count)
        for name, (spec, count) in waiting.items()
        if count
    }
    return Reply(command, actions, reply.side_channel)


def _parse(data: bytes) -> pb.UnityMessageProto:
    try:
        message = pb.UnityMessageProto.FromString(data)
    except DecodeError:
        raise ProtocolError("The trainer's reply is not a UnityMessageProto.") from None
    if not message.HasField("header"):
        raise ProtocolError("The trainer's reply has no header.")
    return message


def _decode_actions(name: str, sent: _ActionList, spec: ActionSpec, count: int) -> ActionBuffers:
    if 0 < len(sent.value) < count:
        raise ProtocolError(
            f"The trainer sent {len(sent.value)} actions for the {count} agents of {name!r}."
        )
    # Serialising again runs in C, and gives one known layout whatever the trainer wrote.
    return _read_columns(sent.SerializeToString(), spec, count) or _read_one_by_one(
        name, sent, spec, count
    )


class _Layout(NamedTuple):
    """One canonical action: its framing bytes, and which bits of a row must equal them."""

    row: NDArray[np.uint8]
    fixed_bits: NDArray[np.uint8]
    continuous: slice
    discrete: slice


def _read_columns(data: bytes, spec: ActionSpec, count: int) -> ActionBuffers | None:
    """All actions at once, if each is complete and every choice is below 128."""
    for deprecated in (False, True):
        layout = _layout(spec.continuous_size, spec.discrete_size, deprecated)
        if len(data) == count * len(layout.row):
            rows = np.frombuffer(data, np.uint8).reshape(count, -1)
            if (rows & layout.fixed_bits == layout.row).all():
                continuous = rows[:, layout.continuous].copy().view("<f4")
                return ActionBuffers(continuous, rows[:, layout.discrete].astype(np.int32))
    return None


@lru_cache
def _layout(continuous_size: int, discrete_size: int, deprecated: bool) -> _Layout:
    row, fixed_bits, ends = bytearray(), bytearray(), []
    for number, size, fixed in (
        (_DEPRECATED, 4 * (continuous_size + discrete_size) if deprecated else 0, b"\x00"),
        (_CONTINUOUS, 4 * continuous_size, b"\x00"),
        (_DISCRETE, discrete_size, b"\x80"),
    ):
        if size:
            lead = prefix(number, size)
            row += lead + bytes(size)
            fixed_bits += b"\xff" * len(lead) + fixed * size
        ends.append(len(row))
    lead = prefix(_ACTION, len(row))
    _, continuous_end, discrete_end = (len(lead) + end for end in ends)
    return _Layout(
        np.frombuffer(lead + row, np.uint8),
        np.frombuffer(b"\xff" * len(lead) + fixed_bits, np.uint8),
        slice(continuous_end - 4 * continuous_size, continuous_end),
        slice(discrete_end - discrete_size, discrete_end),
    )


def _read_one_by_one(name: str, sent: _ActionList, spec: ActionSpec, count: int) -> ActionBuffers:
    """As in Unity, what is missing becomes zeros and extra actions are ignored."""
    continuous = np.zeros((count, spec.continuous_size), np.float32)
    discrete = np.zeros((count, spec.discrete_size), np.int32)
    for row, action in enumerate(sent.value[:count]):
        _fill(continuous[row], action.continuous_actions[:], "continuous", name)
        _fill(discrete[row], action.discrete_actions[:], "discrete", name)
    return ActionBuffers(continuous, discrete)


def _fill(row: NDArray[Any], values: list[float] | list[int], kind: str, name: str) -> None:
    if len(values) == len(row):
        row[:] = values
    elif values:
        raise ProtocolError(
            f"The trainer sent {len(values)} {kind} actions to an agent of {name!r}, "
            f"which takes {len(row)}."
        )
