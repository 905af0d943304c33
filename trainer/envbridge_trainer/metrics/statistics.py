"""Gathers one behavior's figures over a summary period."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from envbridge_protos.side_channels import StatsAggregationMethod as Method
from envbridge_trainer.acting.episodes import Outcome
from envbridge_trainer.metrics.scores import Estimate, Returns
from envbridge_trainer.storage.summaries import SummaryRecord
from envbridge_trainer.util.throttle import Throttle

log = logging.getLogger(__name__)

REWARD_TAG = "Environment/Cumulative Reward"
GROUP_REWARD_TAG = "Environment/Group Cumulative Reward"
ELO_TAG = "Self-play/ELO"

_MOST_TAGS = 4096
_MOST_HISTOGRAM_VALUES = 100_000


def score_of(record: SummaryRecord) -> float | None:
    """A summary of ML-Agents or of 0.1.0 has its score only in parts."""
    if record.score is not None or (own := record.scalars.get(REWARD_TAG)) is None:
        return record.score
    return own + record.scalars.get(GROUP_REWARD_TAG, 0.0)


@dataclass(frozen=True)
class Summary:
    """One period's figures, by TensorBoard tag."""

    behavior: str
    step: int
    elapsed: float
    training: bool
    scalars: dict[str, float]
    histograms: dict[str, list[float]]
    seconds: float = 0.0  # of play in the period, without pauses and the waits for a game
    returns: Returns = field(default_factory=Returns)  # of the episodes that ended in it
    estimate: Estimate | None = None  # the behavior's score at its end

    def without_histograms(self) -> "Summary":
        """Keeps only the episodes' returns, for a holder of many summaries."""
        kept = f"{REWARD_TAG}_hist", f"{GROUP_REWARD_TAG}_hist"
        return replace(self, histograms={k: v for k, v in self.histograms.items() if k in kept})

    @property
    def mean_reward(self) -> float | None:
        return self.scalars.get(REWARD_TAG)

    @property
    def score(self) -> float | None:
        return self.returns.mean if self.episodes else None

    @property
    def episodes(self) -> int:
        return self.returns.episodes

    def line(self) -> str:
        """ML-Agents' console line, which users' scripts parse."""
        parts = [self.behavior, f"Step: {self.step}", f"Time Elapsed: {self.elapsed:0.3f} s"]
        if rewards := self.histograms.get(f"{REWARD_TAG}_hist"):
            parts.append(f"Mean Reward: {self.mean_reward:0.3f}")
            if GROUP_REWARD_TAG in self.scalars:
                parts.append(f"Mean Group Reward: {self.scalars[GROUP_REWARD_TAG]:0.3f}")
            else:
                parts.append(f"Std of Reward: {np.std(rewards):0.3f}")
        else:
            parts.append("No episode was completed since last summary")
        parts.append("Training" if self.training else "Not Training")
        if rewards and ELO_TAG in self.scalars:
            parts.append(f"ELO: {self.scalars[ELO_TAG]:0.3f}")
        return ". ".join(parts) + "."


@dataclass
class _Accumulator:
    method: Method
    total: float = 0.0
    squares: float = 0.0
    count: int = 0
    last: float = 0.0
    values: list[float] = field(default_factory=list)

    def result(self) -> float:
        if self.method is Method.MOST_RECENT:
            return self.last
        return self.total if self.method is Method.SUM else self.total / self.count


class Statistics:
    def __init__(self) -> None:
        self._by_tag: dict[str, _Accumulator] = {}
        self._warnings = Throttle()

    def __contains__(self, tag: str) -> bool:
        return tag in self._by_tag

    def scalars(self) -> dict[str, float]:
        return {tag: each.result() for tag, each in self._by_tag.items()}

    def returns_of(self, tag: str, episodes: int) -> Returns:
        """Its values or, if they are summed, their total for each of the period's `episodes`."""
        if (each := self._by_tag.get(tag)) is None:
            return Returns()
        if each.method is Method.SUM:  # as if its values came independently, as in a Poisson count
            return Returns(0, episodes, each.total / max(1, episodes), each.squares)
        mean = each.total / each.count
        return Returns(0, each.count, mean, max(0.0, each.squares - each.total * mean))

    def add(self, tag: str, values: Sequence[float], method: Method = Method.AVERAGE) -> None:
        """Values that are not finite are left out. The method last given for a tag wins."""
        values = list(filter(math.isfinite, values))
        if not values:
            return
        if tag not in self._by_tag:
            self._by_tag[tag] = _Accumulator(method)
        each = self._by_tag[tag]
        each.method, each.last = method, values[-1]
        each.total += sum(values)
        each.squares += sum(value * value for value in values)
        each.count += len(values)
        if method is Method.HISTOGRAM and len(each.values) < _MOST_HISTOGRAM_VALUES:
            each.values += values

    def add_from_game(self, tag: str, value: float, method: Method) -> None:
        if tag in self._by_tag or len(self._by_tag) < _MOST_TAGS:
            self.add(tag, [value], method)
        elif self._warnings.due():
            log.warning("Past %d statistics, new ones such as %r are left out.", _MOST_TAGS, tag)

    def add_outcomes(
        self, outcomes: Sequence[Outcome], extrinsic_strength: float | None, in_groups: bool = False
    ) -> None:
        """`in_groups` is for an algorithm that shares rewards among groupmates."""
        self.add(REWARD_TAG, [each.reward for each in outcomes], Method.HISTOGRAM)
        # ML-Agents counts one decision fewer, and users compare their curves with its.
        self.add("Environment/Episode Length", [each.transitions - 1 for each in outcomes])
        if in_groups:  # an agent that ended early missed later group rewards
            totals = [each.group_reward for each in outcomes if not each.outlived]
            self.add(GROUP_REWARD_TAG, totals, Method.HISTOGRAM)
        if extrinsic_strength is not None:
            totals = [e.reward + e.group_reward + e.groupmates_reward * in_groups for e in outcomes]
            self.add("Policy/Extrinsic Reward", [total * extrinsic_strength for total in totals])

    def end_period(self) -> tuple[dict[str, float], dict[str, list[float]]]:
        """Its scalars and its histograms."""
        scalars, by_tag, self._by_tag = self.scalars(), self._by_tag, {}
        return scalars, {f"{tag}_hist": each.values for tag, each in by_tag.items() if each.values}
