"""What the run, the learner and the actor say to each other. Each message concerns one behavior."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.interface.segments import Array, Segments
from envbridge_trainer.settings import BehaviorSettings, CheckpointSettings
from envbridge_trainer.storage.checkpoint import CheckpointInfo


@dataclass(frozen=True)
class LearnerSetup:
    """What a learner is started with."""

    folder: Path
    checkpoints: CheckpointSettings
    seed: int
    device: str | None
    core: int | None = None  # to keep to


@dataclass(frozen=True)
class Begin:
    """A behavior has appeared. The learner answers with `Began` or `Failed`."""

    behavior: str
    settings: BehaviorSettings
    spec: BehaviorSpec
    model_format: dict[str, Any]


@dataclass(frozen=True)
class Experience:
    behavior: str
    segments: Segments


class Occasion(Enum):
    """Why a checkpoint is saved."""

    ROUTINE = "routine"
    BEST = "best"
    STOP = "stop"  # at once; no more learning follows
    FINISH = "finish"  # after the updates that are due; no more learning follows


@dataclass(frozen=True)
class Save:
    behavior: str
    occasion: Occasion
    reward: float | None
    run_state: dict[str, Any]  # JSON that the run wants back when it resumes from here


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


@dataclass(frozen=True)
class Began:
    behavior: str
    step: int
    weights: Weights
    graph: bytes | None  # as in `Assign`
    pace: Pace
    best: CheckpointInfo | None


@dataclass(frozen=True)
class Updated:
    behavior: str
    metrics: dict[str, float]  # by TensorBoard tag
    seconds: float
    gradient_steps: int
    samples: int
    lag: float  # the mean age of its experience, in updates


@dataclass(frozen=True)
class Saved:
    behavior: str
    occasion: Occasion
    step: int
    error: str = ""


@dataclass(frozen=True)
class Failed:
    """The behavior cannot be trained or, with no behavior, the learner is lost."""

    behavior: str | None
    message: str


ToLearner = Begin | Experience | Save
FromLearner = Began | Weights | Pace | Updated | Saved | Failed
