"""What the learner and the run give the actors. Each message concerns one behavior."""

from dataclasses import dataclass
from typing import Any

from envbridge_trainer.interface.segments import Array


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


@dataclass(frozen=True)
class Pace:
    """How much experience the learner can take, in steps counted from `Begin`."""

    behavior: str
    wanted: int  # until more than this has been sent, it is not behind
    earned: float  # once it is behind, actors may act as fast as this grows
    grain: int  # the steps worth a message, and the actors' head start on `earned`
