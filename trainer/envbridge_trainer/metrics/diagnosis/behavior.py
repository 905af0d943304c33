"""Looks for the usual reasons why one behavior does not learn.

Healthy games show many of these signs too: a constant value, actions at their limits, a first
stretch with no success. Such a sign is reported only once the score has failed to rise.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from envbridge_trainer.acting.episodes import Outcome
from envbridge_trainer.acting.events import DecisionsSampled
from envbridge_trainer.metrics.diagnosis.observations import (
    FEWEST_SAMPLED,
    ObservationChecks,
    numbered,
)
from envbridge_trainer.metrics.ladder import Standing
from envbridge_trainer.metrics.observed import Observed
from envbridge_trainer.metrics.score_history import ScoreHistory
from envbridge_trainer.metrics.scores import ENDLESS_DECISIONS, Returns, pooled
from envbridge_trainer.metrics.status import Finding
from envbridge_trainer.settings import BehaviorSettings

# A behavior has had its chance after these steps, and either the gradient steps or the buffers.
_TRIAL_STEPS, _TRIAL_GRADIENT_STEPS, _TRIAL_BUFFERS = 50_000, 3000, 10
# Enough play to have met a reward: the steps, and either the episodes or one agent's decisions.
_PLAYED_STEPS, _PLAYED_EPISODES, _PLAYED_DECISIONS = 10_000, 30, 2000
_CURIOUS_STEPS = 200_000
_FALL_STEPS, _FALL_EPISODES = 30_000, 100


class Diagnosis:
    """`improved` says that the score has clearly risen at some time, perhaps before a resume."""

    def __init__(self, name: str, settings: BehaviorSettings, observed: Observed) -> None:
        self.improved = False
        self._name, self._settings, self._observed = name, settings, observed
        self._observations = ObservationChecks(observed)
        self._rewarded = False
        self._steps = self._episodes = self._step_of_last_ending = 0
        self._youngest = 0  # the fewest decisions in any running episode of the latest sample
        self._returns = math.inf, -math.inf  # the lowest and the highest
        self._step_rewards = math.inf, -math.inf  # the same, for the mean of a running episode
        self.start_afresh()

    def start_afresh(self) -> None:
        """The task has changed, so earlier scores and ranges say nothing of those to come."""
        self._endings = _Endings()
        self._observations.start_afresh()

    def add(self, steps: int, outcomes: Sequence[Outcome]) -> None:
        self._steps += steps
        self._endings.add(steps, outcomes)
        if outcomes:
            self._episodes += len(outcomes)
            self._step_of_last_ending = self._steps
            if not _differ(*self._returns):
                totals = [each.total for each in outcomes]
                self._returns = min(self._returns[0], *totals), max(self._returns[1], *totals)
            self._rewarded = self._rewarded or any(
                each.reward or each.group_reward or each.final_reward for each in outcomes
            )

    def add_sample(self, sample: DecisionsSampled) -> None:
        """Call it after `Observed.add`."""
        self._observations.add_sample(sample)
        self._youngest = min(sample.decisions, default=self._youngest)
        self._rewarded = self._rewarded or any(sample.returns)
        if not (self._episodes or _differ(*self._step_rewards)):
            pairs = zip(sample.returns, sample.decisions, strict=True)
            means = [total / (count - 1) for total, count in pairs if count > 1]
            low, high = self._step_rewards
            self._step_rewards = min([low, *means]), max([high, *means])

    def findings(
        self,
        scores: ScoreHistory,
        gradient_steps: int,
        standing: Standing | None = None,
        undecided: bool = False,
    ) -> list[Finding]:
        """`gradient_steps` are those since the run was started or resumed.

        The mean reward says nothing in self-play, which has a `standing`, or while it is
        `undecided` whether the behavior competes.
        """
        settings, series = self._settings, scores.trend.returns
        scored = not (standing or undecided)
        self.improved |= series.has_risen(4) if scored else bool(standing and standing.lead > 4)
        rising = series.has_risen(2) if scored else standing is None or standing.lead > 2
        tried = self._steps >= _TRIAL_STEPS and (
            gradient_steps >= _TRIAL_GRADIENT_STEPS
            or self._steps >= _TRIAL_BUFFERS * settings.hyperparameters.buffer_size
        )
        failing = tried and not (self.improved or rising)
        stalled = failing and series.total.episodes >= 60
        # Without these, the game's rewards are not all that it learns from.
        by_reward = "gail" not in settings.reward_signals and not settings.behavioral_cloning
        by_score = by_reward and scored
        fall = list(self._fall(scores)) if by_score else []
        found = [
            *(self._rewards(failing) if by_reward else ()),
            *self._endless(),
            *self._observations.signs(self._played, stalled, self.improved),
            *(self._at_limits() if stalled or fall else ()),
            *(self._endings.signs() if tried and by_score else ()),
            *fall,
            *(_losses(standing) if standing else ()),
        ]
        return [Finding(kind=k, behavior=self._name, problem=p, fix=f) for k, p, f in found]

    @property
    def _played(self) -> bool:
        long_enough = self._episodes >= _PLAYED_EPISODES or self._youngest >= _PLAYED_DECISIONS
        return self._steps >= _PLAYED_STEPS and long_enough

    def _rewards(self, failing: bool) -> Iterator[tuple[str, str, str]]:
        curious = self._settings.reward_signals.keys() & {"curiosity", "rnd"}
        if not self._played or (curious and self._steps < _CURIOUS_STEPS):
            return
        low, high = self._returns if self._episodes else self._step_rewards
        if not self._rewarded:
            yield (
                "no-reward",
                f"No reward has arrived in {self._steps:,} steps, so it cannot learn.",
                "Check that the code that gives the reward runs. If the goal is too hard to reach "
                "by chance, start the agent nearer to it, or reward getting closer.",
            )
        elif failing and low <= high and not _differ(low, high):
            yield (
                "same-reward",
                f"Every {'episode' if self._episodes else 'step'} earns {low:.4g}, whatever the "
                "agent does, so no action looks better than another.",
                "Give more for good play than for bad. If success is rewarded but never happens, "
                "make the first levels easier.",
            )

    def _endless(self) -> Iterator[tuple[str, str, str]]:
        if min(self._youngest, self._steps - self._step_of_last_ending) >= ENDLESS_DECISIONS:
            yield (
                "endless-episodes",
                f"Episodes do not end: agents have made {self._youngest:,} decisions in one. An "
                "agent that is stuck stays stuck.",
                "End the episode on success and on failure, and set a time limit (Max Step in "
                "Unity, reset_after in Godot).",
            )

    def _at_limits(self) -> Iterator[tuple[str, str, str]]:
        actions = self._observed.recent_continuous()
        if len(actions) < FEWEST_SAMPLED:
            return
        if len(stuck := np.flatnonzero((np.abs(actions) > 0.95).mean(axis=0) > 0.9)):
            yield (
                "actions-at-limits",
                f"The score is poor, and the agent nearly always sends -1 or 1 as continuous "
                f"{numbered('action', stuck)}.",
                "If full force is too weak to do the job, scale the action up in the game. "
                "Otherwise lower hyperparameters.learning_rate, and keep observations small.",
            )

    def _fall(self, scores: ScoreHistory) -> Iterator[tuple[str, str, str]]:
        score, series = scores.score, scores.trend.returns
        if not (score and series.starts and self.improved):
            return
        # The best is chosen only at summaries, and the score may have fallen before the first.
        earlier = [scores.best, *map(Returns.estimate, series.starts)]
        best = max(filter(None, earlier), key=lambda each: each.mean - 2 * (each.error or 0.0))
        low = best.mean - 0.5 * max(best.mean - series.starts[0].mean, abs(best.mean))
        fallen = pooled(takewhile(lambda e: not e.episodes or e.mean < low, series.bins[::-1]))
        lasting = fallen.steps >= _FALL_STEPS and fallen.episodes >= _FALL_EPISODES
        if lasting and score.mean < low and best.exceeds(fallen.estimate(), errors=4):
            yield (
                "score-fell",
                f"The score has fallen from {best.mean:.3g} to {score.mean:.3g}, and stayed low "
                f"for {fallen.steps:,} steps or more.",
                "Unless you changed the game, go back with --resume-from best, and lower "
                "hyperparameters.learning_rate. The best model is kept.",
            )


def _losses(standing: Standing) -> Iterator[tuple[str, str, str]]:
    if standing.beaten:
        step, share = standing.beaten
        yield (
            "loses-to-past",
            f"It takes only {share:.0%} of the points against its own snapshot of step {step:,}, "
            "so it has got worse, or is going in circles.",
            "It often recovers. If it does not, go back with --resume-from best, and lower "
            "hyperparameters.learning_rate. The best model is kept.",
        )


class _Stretch(NamedTuple):
    returns: Returns
    final_rewards: float
    punished: int  # episodes that the game ended with a reward clearly below that of a step
    unrewarded: int  # episodes that the game ended with no positive reward


class _Endings:
    """How episodes end lately, and how they did when they were longest."""

    def __init__(self) -> None:
        self._outcomes: list[Outcome] = []
        self._steps = 0
        self._stretches: deque[_Stretch] = deque(maxlen=5)  # one alone would be too noisy
        self._recent: _Stretch | None = None
        self._longest: _Stretch | None = None
        self._prizes = False  # whether some episode has ended with a positive reward

    def add(self, steps: int, outcomes: Sequence[Outcome]) -> None:
        self._steps += steps
        self._outcomes += outcomes
        if len(self._outcomes) < 20 or self._steps < 2000:
            return
        ended, self._outcomes, self._steps = self._outcomes, [], 0
        self._prizes |= any(each.final_reward > 0 for each in ended)
        failed = [each for each in ended if each.final_reward <= 0 and not each.interrupted]
        stretch = _Stretch(
            Returns.of([each.total for each in ended], [each.transitions for each in ended]),
            sum(each.final_reward for each in ended),
            sum(
                each.final_reward < min(0, 2 * (each.total - each.final_reward) / each.transitions)
                for each in failed
            ),
            len(failed),
        )
        self._stretches.append(stretch)
        returns, *sums = zip(*self._stretches, strict=True)
        self._recent = _Stretch(pooled(returns), *map(sum, sums))
        if self._longest is None or self._recent.returns.length > self._longest.returns.length:
            self._longest = self._recent

    def signs(self) -> Iterator[tuple[str, str, str]]:
        """Short episodes are also what a race to a goal gives, so the endings must be failures."""
        if self._recent is None or self._longest is None:
            return
        recent, longest = self._recent.returns, self._longest.returns
        failures = self._recent.unrewarded if self._prizes else self._recent.punished
        if (
            failures >= 0.9 * recent.episodes
            and longest.mean * longest.episodes < self._longest.final_rewards
            and recent.length < 0.5 * longest.length
            and recent.estimate().exceeds(longest.estimate(), errors=4)
        ):
            yield (
                "ending-early-pays",
                f"Losing quickly pays better than playing, and the agent has learned that: "
                f"episodes of {recent.length:.0f} steps earn {recent.mean:.3g}, and those of "
                f"{longest.length:.0f} earned {longest.mean:.3g}.",
                "Make the penalty for losing larger than a whole episode's step penalties, or "
                "make those smaller.",
            )


def _differ(low: float, high: float) -> bool:
    """By more than the rounding of sums of float32."""
    return high - low > 1e-5 * max(abs(low), abs(high))
