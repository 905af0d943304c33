"""What the learner asks of an algorithm, and what an update reports."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from envbridge_trainer.data import Segments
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
    def networks(self) -> Mapping[str, Stateful]:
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


@runtime_checkable
class Competes(Protocol):
    """An algorithm that learns differently against an opponent."""

    def compete(self) -> None:
        """Called once, before any experience or between two yields of an update."""


class LossLog:
    """The losses of one update's gradient steps."""

    def __init__(self, *names: str) -> None:
        self._names = names
        self._rows: list[Tensor] = []
        self._samples = 0

    def add(self, losses: Sequence[Tensor], samples: int) -> None:
        """One scalar for each name. They stay on their device until `report`."""
        self._rows.append(torch.stack(list(losses)).detach())
        self._samples += samples

    def report(self, metrics: Mapping[str, float]) -> Report:
        """Adds the mean absolute value of each loss, which is what ML-Agents logs."""
        means = torch.stack(self._rows).abs().mean(0).tolist()
        named = {f"Losses/{name} Loss": mean for name, mean in zip(self._names, means, strict=True)}
        return Report({**metrics, **named}, len(self._rows), self._samples)


def mean_estimates(kind: str, signals: Iterable[str], estimates: Tensor) -> dict[str, float]:
    """The mean of each column of [N, signals], tagged as in "Policy/Extrinsic Value Estimate"."""
    means = zip(signals, estimates.mean(0).tolist(), strict=True)
    return {f"Policy/{name.capitalize()} {kind} Estimate": mean for name, mean in means}
