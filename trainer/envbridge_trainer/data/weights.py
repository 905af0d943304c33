"""A policy's weights, as the learner and the run give them to actors."""

from dataclasses import dataclass
from typing import Any

from envbridge_trainer.data.segments import Array


@dataclass(frozen=True)
class Weights:
    """A whole policy, normaliser included."""

    behavior: str
    version: int
    blueprint: dict[str, Any]
    tensors: dict[str, Array]


@dataclass(frozen=True)
class TeamPolicies:
    """In self-play, which team of a behavior learns, and which frozen weights the others use.

    A team keeps its frozen weights until it is given others. One that has none yet uses the
    current policy, and its steps are not recorded.
    """

    behavior: str
    learning_team: int
    opponents: dict[int, Weights]  # by team
