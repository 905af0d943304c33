"""What is learned once about a behavior: its actions, and how its sensors lie on the wire."""

from envbridge_protos.codec.image_order import ImageOrder
from envbridge_protos.codec.sensor import SensorLayout, read_sensor
from envbridge_protos.errors import ProtocolError
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.limits import Limits
from envbridge_protos.specs import ActionSpec, BehaviorSpec
from envbridge_protos.steps import DecisionSteps, TerminalSteps

DEFAULT_LIMITS = Limits()
_LARGEST_DESCRIBED = 2**18


def read_action_spec(brain: pb.BrainParametersProto, limits: Limits = DEFAULT_LIMITS) -> ActionSpec:
    """The declared actions, from the deprecated fields if the build is too old for the others."""
    limits.check("name_length", len(brain.brain_name), "The length of a behavior's name")
    who = f"Behavior {brain.brain_name!r}"
    declared = brain.action_spec
    continuous, branches = declared.num_continuous_actions, declared.discrete_branch_sizes
    if declared.num_discrete_actions not in (0, len(branches)):
        raise ProtocolError(
            f"{who} declares {declared.num_discrete_actions} discrete branches but "
            f"{len(branches)} branch sizes; give one size for each branch."
        )
    if not continuous and not branches:
        sizes = brain.vector_action_size_deprecated
        if brain.vector_action_space_type_deprecated == pb.continuous:
            continuous = sizes[0] if sizes else 0
        else:
            branches = sizes
    if continuous < 0 or min(branches, default=1) < 1:
        raise ProtocolError(
            f"{who} declares a negative number of actions or a branch with no choices; "
            "fix the actions in its Behavior Parameters."
        )
    limits.check("action_size", continuous + sum(branches), f"{who}: the size of its actions")
    return ActionSpec(continuous, tuple(branches))


def read_action_descriptions(brain: pb.BrainParametersProto) -> tuple[str, ...]:
    """Training does not need them, so too much text is dropped and not refused."""
    small = brain.ByteSize() <= _LARGEST_DESCRIBED
    return tuple(brain.vector_action_descriptions_deprecated) if small else ()


class BehaviorLayout:
    """A behavior's `spec`, taken from its first entry, and all that decoding the rest needs.

    `package_version` is None for a recording, which does not state it. `image_order` overrides
    the order of float images that are declared as (C, H, W).
    """

    def __init__(
        self,
        name: str,
        action_spec: ActionSpec,
        first: pb.AgentInfoProto,
        package_version: str | None = None,
        image_order: ImageOrder | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self.name = name
        self.limits = limits
        limits.check("sensors", len(first.observations), f"{self.who(first)}: its sensor count")
        self.sensors: list[SensorLayout] = []
        for index, observation in enumerate(first.observations):
            try:
                self.sensors.append(read_sensor(observation, package_version, image_order, limits))
            except ProtocolError as error:
                raise self.blame(error, first, index) from None
        self.spec = BehaviorSpec([sensor.spec for sensor in self.sensors], action_spec)
        self.mask_size = sum(action_spec.discrete_branches)
        self.entry_bytes = self.mask_size + 4 * sum(sensor.size for sensor in self.sensors)
        """The most that one decoded entry takes."""
        self.no_decisions = DecisionSteps.empty(self.spec)
        self.no_terminals = TerminalSteps.empty(self.spec)

    def who(self, entry: pb.AgentInfoProto) -> str:
        return f"Behavior {self.name!r}, agent {entry.id}"

    def blame(self, error: ProtocolError, entry: pb.AgentInfoProto, sensor: int) -> ProtocolError:
        """The same error, saying whose observation it is about."""
        name = entry.observations[sensor].name[:100]
        where = f"{self.who(entry)}, sensor {sensor} {name!r}"
        return type(error)(f"{where}: {str(error).rstrip('.')}.")
