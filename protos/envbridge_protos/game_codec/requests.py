"""The four messages that a game sends: hello, ready, step and goodbye."""

from collections.abc import Mapping, Sequence

from envbridge_protos.codec.framing import field
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.rpc import COMMUNICATION_VERSION, STATUS_GOODBYE, STATUS_OK
from envbridge_protos.specs import ActionSpec

# Trainers choose the order of image floats by this version; after 4.0.0 it is plain C, H, W.
_PACKAGE_VERSION = "4.1.0-envbridge"
_UNITY_OUTPUT, _RL_OUTPUT, _INITIALIZATION, _AGENT_INFOS, _SIDE_CHANNEL = 2, 1, 2, 2, 3
_MAP_KEY, _MAP_VALUE = 1, 2
_OK = pb.UnityMessageProto(header=pb.HeaderProto(status=STATUS_OK)).SerializeToString()


class DescribedActions(ActionSpec):
    """Actions that are announced with some text for the trainer."""

    descriptions: Sequence[str] = ()

    @classmethod
    def of(cls, spec: ActionSpec, descriptions: Sequence[str]) -> "DescribedActions":
        described = cls(*spec)
        described.descriptions = descriptions
        return described


def encode_hello() -> bytes:
    hello = pb.UnityRLInitializationOutputProto(
        name="AcademySingleton",
        communication_version=COMMUNICATION_VERSION,
        package_version=_PACKAGE_VERSION,
        capabilities=pb.UnityRLCapabilitiesProto(
            baseRLCapabilities=True,
            concatenatedPngObservations=True,
            compressedChannelMapping=True,
            hybridActions=True,
            variableLengthObservation=True,
            multiAgentGroups=True,
        ),
    )
    return _OK + field(_UNITY_OUTPUT, field(_INITIALIZATION, hello.SerializeToString()))


def encode_ready() -> bytes:
    return _OK


def encode_goodbye() -> bytes:
    return pb.UnityMessageProto(header=pb.HeaderProto(status=STATUS_GOODBYE)).SerializeToString()


def encode_step(
    entries: Mapping[str, bytes], announced: Mapping[str, ActionSpec], side_channel: bytes = b""
) -> bytes:
    """Both mappings are by full behavior name; `entries` holds what an EntryEncoder made."""
    parts = [
        field(_AGENT_INFOS, field(_MAP_KEY, name.encode()) + field(_MAP_VALUE, body))
        for name, body in entries.items()
    ]
    if side_channel:
        parts.append(field(_SIDE_CHANNEL, side_channel))
    output = field(_RL_OUTPUT, b"".join(parts))
    if announced:
        brains = pb.UnityRLInitializationOutputProto(
            brain_parameters=[_brain(name, spec) for name, spec in announced.items()]
        )
        output += field(_INITIALIZATION, brains.SerializeToString())
    return _OK + field(_UNITY_OUTPUT, output)


def _brain(name: str, spec: ActionSpec) -> pb.BrainParametersProto:
    return pb.BrainParametersProto(
        brain_name=name,
        is_training=True,
        vector_action_descriptions_deprecated=(
            spec.descriptions if isinstance(spec, DescribedActions) else ()
        ),
        action_spec=pb.ActionSpecProto(
            num_continuous_actions=spec.continuous_size,
            num_discrete_actions=spec.discrete_size,
            discrete_branch_sizes=spec.discrete_branches,
        ),
    )
