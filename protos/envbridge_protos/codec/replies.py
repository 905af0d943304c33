"""The trainer's replies. Actions are written into a byte template, all agents at once."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from envbridge_protos.actions import ActionBuffers, ActionError
from envbridge_protos.codec.framing import field, prefix
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.rpc import COMMUNICATION_VERSION, STATUS_GOODBYE, STATUS_OK

_OK = pb.UnityMessageProto(header=pb.HeaderProto(status=STATUS_OK)).SerializeToString()
_RESET = pb.UnityRLInputProto(command=pb.RESET).SerializeToString()


def encode_welcome(seed: int, num_areas: int, version: str) -> bytes:
    """Answers the handshake. `version` is the trainer's own. The seed wraps to an int32."""
    welcome = pb.UnityRLInitializationInputProto(
        seed=(seed + 2**31) % 2**32 - 2**31,
        communication_version=COMMUNICATION_VERSION,
        package_version=version,
        num_areas=num_areas,
        capabilities=pb.UnityRLCapabilitiesProto(
            baseRLCapabilities=True,
            concatenatedPngObservations=True,
            compressedChannelMapping=True,
            hybridActions=True,
            trainingAnalytics=True,
            variableLengthObservation=True,
            multiAgentGroups=True,
        ),
    )
    body = pb.UnityInputProto(rl_initialization_input=welcome)
    return _OK + pb.UnityMessageProto(unity_input=body).SerializeToString()


def encode_actions(
    actions: Mapping[str, ActionBuffers], side_channel: bytes = b"", legacy: bool = False
) -> bytes:
    """A STEP. Row i is for the i-th decision. `legacy` also fills the deprecated field."""
    entries: list[bytes | bytearray] = []
    for name, buffers in actions.items():
        # Unity never recovers from a key for a behavior that has not asked.
        if rows := _action_list(name, buffers, legacy):
            entries += (_entry_start(name, len(rows)), rows)
    return _reply(b"".join(entries), side_channel)


def encode_reset(side_channel: bytes = b"") -> bytes:
    return _reply(_RESET, side_channel)


def encode_quit() -> bytes:
    return pb.UnityMessageProto(header=pb.HeaderProto(status=STATUS_GOODBYE)).SerializeToString()


def _reply(rl_input: bytes, side_channel: bytes) -> bytes:
    if side_channel:
        rl_input += field(pb.UnityRLInputProto.SIDE_CHANNEL_FIELD_NUMBER, bytes(side_channel))
    return _reply_start(len(rl_input)) + rl_input


@lru_cache(maxsize=1024)
def _reply_start(length: int) -> bytes:
    """rl_input is marked present even when empty: without it Unity misaligns later replies."""
    inner = prefix(pb.UnityInputProto.RL_INPUT_FIELD_NUMBER, length)
    return _OK + prefix(pb.UnityMessageProto.UNITY_INPUT_FIELD_NUMBER, len(inner) + length) + inner


@lru_cache(maxsize=1024)
def _entry_start(name: str, length: int) -> bytes:
    inner = field(1, name.encode()) + prefix(2, length)  # A map's key, then its value.
    return prefix(pb.UnityRLInputProto.AGENT_ACTIONS_FIELD_NUMBER, len(inner) + length) + inner


def _action_list(name: str, actions: ActionBuffers, legacy: bool) -> bytearray:
    continuous, discrete = actions.continuous, actions.discrete
    (agents, size), branches = continuous.shape, discrete.shape[1]
    if len(discrete) != agents:
        raise ActionError(
            f"Behavior {name!r} has continuous actions for {agents} agents and discrete ones "
            f"for {len(discrete)}; give both parts one row for each agent."
        )
    if not agents:
        return bytearray()
    # A varint may be padded, so all choices take the width of the largest and rows stay equal.
    choices = discrete.view(np.uint32)
    width = max(1, -(-int(choices.max()).bit_length() // 7)) if branches else 1
    row, (old_at, continuous_at, discrete_at) = _template(size, branches, width, legacy)
    rows: bytearray = bytearray(row) * agents
    if legacy:
        old = np.ndarray((agents, size + branches), "<f4", rows, old_at, (len(row), 4))
        old[:, :size], old[:, size:] = continuous, discrete
    if size:
        np.ndarray((agents, size), "<f4", rows, continuous_at, (len(row), 4))[...] = continuous
    for place in range(width if branches else 0):
        digits = np.ndarray((agents, branches), "u1", rows, discrete_at + place, (len(row), width))
        digits[...] = choices >> 7 * place if place else choices
        if place < width - 1:
            digits |= 0x80
    return rows


@lru_cache(maxsize=256)
def _template(size: int, branches: int, width: int, legacy: bool) -> tuple[bytes, tuple[int, ...]]:
    """One agent's action with zeros for its values, and where each of its three arrays starts."""
    action = pb.AgentActionProto
    body, starts = b"", []
    for number, length in (
        (action.VECTOR_ACTIONS_DEPRECATED_FIELD_NUMBER, 4 * (size + branches) if legacy else 0),
        (action.CONTINUOUS_ACTIONS_FIELD_NUMBER, 4 * size),
        (action.DISCRETE_ACTIONS_FIELD_NUMBER, width * branches),
    ):
        if length:
            body += field(number, bytes(length))
        starts.append(len(body) - length)
    start = prefix(pb.UnityRLInputProto.ListAgentActionProto.VALUE_FIELD_NUMBER, len(body))
    return start + body, tuple(len(start) + at for at in starts)
