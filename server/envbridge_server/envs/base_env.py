"""The step-by-step interface, and its types."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

from envbridge_protos.actions import ActionTuple
from envbridge_protos.specs import (
    ActionSpec,
    BehaviorSpec,
    DimensionProperty,
    ObservationSpec,
    ObservationType,
)
from envbridge_protos.steps import (
    BehaviorSteps,
    DecisionStep,
    DecisionSteps,
    TerminalStep,
    TerminalSteps,
)

__all__ = [
    "ActionSpec",
    "ActionTuple",
    "AgentId",
    "BaseEnv",
    "BehaviorMapping",
    "BehaviorName",
    "BehaviorSpec",
    "DecisionStep",
    "DecisionSteps",
    "DimensionProperty",
    "GroupId",
    "ObservationSpec",
    "ObservationType",
    "TerminalStep",
    "TerminalSteps",
]

AgentId = int
GroupId = int
BehaviorName = str


class BehaviorMapping(Mapping[BehaviorName, BehaviorSpec]):
    """A read-only view that follows the specs as they grow."""

    def __init__(self, specs: Mapping[BehaviorName, BehaviorSpec]) -> None:
        self._specs = specs

    def __getitem__(self, behavior: BehaviorName) -> BehaviorSpec:
        return self._specs[behavior]

    def __iter__(self) -> Iterator[BehaviorName]:
        return iter(self._specs)

    def __len__(self) -> int:
        return len(self._specs)

    def __repr__(self) -> str:
        return f"BehaviorMapping({self._specs!r})"


class BaseEnv(ABC):
    @property
    @abstractmethod
    def behavior_specs(self) -> Mapping[BehaviorName, BehaviorSpec]:
        """By full name, such as `Walker?team=0`. Empty before the first reset; any step may add."""

    @abstractmethod
    def reset(self) -> None:
        """Restarts every episode, and waits for the game's next message."""

    @abstractmethod
    def step(self) -> None:
        """Sends the actions that were set, or zeros, and waits for the game's next message."""

    @abstractmethod
    def get_steps(self, behavior_name: BehaviorName) -> tuple[DecisionSteps, TerminalSteps]:
        """Who asks for a decision in the latest message, and whose episode ended."""

    @abstractmethod
    def set_actions(self, behavior_name: BehaviorName, action: ActionTuple) -> None:
        """One row for each of the DecisionSteps, in their order."""

    @abstractmethod
    def set_action_for_agent(
        self, behavior_name: BehaviorName, agent_id: AgentId, action: ActionTuple
    ) -> None:
        """One row, for one of the DecisionSteps."""

    @abstractmethod
    def close(self) -> None:
        """Tells the game to quit."""

    def get_behavior_steps(self, behavior_name: BehaviorName) -> BehaviorSteps:
        """As `get_steps`, and also which of the endings came after the same agent's decision."""
        return BehaviorSteps(*self.get_steps(behavior_name), None)
