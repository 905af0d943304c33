"""What a behavior's agents see and what they can do."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, IntFlag
from typing import Literal, NamedTuple

import numpy as np

from envbridge_protos.actions import ActionBuffers, ActionError


class DimensionProperty(IntFlag):
    """What a network may assume about one axis of an observation."""

    UNSPECIFIED = 0
    NONE = 1
    TRANSLATIONAL_EQUIVARIANCE = 2
    VARIABLE_SIZE = 4


class ObservationType(Enum):
    DEFAULT = 0
    GOAL_SIGNAL = 1


class ObservationSpec(NamedTuple):
    """One sensor. The shape has no agent axis, and an image's is (channels, height, width)."""

    shape: tuple[int, ...]
    dimension_property: tuple[DimensionProperty, ...]
    observation_type: ObservationType
    name: str

    @property
    def kind(self) -> Literal["empty", "vector", "buffer", "image", "other"]:
        """A buffer is a list of entities, filled up with zeros. Cameras and grids are images."""
        rank = len(self.shape)
        if 0 in self.shape:
            return "empty"
        if rank == 2 and DimensionProperty.VARIABLE_SIZE in self.dimension_property[:1]:
            return "buffer"
        return "vector" if rank == 1 else "image" if rank == 3 else "other"


class ActionSpec(NamedTuple):
    """A number of continuous actions, and the number of choices in each discrete branch."""

    continuous_size: int
    discrete_branches: tuple[int, ...]

    @staticmethod
    def create_continuous(continuous_size: int) -> ActionSpec:
        return ActionSpec(continuous_size, ())

    @staticmethod
    def create_discrete(discrete_branches: Iterable[int]) -> ActionSpec:
        return ActionSpec(0, tuple(discrete_branches))

    @staticmethod
    def create_hybrid(continuous_size: int, discrete_branches: Iterable[int]) -> ActionSpec:
        return ActionSpec(continuous_size, tuple(discrete_branches))

    @property
    def discrete_size(self) -> int:
        """The number of branches."""
        return len(self.discrete_branches)

    def is_discrete(self) -> bool:
        """Whether there are discrete actions and no others."""
        return self.discrete_size > 0 and self.continuous_size == 0

    def is_continuous(self) -> bool:
        """Whether there are continuous actions and no others."""
        return self.continuous_size > 0 and self.discrete_size == 0

    def empty_action(self, n_agents: int) -> ActionBuffers:
        """All zeros."""
        return ActionBuffers(
            np.zeros((n_agents, self.continuous_size), np.float32),
            np.zeros((n_agents, self.discrete_size), np.int32),
        )

    def random_action(self, n_agents: int) -> ActionBuffers:
        """Uniform in [-1, 1] and over each branch, from numpy's global generator. No masks."""
        continuous = np.random.uniform(-1.0, 1.0, (n_agents, self.continuous_size))
        # Branch by branch, so that a seed gives the draws that it gave in ML-Agents.
        branches = [np.random.randint(0, n, n_agents, np.int32) for n in self.discrete_branches]
        return ActionBuffers(continuous, np.reshape(branches, (self.discrete_size, n_agents)).T)

    def validate(self, actions: ActionBuffers, n_agents: int) -> ActionBuffers:
        """Returns the actions if their shapes fit, else raises. Values are the game's to judge."""
        for kind, given, width in (
            ("continuous", actions.continuous.shape, self.continuous_size),
            ("discrete", actions.discrete.shape, self.discrete_size),
        ):
            if given != (n_agents, width):
                raise ActionError(
                    f"The {kind} actions have shape {given}, but need {(n_agents, width)}: "
                    "one row for each agent that waits for a decision."
                )
        return actions

    def __str__(self) -> str:
        return f"Continuous: {self.continuous_size}, Discrete: {self.discrete_branches}"


class ActionName(NamedTuple):
    """What a game calls one continuous action or one branch. Those of a vector share its name."""

    name: str
    is_choice: bool
    column: int  # among the continuous actions, or among the branches


class NamedActions(ActionSpec):
    """Actions with the names that their engine gives, in the game's own order."""

    names: tuple[ActionName, ...] = ()

    @classmethod
    def of(cls, spec: ActionSpec, names: Iterable[ActionName]) -> NamedActions:
        named = cls(*spec)
        named.names = tuple(names)
        return named


def action_names(spec: ActionSpec) -> tuple[ActionName, ...]:
    """Its own, or empty ones: first for the continuous actions, then for the branches."""
    if isinstance(spec, NamedActions):
        return spec.names
    kinds = (False, spec.continuous_size), (True, spec.discrete_size)
    return tuple(ActionName("", kind, i) for kind, count in kinds for i in range(count))


class BehaviorSpec(NamedTuple):
    """The sensors, in the game's order, and the actions."""

    observation_specs: list[ObservationSpec]
    action_spec: ActionSpec
