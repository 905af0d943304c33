"""Follows one game's side of the conversation."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from google.protobuf.message import DecodeError

from envbridge_protos.codec.behavior import (
    DEFAULT_LIMITS,
    BehaviorLayout,
    read_action_descriptions,
    read_action_spec,
)
from envbridge_protos.codec.envelope import Envelope
from envbridge_protos.codec.fast import FastDecoder
from envbridge_protos.codec.framing import DELIMITED, FIXED32, FIXED64, VARINT
from envbridge_protos.codec.image_order import ImageOrder
from envbridge_protos.codec.plain import decode_entries
from envbridge_protos.codec.requests import Goodbye, Hello, Ready, Step, major_version
from envbridge_protos.errors import EnvbridgeError, LimitError, ProtocolError
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.limits import Limits
from envbridge_protos.rpc import COMMUNICATION_VERSION, STATUS_OK
from envbridge_protos.specs import ActionSpec, BehaviorSpec
from envbridge_protos.steps import BehaviorSteps

_FIXED_SIZES = {FIXED32: 4, FIXED64: 8}

# Smaller messages cannot swell far when parsed, and are spared the counting.
_LARGE_REQUEST = 2**23
_LARGE_ENTRY = 2**20
_FIELDS_PER_BEHAVIOR = 256


class GameDecoder:
    """Turns one game's requests into steps, and remembers the behaviors it has announced.

    `image_order` overrides the order of float images that are declared as (C, H, W), which
    otherwise follows from the game's package version.
    """

    def __init__(self, limits: Limits = DEFAULT_LIMITS, image_order: ImageOrder | None = None):
        if image_order not in (None, "chw", "hwc"):
            raise EnvbridgeError(f"The image order must be 'chw' or 'hwc', not {image_order!r}.")
        self._limits = limits
        self._image_order = image_order
        self._start(None)

    def _start(self, hello: Hello | None) -> None:
        self.specs: dict[str, BehaviorSpec] = {}
        self.action_descriptions: dict[str, tuple[str, ...]] = {}
        self._hello = hello
        self._playing = False
        self._actions: dict[str, ActionSpec] = {}
        self._behaviors: dict[str, tuple[BehaviorLayout, FastDecoder]] = {}

    def decode(self, data: bytes) -> Hello | Ready | Step | Goodbye:
        """Raises ProtocolError, and nothing else, for a request that is wrong in any way."""
        self._limits.check("message_bytes", len(data), "The request's size in bytes")
        try:
            return self._read(self._parse(data))
        except (DecodeError, UnicodeDecodeError):
            raise ProtocolError(
                "The request is not a valid UnityMessageProto; "
                "build the client from communicator_objects.proto."
            ) from None

    def _parse(self, data: bytes) -> Any:
        limits = self._limits
        most = limits.agents_per_message + _FIELDS_PER_BEHAVIOR * limits.behaviors
        if len(data) > _LARGE_REQUEST and has_more_fields(data, most, Envelope.DESCRIPTOR):
            raise LimitError(
                f"The request has more than {most:,} entries and other fields; send fewer, or "
                "raise the limits `agents_per_message` and `behaviors`."
            )
        return Envelope.FromString(data)

    def _parse_entry(self, name: str, entry: bytes) -> pb.AgentInfoProto:
        most = self._limits.sensors + self._limits.action_size  # A mask may be unpacked.
        if len(entry) > _LARGE_ENTRY and has_more_fields(entry, most):
            raise LimitError(
                f"Behavior {name!r}: an entry has more than {most:,} observations and other "
                "fields; send fewer, or raise the limit `sensors`."
            )
        return pb.AgentInfoProto.FromString(entry)

    def _read(self, message: Any) -> Hello | Ready | Step | Goodbye:
        if message.header.status != STATUS_OK:
            if not message.HasField("header"):
                raise ProtocolError("The request has no header; send one with status 200.")
            return Goodbye()
        output = message.unity_output
        if output.HasField("rl_initialization_output"):
            opening = output.rl_initialization_output
            if opening.communication_version or not (self._hello or output.HasField("rl_output")):
                return self._greet(opening)
            self._announce(opening.brain_parameters)
        if self._hello is None:
            raise ProtocolError(
                "The game sent a step with no handshake, perhaps because the trainer or the "
                "connection was restarted; restart the game."
            )
        was_playing, self._playing = self._playing, True
        if message.HasField("unity_output"):
            return self._step(output.rl_output, self._hello.package_version)
        if was_playing:
            raise ProtocolError(
                "The request has no unity_output, which only the second call may leave out; "
                "send an rl_output with the agents' entries."
            )
        return Ready()

    def _greet(self, opening: Any) -> Hello:
        self._start(None)
        version, package = opening.communication_version, opening.package_version
        self._limits.check("name_length", max(len(version), len(package)), "A version's length")
        if major_version(version) != major_version(COMMUNICATION_VERSION):
            raise ProtocolError(
                f"The game speaks communication version {version!r}, and envbridge speaks 1.x "
                f"(up to {COMMUNICATION_VERSION}); use com.unity.ml-agents 1.0 or later."
            )
        capabilities = opening.capabilities.SerializeToString()
        hello = Hello(version, package, pb.UnityRLCapabilitiesProto.FromString(capabilities))
        self._start(hello)
        self._announce(opening.brain_parameters)
        return hello

    def _announce(self, brains: Iterable[pb.BrainParametersProto]) -> None:
        for brain in brains:
            name, actions = brain.brain_name, read_action_spec(brain, self._limits)
            if name not in self._actions:
                self._limits.check("behaviors", len(self._actions) + 1, "The number of behaviors")
                self.action_descriptions[name] = read_action_descriptions(brain)
            if (known := self._actions.setdefault(name, actions)) != actions:
                raise ProtocolError(
                    f"Behavior {name!r} was announced with actions ({known}) and now with "
                    f"({actions}); give agents with other actions another behavior name."
                )

    def _step(self, output: Any, package: str) -> Step:
        limits, lists = self._limits, output.agentInfos
        limits.check("behaviors", len(lists), "The number of behaviors")
        step = Step({}, {}, output.side_channel)
        agents = decoded_bytes = 0
        for name in sorted(lists):  # A map's own order differs from one process to the next.
            entries = lists[name].value
            if not entries:
                continue
            if name not in self._behaviors:
                step.announced[name] = self.specs[name] = self._meet(name, entries[0], package)
            layout, fast = self._behaviors[name]
            agents += len(entries)
            decoded_bytes += len(entries) * layout.entry_bytes
            limits.check("agents_per_message", agents, "The number of agents in one request")
            limits.check("decoded_bytes", decoded_bytes, "The request's decoded size in bytes")
            entries = entries[:]
            steps = fast.decode(entries) or decode_entries(
                (self._parse_entry(name, entry) for entry in entries), layout
            )
            _check_ids(name, steps)
            step.behaviors[name] = steps
        return step

    def _meet(self, name: str, entry: bytes, package: str) -> BehaviorSpec:
        if name not in self._actions:
            raise ProtocolError(
                f"Behavior {name[:100]!r} has agents but was never announced; send its "
                "brain_parameters, under the same name, with its first entry."
            )
        first = self._parse_entry(name, entry)
        layout = BehaviorLayout(
            name, self._actions[name], first, package, self._image_order, self._limits
        )
        self._limits.check(
            "decoded_bytes", layout.entry_bytes, f"Behavior {name!r}: an entry's size"
        )
        self._behaviors[name] = layout, FastDecoder(layout, first)
        return layout.spec


def _check_ids(name: str, steps: BehaviorSteps) -> None:
    ids = steps.decisions.agent_id.tolist()
    if len(set(ids)) != len(ids):
        ((agent, times),) = Counter(ids).most_common(1)
        raise ProtocolError(
            f"Behavior {name!r}, agent {agent}: it asks for {times} decisions in one request; "
            "give each agent an id of its own."
        )


# An empty entry is two bytes on the wire and tens of bytes once parsed, so a request within the
# size limit could take gigabytes. So a large one's fields are counted before protobuf parses it.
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
