"""One behavior's counts and scores in a run, and when its summaries and checkpoints are due."""

import logging
import math
from collections.abc import Sequence
from typing import Any

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.acting.episodes import Outcome
from envbridge_trainer.acting.events import StepsTaken
from envbridge_trainer.data import Segments
from envbridge_trainer.learner.messages import Updated
from envbridge_trainer.metrics.best import BestChoice
from envbridge_trainer.metrics.diagnosis.behavior import Diagnosis
from envbridge_trainer.metrics.ladder import Standing
from envbridge_trainer.metrics.observed import Observed
from envbridge_trainer.metrics.saved_progress import SavedProgress, is_past_its_end
from envbridge_trainer.metrics.score_history import SavedScores, ScoreHistory
from envbridge_trainer.metrics.scores import FEWEST_EPISODES, Estimate, Returns
from envbridge_trainer.metrics.statistics import ELO_TAG, Statistics, Summary, score_of
from envbridge_trainer.metrics.status import BehaviorStatus, Finding, rating_fields
from envbridge_trainer.settings import BehaviorSettings, SelfPlaySettings
from envbridge_trainer.storage.checkpoint import CheckpointInfo
from envbridge_trainer.storage.summaries import SummaryRecord

log = logging.getLogger(__name__)

_SUMMARIES_SHOWN = 60
_MOST_EARLY_SCORES = 100
# A group is taken never to end once it has outlived so many episodes: for each agent, and in all.
_OUTLIVED_PER_AGENT, _FEWEST_OUTLIVED = 10, 100


