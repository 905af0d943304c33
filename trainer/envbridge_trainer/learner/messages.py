"""What the run and the learner say to each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.data import Credits, Segments, Weights
from envbridge_trainer.settings import BehaviorSettings
from envbridge_trainer.storage.checkpoint import Checkpoint
from envbridge_trainer.storage.sources import Source


@dataclass(frozen=True)
class LearnerConfig:
    seed: int
    device: str | None
    device_origin: str = "--torch-device"  # where the user set it, for error messages


@dataclass(frozen=True)
class Counts:
    """A behavior's totals in this run. A restarted learner goes on from them."""

    received: int = 0  # steps
    earned: float = 0.0  # as in `Credits`
    version: int = 0  # of the weights


@dataclass(frozen=True)
class Begin:
    """A behavior has appeared. The learner answers with `Began` or `Failed`."""

    behavior: str
    settings: BehaviorSettings
    spec: BehaviorSpec
    model_format: dict[str, Any]
    source: Source | None = None  # None for fresh weights
    replay: Path | None = None  # a saved replay buffer to load, if the file exists
    restart: Counts | None = None  # set when an earlier learner of this run had the behavior
    competes: bool = False  # it is in self-play


@dataclass(frozen=True)
class Compete:
    """The behavior has turned out to compete, and is in self-play from now on."""

    behavior: str


@dataclass(frozen=True)
class Experience:
    behavior: str
    segments: Segments


@dataclass(frozen=True)
class TakeSnapshot:
    """The learner answers with a `Snapshot` that has this number and a model."""

    behavior: str
    last: bool = False  # no learning follows
    after_updates: bool = False  # first finish the updates that are due
    replay: Path | None = None  # where the learner writes its replay buffer, too large to send
    number: int = 0  # given by `LearnerHandle`


@dataclass(frozen=True)
class Snapshot:
    """A behavior's state as of its last whole update. The run fills in its part of the header."""

    behavior: str
    checkpoint: Checkpoint
    learned_step: int  # the weights have learned from the steps up to this one
    number: int | None = None  # None if it was sent unasked, for a restart to go on from
    model: bytes | None = None  # None if it was not asked for, or its export failed


@dataclass(frozen=True)
class Began:
    behavior: str
    weights: Weights
    graph: bytes | None  # as in `Assign`
    credits: Credits
    snapshot: Snapshot
    keeps_replay: bool  # whether it has a replay buffer to save


@dataclass(frozen=True)
class Updated:
    behavior: str
    metrics: dict[str, float]  # by TensorBoard tag
    seconds: float
    gradient_steps: int
    samples: int
    lag: float  # the mean age of its experience, in updates


@dataclass(frozen=True)
class Failed:
    """This behavior cannot be trained or, with no behavior, none can. A restart would not help."""

    behavior: str | None
    message: str


@dataclass(frozen=True)
class Crashed:
    """The learner is gone. `LearnerHandle` restarts it, so the run never sees this."""

    cause: str
    raised: bool = False  # its own code raised an exception


ToLearner = Begin | Compete | Experience | TakeSnapshot
FromLearner = Began | Weights | Credits | Updated | Snapshot | Failed
