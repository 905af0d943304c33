"""Which episodes count, and the figures made from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from envbridge_server.episodes import Episode


@dataclass(frozen=True)
class Spread:
    mean: float
    std: float | None  # of the sample; None with one episode
    standard_error: float | None
    min: float
    median: float
    max: float

    @staticmethod
    def of(values: Sequence[float]) -> "Spread | None":
        if not values:
            return None
        std = float(np.std(values, ddof=1)) if len(values) > 1 else None
        error = None if std is None else std / math.sqrt(len(values))
        mean, median = float(np.mean(values)), float(np.median(values))
        return Spread(mean, std, error, min(values), median, max(values))


class EpisodeSample:
    """The first episodes to begin, each followed to its end.

    The first to end would be the short ones: of 32 agents, those that fall over at once finish
    many episodes before a good one finishes its first. Whether an episode is among the first to
    begin does not depend on how it goes.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.finished: list[Episode] = []
        self.abandoned = 0
        self._open: set[Episode] = set()

    @property
    def complete(self) -> bool:
        return len(self.finished) == self.size

    def update(self, begun: Sequence[Episode], ended: Sequence[Episode]) -> None:
        self._open.update(begun[: self.size - len(self.finished) - len(self._open)])
        self.finished += [episode for episode in ended if episode in self._open]
        self._open.difference_update(ended)

    def abandon(self, episodes: Sequence[Episode]) -> None:
        """These will never end, so later ones take their places."""
        self.abandoned += len(self._open.intersection(episodes))
        self._open.difference_update(episodes)