class BehaviorProgress:
    def __init__(
        self,
        name: str,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        recipe: dict[str, Any] | None = None,
    ) -> None:
        self.name, self.spec, self.settings = name, spec, settings
        self.statistics = Statistics()
        self.observed = Observed(spec)
        self.diagnosis = Diagnosis(name, settings, self.observed)
        self.scores = self._score_history()
        self.best = BestChoice(settings.best_by)
        # Step, seconds and score, so that the chart is not empty until the first summary.
        self.early_scores: list[tuple[int, float, float]] = []
        self.summarized_at = 0.0  # in the run's active seconds
        self.learns_in_groups = settings.hyperparameters.learns_in_groups
        self.credits_groups = self.learns_in_groups or settings.hyperparameters.credits_groups
        self.standing: Standing | None = None  # in self-play; the league keeps it up to date
        self.undecided = False  # it may compete, and play has yet to show
        self.best_snapshot: int | None = None
        self.begun = self.training = False
        self.changed = False  # since its last checkpoint
        self.resumed_from: CheckpointInfo | None = None
        self.step = self.episodes = self.updates = self.gradient_steps = self.samples = 0
        self.first_step = self.first_updates = self.first_gradient_steps = 0
        self.learning_seconds = self.lag = 0.0
        self.checkpoint_step: int | None = None
        self.last_summary: Summary | None = None
        self._since_summary = Returns()
        self._target_mean: float | None = None  # what `target_reward` is compared with
        self._outlived_in_a_row = self._agents = self.most_agents = 0
        # Decisions of each agent since the lesson began. A longer episode began in the one before.
        self._lesson_age = math.inf
        self._earlier_seconds = 0.0  # of the early scores from before a resume
        self._curve: tuple[float, ...] = ()
        self._summarized = self._checkpointed = 0
        self._warned_of_group_rewards = False
        self._shows_group_reward = self.learns_in_groups
        self._recipe = recipe
        self._discount: float | None = None

    @property
    def fraction(self) -> float:
        """The share of `max_steps` that is done."""
        return self.step / self.settings.max_steps

    @property
    def is_auto(self) -> bool:
        return self._recipe is not None

    @property
    def is_untrained(self) -> bool:
        return not (self.step or self.diagnosis.improved)

    @property
    def is_scored(self) -> bool:
        """Against an opponent that learns too, the mean reward says nothing of skill."""
        return not (self.standing or self.undecided)

    @property
    def score(self) -> Estimate | None:
        return self.scores.score if self.is_scored else None

    @property
    def is_over(self) -> bool:
        return is_past_its_end(self.step, self.scores.trend.level, self.settings)

    @property
    def ships_best(self) -> bool:
        """Under `auto`, the model for the game is the best one, once this task has a best."""
        return self.is_auto and self.best.is_made(self.scores)

    @property
    def reached_target(self) -> bool:
        target, mean = self.settings.target_reward, self._target_mean
        return target is not None and mean is not None and mean >= target and self.is_scored

    @property
    def why_finished(self) -> str:
        """Empty while it has more to train."""
        if self.reached_target:
            return f"{self.name} reached its target_reward of {self.settings.target_reward:g}."
        if self.is_over and self.settings.train_while_improving:
            return f"{self.name} stopped improving."
        if self.is_over:
            return f"{self.name} reached its max_steps of {self.settings.max_steps:,}."
        return ""

    def restore(
        self, info: CheckpointInfo, best: CheckpointInfo | None, curve: Sequence[SummaryRecord]
    ) -> None:
        """Goes on from a checkpoint. `best` is the best one so far, if it is of the same task."""
        state = SavedProgress.of(info)
        self.resumed_from = info
        self.episodes, self.samples = state.episodes, state.samples
        self._target_mean, self._discount = state.target_mean, state.discount
        self.updates = self.first_updates = state.updates
        self.gradient_steps = self.first_gradient_steps = state.gradient_steps
        self.diagnosis.improved = state.improved
        self._recipe = self._recipe or state.recipe
        self.scores = self._score_history(state)
        rated = self.settings.self_play is not None
        if best:
            saved = SavedProgress.of(best)
            self.scores.best = saved.best_score(rated)
            self.best_snapshot = saved.best_snapshot
            same_weights = saved.updates == self.updates
            self.best.restore(saved.statistic, self.updates if same_weights else None)
        earlier = (record for record in curve if record.step <= info.step)
        scores = (r.scalars.get(ELO_TAG) if rated else score_of(r) for r in earlier)
        self._curve = tuple(score for score in scores if score is not None)[-_SUMMARIES_SHOWN:]
        self.early_scores = [] if rated or self._curve else state.early_scores
        self._earlier_seconds = self.early_scores[-1][1] if self.early_scores else 0.0

    def state(self, scores: SavedScores) -> dict[str, Any]:
        """What `restore` needs, as plain JSON. `scores` are from when the save was asked for."""
        rating = self.standing.rating if self.standing else None
        return SavedProgress(
            **dict(scores),
            episodes=self.episodes,
            updates=self.updates,
            gradient_steps=self.gradient_steps,
            samples=self.samples,
            target_mean=self._target_mean if self.is_scored else None,
            rating=rating.mean if rating else None,
            rating_error=rating.error if rating else None,
            best_snapshot=self.best_snapshot,
            measure="elo" if rating else "reward" if self.is_scored else "nothing",
            statistic=self.best.statistic,
            discount=self._discount,
            recipe=self._recipe,
            improved=self.diagnosis.improved,
            early_scores=self.early_scores,
        ).model_dump(mode="json")

    def begin(self, step: int, training: bool) -> None:
        self.step = self.first_step = self._summarized = self._checkpointed = step
        self.checkpoint_step = step or None
        self.begun, self.training = True, training

    def add(self, taken: StepsTaken, in_lesson: bool = True) -> None:
        self.step += taken.steps
        whole: Sequence[Outcome] = ()
        if outcomes := taken.outcomes:
            extrinsic = self.settings.reward_signals.get("extrinsic")
            strength = extrinsic.strength if extrinsic else None
            self.statistics.add_outcomes(outcomes, strength, self.learns_in_groups)
            self.episodes += len(outcomes)
            whole = self._whole_episodes(outcomes)
            self._since_summary = self._since_summary.plus(Returns.of([e.total for e in whole]))
        if in_lesson:
            if self.training:
                self.diagnosis.add(taken.played, outcomes)
            self._add_to_score(taken, whole)

    def note_early_score(self, active_seconds: float) -> None:
        points, score = self.early_scores, self.score
        if score and not self._curve and (not points or self.step > points[-1][0]):
            if len(points) >= _MOST_EARLY_SCORES:
                points = points[::2]
            seconds = round(self._earlier_seconds + active_seconds, 2)
            self.early_scores = [*points, (self.step, seconds, score.mean)]

    def note_segments(self, segments: Segments) -> None:
        """Called as they go to the learner."""
        self.changed = True
        earned = float(segments.reward.sum() + segments.group_reward.sum())
        self.scores.add_step_rewards(earned, len(segments))
        if self.credits_groups or self._warned_of_group_rewards:
            return
        if segments.group_reward.any():
            self._warned_of_group_rewards = True
            log.warning(
                "%s gets group rewards, which %s only adds to each agent's own. To credit agents "
                "for what they do for their group, set trainer_type: poca.",
                *(self.name, self.settings.trainer_type),
            )

    def add_update(self, update: Updated) -> None:
        self.changed = True
        self.updates += 1
        self.gradient_steps += update.gradient_steps
        self.scores.trend.gradient_steps += update.gradient_steps
        self.samples += update.samples
        self.learning_seconds += update.seconds
        self.lag = update.lag
        self._discount = update.metrics.get("Policy/Discount")
        for tag, value in (update.metrics | {"Policy/Lag": update.lag}).items():
            self.statistics.add(tag, [value])

    def compete(self) -> None:
        """Turns self-play on, and forgets what was judged by the mean reward."""
        self.settings = self.settings.model_copy(update={"self_play": SelfPlaySettings()})
        self.scores, self.early_scores, self._curve = self._score_history(), [], ()

    def findings(self) -> list[Finding]:
        gradient_steps = self.gradient_steps - self.first_gradient_steps
        return self.diagnosis.findings(self.scores, gradient_steps, self.standing, self.undecided)

    def begin_lesson(self, reset: bool) -> None:
        """Rewards under different environment parameters cannot be compared.

        Without a `reset`, the running episodes go on with the parameters that they began with.
        """
        self._lesson_age = math.inf if reset else 0.0
        self.scores = self._score_history()
        self.best.start_afresh()
        self.diagnosis.start_afresh()
        if self.training:
            self._target_mean = None

    def summary_is_due(self) -> bool:
        return _crossed(self._summarized, self.step, self.settings.summary_freq)

    def summarize(self, elapsed: float, active_seconds: float) -> Summary:
        """Labelled with an exact multiple of summary_freq, as in ML-Agents."""
        self._summarized = self.step - self.step % self.settings.summary_freq
        seconds, self.summarized_at = max(0.0, active_seconds - self.summarized_at), active_seconds
        self.scores.end_period()
        if self.standing:
            self.statistics.add(ELO_TAG, [self.standing.rating.mean])
        if record := self.best.statistic:
            record.add(self.statistics.returns_of(record.tag, self._since_summary.episodes))
        scalars, histograms = self.statistics.end_period()
        returns, self._since_summary = self._since_summary, Returns()
        summary = self.last_summary = Summary(
            self.name,
            self._summarized,
            elapsed,
            self.training,
            scalars,
            histograms,
            seconds,
            returns,
            self.score,
        )
        if (shown := summary.score if self.is_scored else scalars.get(ELO_TAG)) is not None:
            self._curve, self.early_scores = (*self._curve, shown)[-_SUMMARIES_SHOWN:], []
        return summary

    def take_new_best(self) -> tuple[bool, bool]:
        """Whether it plays better than ever, and whether the best on disk is of another task."""
        if self.is_scored and self.scores.game_has_changed():
            log.info(
                "The same policy of %s has earned far less ever since the game was restarted, so "
                "the game seems to have changed. The best checkpoint is chosen afresh.",
                self.name,
            )
            self.best.start_afresh()
            self.diagnosis.start_afresh()
        return self.best.take_new_best(self.scores, self.is_scored, self.standing, self.updates)

    def judge_trend(self) -> None:
        if not (self.is_scored or self.standing):
            return
        trend = self.scores.trend
        was_level = trend.level
        trend.judge(self.scores.best, self.settings.max_steps, self.standing)
        if trend.level and not was_level and self.settings.train_while_improving:
            log.info(
                "%s has levelled off: its %s is no longer rising. You can stop with Ctrl-C, "
                "and its model is kept.",
                *(self.name, "rating" if self.standing else "score"),
            )

    def take_due_checkpoint(self) -> bool:
        due = _crossed(self._checkpointed, self.step, self.settings.checkpoint_interval)
        self._checkpointed = self.step
        return due

    def status(self, steps_per_second: float, dropped_steps: int, detailed: bool) -> BehaviorStatus:
        rating = self.standing.rating if self.standing else None
        return BehaviorStatus(
            **(rating_fields(rating.mean, rating.error) if rating else {}),
            name=self.name,
            step=self.step,
            max_steps=self.settings.max_steps,
            open_ended=self.settings.train_while_improving,
            trainer_type=self.settings.trainer_type,
            training=self.training,
            score=self.score,
            episodes=self.episodes,
            steps_per_second=steps_per_second,
            updates=self.updates,
            gradient_steps=self.gradient_steps,
            samples=self.samples,
            lag=self.lag,
            dropped_steps=dropped_steps,
            checkpoint_step=self.checkpoint_step,
            rewards=self._curve,
            early_scores=self.early_scores,
            sensors=self.observed.sensor_statuses() if detailed else [],
            continuous=self.observed.continuous_shares() if detailed else [],
            discrete=self.observed.discrete_shares() if detailed else [],
        )

    def gauges(self) -> dict[str, float]:
        """For timers.json, under ML-Agents' names."""
        scalars = self.last_summary.scalars if self.last_summary else {}
        means = {f"{t.replace('/', '.').replace(' ', '')}.mean": v for t, v in scalars.items()}
        counts = {
            "Step": self.step,
            "Updates": self.updates,
            "GradientSteps": self.gradient_steps,
            "Samples": self.samples,
        }
        return {f"{self.name}.{key}": value for key, value in (counts | means).items()}

    def _add_to_score(self, taken: StepsTaken, whole: Sequence[Outcome]) -> None:
        age = self._lesson_age
        if taken.running is not None:
            self._agents = len(taken.running) or self._agents
            self.most_agents = max(self.most_agents, self._agents)
            self.scores.running = [each for each in taken.running if each[1] < age]
        self._lesson_age += taken.played / max(1, self._agents)
        counted = [each for each in whole if each.transitions < age]
        returns, lengths = [e.total for e in counted], [e.transitions for e in counted]
        ended_steps = sum(min(each.transitions, age + 1) for each in taken.outcomes)
        left_out = round(ended_steps) - sum(lengths)
        self.scores.add(taken.played - left_out, returns, lengths)
        if not self.reached_target:  # it stays reached, while the behavior plays on
            self._target_mean = self._mean_for_target()

    def _whole_episodes(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        """An agent that ended before its group missed the group's later rewards, so it is left out.

        Where groups never end, because their agents start again one by one, all of them count.
        """
        if whole := [each for each in outcomes if not each.outlived]:
            self._outlived_in_a_row = 0
            return whole
        self._outlived_in_a_row += len(outcomes)
        most = max(_FEWEST_OUTLIVED, _OUTLIVED_PER_AGENT * self.most_agents)
        return outcomes if self._outlived_in_a_row > most else []

    def _mean_for_target(self) -> float | None:
        score, wanted = self.scores.score, self.settings.target_episodes
        return score.mean if score and score.count >= wanted and self.scores.is_reliable else None

    def _score_history(self, saved: SavedScores | None = None) -> ScoreHistory:
        wanted = self.settings.target_episodes
        fewest = FEWEST_EPISODES if self.settings.target_reward is None else wanted
        return ScoreHistory(wanted, fewest, saved)


def _crossed(before: int, now: int, interval: int) -> bool:
    return now // interval > before // interval
