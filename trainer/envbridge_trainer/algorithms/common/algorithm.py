"""What the learner asks of an algorithm."""

from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor, nn

from envbridge_trainer.data.segments import Segments
from envbridge_trainer.networks import Policy


class Report(NamedTuple):
    """What an update returns."""

    metrics: dict[str, float]  # by TensorBoard tag
    gradient_steps: int
    samples: int


class Budget(NamedTuple):
    """An update's first yield. Each later yield is then the amount of work done since the last.

    The learner lets the games take their `steps` evenly, in proportion to the work done.
    """

    steps: float  # that the games may take while this update runs
    work: float  # the sum of all the later yields, in any unit


# An update yields often, so that the learner can answer messages and let the games go on. Without
# a `Budget`, each yield is the number of steps that the games may take.
Update = Generator[Budget | float, None, Report]


class Stateful(Protocol):
    """A module, an optimizer, or anything else that a checkpoint holds."""

    def state_dict(self) -> Mapping[str, Tensor]: ...

    def load_state_dict(self, state: Mapping[str, Any], /) -> object: ...


class Algorithm(Protocol):
    """Built from the `BehaviorSpec`, the `BehaviorSettings` and a torch device."""

    @property
    def policy(self) -> Policy:
        """The network that acts and is exported."""

    @property
    def networks(self) -> Mapping[str, nn.Module]:
        """By name, `policy` among them: what `--initialize-from` carries over."""

    @property
    def progress(self) -> Mapping[str, Stateful]:
        """By name, what only a resume restores, such as optimizers."""

    @property
    def room(self) -> int:
        """How many more steps it can take before an update is due. Negative when one is."""

    @property
    def grain(self) -> int:
        """The actor sends experience in batches of at least this many steps."""

    def add(self, segments: Segments) -> None:
        """Stores experience. It may be called between two yields of an update."""

    def update(self, step: int) -> Update:
        """`step` is the behavior's step count, for schedules."""


@runtime_checkable
class KeepsExperience(Protocol):
    """An algorithm whose replay buffer is too large for a checkpoint, and has its own file."""

    def save_experience(self, path: Path) -> None: ...

    def load_experience(self, path: Path) -> None:
        """Called on a resume, if the file exists."""
