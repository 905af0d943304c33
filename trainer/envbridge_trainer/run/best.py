"""Decides when a behavior plays better than its best checkpoint did."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

FEWEST_EPISODES = 30
_WANTED_EPISODES = 100
_MOST_PERIODS = 1000
# How far the steps of the episodes that ended may differ from the steps taken meanwhile.
_STEP_MISMATCH = 0.1


class Score(BaseModel, frozen=True):
    """The mean return of some episodes, or a rating in self-play."""

    mean: float
    error: float = 0.0  # the standard error of the mean
    # False if short episodes are over-represented, as they are while many agents are still in the
    # middle of long ones.
    fair: bool = True

    def beats(self, other: "Score | None") -> bool:
        """By the lower end of the confidence interval, which one lucky episode does not raise."""
        return other is None or self._rank > other._rank

    def is_far_below(self, other: "Score") -> bool:
        drop = other.mean - self.mean
        noise = 4 * math.hypot(self.error, other.error)
        return drop > max(noise, 0.25 * max(abs(self.mean), abs(other.mean)))

    @property
    def _rank(self) -> tuple[bool, float]:
        return self.fair, self.mean - 2 * self.error


@dataclass
class _Totals:
    """Sums over the episodes that ended in one or more summary periods."""

    steps: int = 0  # taken in that time, by all agents
    episode_steps: int = 0
    episodes: int = 0
    returns: float = 0.0
    squares: float = 0.0

    def add(self, other: "_Totals") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    @property
    def fair(self) -> bool:
        return abs(self.episode_steps - self.steps) <= _STEP_MISMATCH * self.steps

    def score(self) -> Score | None:
        if self.episodes < FEWEST_EPISODES:
            return None
        mean = self.returns / self.episodes
        variance = max(0.0, self.squares - self.returns * mean) / (self.episodes - 1)
        return Score(mean=mean, error=math.sqrt(variance / self.episodes), fair=self.fair)


class BestTracker:
    """Scores the latest episodes at the end of each summary period."""

    def __init__(self, best: Score | None = None, latest: Score | None = None) -> None:
        """`latest` is the last score of the checkpoint that the run resumes from."""
        self.best, self.latest = best, latest
        self._periods: deque[_Totals] = deque([_Totals()], maxlen=_MOST_PERIODS)  # newest first
        self._before_restart: Score | None = None
        self._periods_since_restart = 0
        self.note_game_restart()

    def add(self, steps: int, episode_steps: int, returns: Sequence[float]) -> None:
        period = self._periods[0]
        period.steps += steps
        if returns or episode_steps:
            squares = sum(each * each for each in returns)
            period.add(_Totals(0, episode_steps, len(returns), sum(returns), squares))

    def start_afresh(self) -> None:
        """Earlier returns cannot be compared with those to come."""
        self.best = self.latest = self._before_restart = None
        self._periods.clear()
        self._periods.append(_Totals())

    def note_game_restart(self) -> None:
        """The user may have changed the game's rewards while it was stopped."""
        if self._before_restart is None:
            self._before_restart = _score(self._periods) or self.latest
            self._periods.appendleft(_Totals())
            self._periods_since_restart = 1

    def rewards_changed(self) -> bool:
        """Whether the same policy now earns far less than before the game was restarted.

        If so, the best score is forgotten. If it earns far more, it becomes the best anyway.
        """
        if (before := self._before_restart) is None:
            return False
        since = list(self._periods)[: self._periods_since_restart]
        after = _score(since)
        if after is None or (before.fair and not after.fair):
            return False
        self._before_restart = None
        if changed := after.is_far_below(before):
            self.best, self._periods = None, deque(since, maxlen=_MOST_PERIODS)
        return changed

    def end_period(self, rating: float | None = None) -> Score | None:
        """The score if it is a new best. In self-play `rating` counts, and returns do not."""
        period, score = self._periods[0], _score(self._periods)
        self._periods.appendleft(_Totals())
        self._periods_since_restart += 1
        if score is None or not period.episodes:
            return None
        self.latest = score = score if rating is None else Score(mean=rating)
        if not score.beats(self.best):
            return None
        # The score includes earlier periods, and the policy may have got worse since those.
        comparable = rating is None and self.best and self.best.fair == score.fair
        if comparable and self.best and period.returns / period.episodes < self.best.mean:
            return None
        self.best = score
        return score


def _score(periods: Iterable[_Totals]) -> Score | None:
    """Scores as few of the latest periods as hold enough episodes, fairly if possible."""
    totals, fair, enough = _Totals(), None, None
    for period in periods:
        totals.add(period)
        score = totals.score()
        fair = score if score and score.fair else fair
        if totals.episodes >= _WANTED_EPISODES:
            enough = enough or score
            if fair:
                break
    return fair or enough or totals.score()
