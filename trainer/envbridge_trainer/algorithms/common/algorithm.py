"""What the learner asks of an algorithm."""

from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor, nn

from envbridge_trainer.data.segments import Segments
from envbridge_trainer.networks import Policy


class Report(NamedTuple):
    metrics: dict[str, float]  # by TensorBoard tag
    gradient_steps: int
    samples: int


# Works a little at a time. Each yield gives the number of steps that this bit of work has earned
# the actors, which is how an algorithm sets the lag that it allows.
Update = Generator[float, None, Report]


class Stateful(Protocol):
    """A module, an optimiser, or anything else that a checkpoint holds."""

    def state_dict(self) -> Mapping[str, Tensor]: ...

    def load_state_dict(self, state: Mapping[str, Any], /) -> object: ...


class Algorithm(Protocol):
    policy: Policy

    @property
    def networks(self) -> Mapping[str, nn.Module]:
        """By name, `policy` among them: what `--initialize-from` carries over."""

    @property
    def progress(self) -> Mapping[str, Stateful]:
        """By name, what only a resume restores, such as optimisers."""

    @property
    def room(self) -> int:
        """How many more steps it can take before an update is due. Negative when one is."""

    @property
    def grain(self) -> int:
        """How few steps are worth a message."""

    def add(self, segments: Segments) -> None:
        """May be called while an update is under way."""

    def update(self, step: int) -> Update:
        """`step` is the behavior's count, for schedules."""


@runtime_checkable
class KeepsExperience(Protocol):
    """An algorithm with state too large for a checkpoint, which it saves beside the latest."""

    def save_experience(self, path: Path) -> None: ...

    def load_experience(self, path: Path) -> None:
        """Called on a resume, if the file exists."""
