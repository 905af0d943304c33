"""Follows one behavior's play on one task: its score, its best score and its trend."""

import math
from collections.abc import Sequence

from pydantic import BaseModel

from envbridge_trainer.metrics.scores import (
    FEWEST_EPISODES,
    Estimate,
    Returns,
    pooled,
    recent_score,
)
from envbridge_trainer.metrics.trend import Trend

_USUAL_PERIOD_STEPS = 1000
_PERIODS_IN_A_SCORE = 50  # about the most, so that a score over many steps stays cheap
_MOST_PERIODS = 500


class SavedScores(BaseModel):
    """The part of a checkpoint from which a `ScoreHistory` goes on."""

    score: Estimate | None = None
    periods: list[Returns] = []  # those that the score covers
    plateau: Trend = Trend()


class ScoreHistory:
    """One thread adds to it, and any may read `score`."""

    def __init__(
        self, wanted: int = 100, fewest: int = FEWEST_EPISODES, saved: SavedScores | None = None
    ) -> None:
        """A score covers `wanted` episodes, or `fewest` while those span half of the run."""
        saved = saved or SavedScores()
        self.score, self.trend = saved.score, saved.plateau.model_copy(deep=True)
        self.best: Estimate | None = None
        self.is_reliable = False  # enough episodes, and unfinished ones do not flatter the score
        self.running: Sequence[tuple[float, int]] = ()  # the return and length of each episode
        self._wanted, self._fewest = wanted, min(fewest, wanted)
        self._periods = list(saved.periods)  # the newest first
        self._covered = len(self._periods)
        self._period_steps = 1
        # The period in progress.
        self._steps, self._returns, self._lengths = 0, list[float](), list[int]()
        self._step_rewards, self._rewarded_steps = 0.0, 0
        self._since_judged = Returns()
        # An old checkpoint has a score but no periods. A few new episodes do not replace it.
        self._awaits_episodes = self.score is not None and not self._periods
        self._restart: _Restart | None = None
        self.note_game_restart()

    def saved(self) -> SavedScores:
        self.end_period()
        trend = self.trend.model_copy(deep=True)
        return SavedScores(score=self.score, periods=self._periods[: self._covered], plateau=trend)

    def add(self, steps: int, returns: Sequence[float], lengths: Sequence[int]) -> None:
        self._steps += steps
        self._returns += returns
        self._lengths += lengths
        if self._steps >= self._period_steps:
            self.end_period()

    def add_step_rewards(self, total: float, steps: int) -> None:
        self._step_rewards += total
        self._rewarded_steps += steps

    def end_period(self) -> None:
        """Brings `score` up to the last step."""
        if not (self._steps or self._returns):
            return
        period = Returns.of(self._returns, self._lengths, self._steps)
        self._add_to_trend(period)
        self._steps, self._returns, self._lengths = 0, [], []
        if self._covered >= _MOST_PERIODS:  # the score still needs the oldest, so pairs are joined
            old = self._periods
            self._periods = [pooled(old[i : i + 2]) for i in range(0, len(old), 2)]
            self._covered = len(self._periods)
        self._periods = [period, *self._periods[:_MOST_PERIODS]]
        self._since_judged = self._since_judged.plus(period)
        if self._restart:
            self._restart.add(period, self.trend.gradient_steps)
        played = self.trend.returns.total.steps
        self._period_steps = min(_USUAL_PERIOD_STEPS, 1 + played // 100)
        if self.score or period.episodes:  # a game that never ends an episode has no score
            self._rescore(played)

    def note_game_restart(self) -> None:
        """The user may have changed the game while it was stopped."""
        if self.score and not self._restart:
            self.end_period()
            self._restart = _Restart(self.score, self.trend.gradient_steps)

    def game_has_changed(self) -> bool:
        """Whether the same policy earns far less since the restart. Earlier play is then dropped.

        If it earns far more, it becomes the best anyway.
        """
        restart = self._restart
        if restart is None:
            return False
        if restart.cleared:
            self._restart = None
            return False
        if restart.since.episodes < self._wanted:
            return False
        self._restart = None
        if changed := self.score is not None and _is_far_below(self.score, restart.before):
            self.best, self.trend = None, Trend()
            del self._periods[restart.periods :]
            self._rescore(restart.since.steps)
        return changed

    def take_new_best(self, same_weights: bool = False) -> Estimate | None:
        """The new best, if this is one. `same_weights`: no update has come since the last best."""
        self.end_period()
        newest, self._since_judged = self._since_judged, Returns()
        score, best = self.score, self.best
        if score is None or not self.is_reliable:
            return None
        if best is None:
            better = True
        elif same_weights:
            better = score.mean > best.mean
        else:
            # The score may include earlier summaries, and the policy have got worse since those.
            worsened = newest.episodes > 0 and not score.unfinished and newest.mean < best.mean
            better = beats(score, best) and not worsened
        if better:
            self.best = score
        return score if better else None

    def _rescore(self, played: int) -> None:
        window = recent_score(self._periods, played, self._wanted, self._fewest, self.running)
        if window and (window.full or not self._awaits_episodes):
            self.score, self._covered = window.score, window.periods
            enough = window.full or window.score.count >= FEWEST_EPISODES
            self.is_reliable = enough and not window.flattering
            self._awaits_episodes = False
            self._period_steps = max(self._period_steps, window.steps // _PERIODS_IN_A_SCORE)

    def _add_to_trend(self, period: Returns) -> None:
        self.trend.returns.add(period)
        if self._rewarded_steps:
            mean = self._step_rewards / self._rewarded_steps
            self.trend.step_rewards.add(Returns.of([mean], steps=self._rewarded_steps))
            self._step_rewards, self._rewarded_steps = 0.0, 0


class _Restart:
    """Only a drop that is there from the first episodes on can be the game's doing."""

    def __init__(self, before: Estimate, gradient_steps: int) -> None:
        self.before, self.since, self.periods = before, Returns(), 0
        self.cleared = False
        self._most_gradient_steps = 1.1 * gradient_steps + 1
        self._checked = False

    def add(self, period: Returns, gradient_steps: int) -> None:
        self.since, self.periods = self.since.plus(period), self.periods + 1
        if self._checked:
            return
        if gradient_steps > self._most_gradient_steps:
            self.cleared = True  # it is no longer the same policy
        elif self.since.episodes >= 10 and self.since.fair:
            self._checked = True
            self.cleared |= not _is_far_below(self.since.estimate(), self.before)


def _is_far_below(after: Estimate, before: Estimate) -> bool:
    noise = 4 * math.hypot(after.error or 0.0, before.error or 0.0)
    return before.mean - after.mean > max(noise, 0.25 * max(abs(after.mean), abs(before.mean)))


def beats(score: Estimate, best: Estimate) -> bool:
    """Also at the lower end of the intervals, which one lucky episode does not raise."""
    error = score.error or 0.0
    if score.count < FEWEST_EPISODES:  # so few can agree by chance
        error = max(error, (best.std or 0.0) / math.sqrt(score.count))
    return score.mean >= best.mean and score.mean - 2 * error >= best.mean - 2 * (best.error or 0.0)
