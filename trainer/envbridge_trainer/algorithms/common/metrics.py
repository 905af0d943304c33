"""Collects what an update reports."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from envbridge_trainer.algorithms.common.algorithm import Report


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
