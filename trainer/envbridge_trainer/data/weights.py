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
class Lineup:
    """Self-play, from the run to the actor: which team is recorded, and whom the others play as.

    A team keeps its frozen weights until it is given others. One that has none yet plays the
    current policy, unrecorded.
    """

    behavior: str
    learning_team: int
    opponents: dict[int, Weights]  # by team
