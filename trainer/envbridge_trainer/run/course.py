"""One behavior's way through a run: its counts, and when something is due."""

import math
from collections import deque
from collections.abc import Sequence

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.acting.episodes import Outcome
from envbridge_trainer.interface.messages import Updated
from envbridge_trainer.run.statistics import ELO_TAG, Statistics, Summary
from envbridge_trainer.run.status import BehaviorStatus
from envbridge_trainer.settings import BehaviorSettings, POCASettings

_SUMMARIES_SHOWN = 60


class Course:
    def __init__(self, name: str, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        self.name, self.spec, self.settings = name, spec, settings
        self.statistics = Statistics()
        self.learns_in_groups = isinstance(settings.hyperparameters, POCASettings)
        self.elo: float | None = None
        self.begun = self.training = False
        self.step = self.episodes = 0
        self.updates = self.gradient_steps = self.samples = 0
        self.learning_seconds = self.lag = 0.0
        self.best_reward = -math.inf
        self.checkpoint_step: int | None = None
        self.recent_reward: float | None = None
        self.last_summary: Summary | None = None
        self._returns: deque[float] = deque(maxlen=settings.target_episodes)
        self._curve: tuple[float, ...] = ()
        self._summarized = self._checkpointed = 0

    @property
    def progress(self) -> float:
        return self.step / self.settings.max_steps

    @property
    def reached_target(self) -> bool:
        target, reward = self.settings.target_reward, self.recent_reward
        enough = len(self._returns) == self.settings.target_episodes
        return enough and target is not None and reward is not None and reward >= target

    def begin(self, step: int, training: bool) -> None:
        self.step = self._summarized = self._checkpointed = step
        self.begun, self.training = True, training

    def add(self, steps: int, outcomes: Sequence[Outcome], in_lesson: bool = True) -> None:
        self.step += steps
        if outcomes:
            extrinsic = self.settings.reward_signals.get("extrinsic")
            strength = extrinsic.strength if extrinsic else None
            self.statistics.add_outcomes(outcomes, strength, self.learns_in_groups)
            self.episodes += len(outcomes)
        if outcomes and in_lesson:
            if self.learns_in_groups:  # one who left early has not seen what its group earned
                self._returns.extend(o.reward + o.group_reward for o in outcomes if not o.outlived)
            else:
                self._returns.extend(outcome.reward for outcome in outcomes)
            if self._returns:
                self.recent_reward = sum(self._returns) / len(self._returns)

    def add_update(self, update: Updated) -> None:
        self.updates += 1
        self.gradient_steps += update.gradient_steps
        self.samples += update.samples
        self.learning_seconds += update.seconds
        self.lag = update.lag
        for tag, value in (update.metrics | {"Policy/Lag": update.lag}).items():
            self.statistics.add(tag, [value])

    def add_rating(self, elo: float) -> None:
        self.elo = elo
        self.statistics.add(ELO_TAG, [elo])

    def begin_lesson(self) -> None:
        """Rewards of different lessons cannot be compared."""
        self.best_reward = -math.inf
        self._returns.clear()

    def summary_is_due(self) -> bool:
        return _crossed(self._summarized, self.step, self.settings.summary_freq)

    def summarize(self, elapsed: float) -> Summary:
        """Labelled with an exact multiple of summary_freq, as in ML-Agents."""
        self._summarized = self.step - self.step % self.settings.summary_freq
        summary = self.statistics.summarize(self.name, self._summarized, elapsed, self.training)
        if summary.score is not None:
            self._curve = (*self._curve, summary.score)[-_SUMMARIES_SHOWN:]
        self.last_summary = summary
        return summary

    def take_due_checkpoint(self) -> bool:
        due = _crossed(self._checkpointed, self.step, self.settings.checkpoint_interval)
        self._checkpointed = self.step
        return due

    def status(self, steps_per_second: float, dropped_steps: int) -> BehaviorStatus:
        return BehaviorStatus(
            name=self.name,
            step=self.step,
            max_steps=self.settings.max_steps,
            training=self.training,
            mean_reward=self.recent_reward,
            episodes=self.episodes,
            steps_per_second=steps_per_second,
            updates=self.updates,
            gradient_steps=self.gradient_steps,
            samples=self.samples,
            lag=self.lag,
            dropped_steps=dropped_steps,
            checkpoint_step=self.checkpoint_step,
            rewards=self._curve,
            elo=self.elo,
        )


def _crossed(before: int, now: int, interval: int) -> bool:
    return now // interval > before // interval
