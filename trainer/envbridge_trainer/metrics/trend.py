"""Judges from a whole task's play whether its score has risen, and whether it has levelled off."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from envbridge_trainer.metrics.ladder import Standing
from envbridge_trainer.metrics.scores import FEWEST_EPISODES, Estimate, Returns, pooled

_FEWEST_BIN_STEPS, _BIN_SHARE = 2000, 0.02  # a bin holds this share of the steps so far
_FEWEST_BINS, _BINS_IN_A_THIRD = 8, 20
# A fast game's steps alone prove little, since the learner may have had no time yet.
_FEWEST_STEPS, _FEWEST_GRADIENT_STEPS = 200_000, 5_000
_LARGEST_GAIN = 0.3  # of a level stretch, as a share of the run's mean gain over as many steps
_NO_GAIN = 0.02  # as a share of the whole gain
_LEVEL_SHARE = 0.15  # of the steps, for which it must have looked level
_PATIENCE_WITH_NO_GAIN = 4  # times max_steps, since a rare reward may be found late


class Line(NamedTuple):
    """A straight line through some bins."""

    mean: float
    gain: float  # from their first step to their last
    error: float  # of the gain


class Series(BaseModel):
    """One measure of play. Its bins cover the second half of the steps."""

    starts: list[Returns] = []  # all play up to the first 30 episodes, up to 60, and so on
    total: Returns = Returns()
    bins: list[Returns] = []
    newest: Returns = Returns()  # not yet a whole bin

    def add(self, period: Returns) -> None:
        self.total, self.newest = self.total.plus(period), self.newest.plus(period)
        steps, last = self.total.steps, self.starts[-1].episodes if self.starts else 0
        if self.total.episodes >= max(FEWEST_EPISODES, 2 * last):
            self.starts = [*self.starts, self.total]
        if self.newest.steps >= max(_FEWEST_BIN_STEPS, _BIN_SHARE * steps):
            self.bins, self.newest = [*self.bins, self.newest], Returns()
            while sum(each.steps for each in self.bins[1:]) >= steps / 2:
                self.bins = self.bins[1:]

    def has_risen(self, errors: float) -> bool:
        """Whether the score is better than at first, by so many standard errors."""
        ends = [pooled(self.bins), pooled(self.bins[-_FEWEST_BINS // 2 :])]
        return any(self.sure_gain(end.estimate(), errors) > 0 for end in ends if end.episodes >= 10)

    def is_level(self, best: Estimate | None, has_waited: bool) -> bool:
        """Level takes evidence of no gain, so a gain that the noise could hide rules it out."""
        half, third = _line(self.bins), _line(self.bins[-_BINS_IN_A_THIRD:])
        if half is None or third is None:
            return False
        whole_gain = self.sure_gain(pooled(self.bins).estimate(), errors=3)
        if best is not None:  # it is the highest of many, so it takes more to be sure of it
            whole_gain = max(whole_gain, self.sure_gain(best, errors=5))
        rounding = 1e-6 * abs(half.mean)
        for line in filter(None, (third, _line(self.bins[-_FEWEST_BINS:]))):
            if line.gain > max(2 * line.error, _NO_GAIN * whole_gain, rounding):
                return False
        if whole_gain <= 0:
            return has_waited and half.gain <= half.error + rounding
        return any(
            line.gain + 2 * line.error < _LARGEST_GAIN * share * whole_gain
            for line, share in ((half, 1 / 2), (third, 1 / 3))
        )

    def sure_gain(self, score: Estimate, errors: float) -> float:
        """The gain since the start, less so many standard errors."""
        gains = [0.0]
        for start in map(Returns.estimate, self.starts):
            # A few episodes can agree by chance, so the later spread counts if it is larger.
            std = max(start.std or 0.0, score.std or 0.0)
            error = math.hypot(std / math.sqrt(start.count), score.error or 0.0)
            gains.append(score.mean - start.mean - errors * error - 1e-6 * abs(start.mean))
        return max(gains)


class Trend(BaseModel):
    """Episodes' returns decide or, where episodes do not end, the reward for each step."""

    level: bool = False
    returns: Series = Series()
    step_rewards: Series = Series()  # each of its "episodes" is the mean reward of a period
    gradient_steps: int = 0
    rising_at: int = 0  # the last step at which it did not look level

    def judge(
        self, best: Estimate | None, max_steps: int, standing: Standing | None = None
    ) -> None:
        """It has to look level for a while, since one of many looks would do so by chance.

        In self-play, the `standing` decides.
        """
        steps, half = self.returns.total.steps, pooled(self.returns.bins)
        has_waited = steps >= _PATIENCE_WITH_NO_GAIN * max_steps
        if standing:
            looks_level = standing.looks_level(has_waited)
        elif half.lengths >= half.steps / 4:
            looks_level = self.returns.is_level(best, has_waited)
        else:  # an agent that has learned to survive may earn for each step what it always did
            learned = best is not None and self.returns.sure_gain(best, errors=3) > 0
            looks_level = self.step_rewards.is_level(None, has_waited or learned)
        if not looks_level:
            self.rising_at = steps
        tried = steps >= _FEWEST_STEPS and self.gradient_steps >= _FEWEST_GRADIENT_STEPS
        self.level = tried and steps - self.rising_at >= _LEVEL_SHARE * steps


def _line(bins: Sequence[Returns]) -> Line | None:
    """By least squares. The noise is that between episodes or, if larger, between bins."""
    steps, counts, means = np.array([each[:3] for each in bins]).reshape(-1, 3).T
    if (filled := np.count_nonzero(counts)) < _FEWEST_BINS:
        return None
    x = (steps.cumsum() - steps / 2) / steps.sum()
    x -= np.average(x, weights=counts)
    mean, leverage = np.average(means, weights=counts), (counts * x * x).sum()
    gain = (counts * x * (means - mean)).sum() / leverage
    residuals = np.sqrt(counts) * (means - mean - gain * x)
    between = residuals @ residuals / (filled - 2)
    # A policy wanders slowly, so neighbouring bins err alike and count as fewer.
    alike = residuals[1:] @ residuals[:-1] / (residuals @ residuals) if between else 0.0
    between *= (1 + (alike := min(max(alike, 0.0), 0.5))) / (1 - alike)
    within = sum(each.deviations for each in bins) / max(1, counts.sum() - filled)
    return Line(float(mean), float(gain), math.sqrt(max(between, within) / leverage))
