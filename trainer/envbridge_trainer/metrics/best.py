"""Chooses a behavior's best checkpoint: by its score, its rating or a statistic of the game."""

import logging

from pydantic import BaseModel

from envbridge_trainer.metrics.ladder import Standing
from envbridge_trainer.metrics.score_history import ScoreHistory, beats
from envbridge_trainer.metrics.scores import FEWEST_EPISODES, Estimate, Returns

log = logging.getLogger(__name__)


class StatisticRecord(BaseModel):
    """For `best_by`: the best that one of the game's statistics has been."""

    key: str = ""  # its name, after a minus sign if lower is better
    best: Estimate | None = None  # with that sign
    recent: Returns = Returns()  # the values that have not been judged yet
    _warned: bool = False

    @property
    def tag(self) -> str:
        return self.key.removeprefix("-")

    def add(self, values: Returns) -> None:
        """Those of one summary."""
        self.recent = self.recent.plus(values)
        if not (self.best or self.recent.episodes or self._warned):
            self._warned = True
            log.warning(
                "best_by names %r, which the game has not sent so far. Until it does, there is no "
                "best checkpoint. The page lists the statistics that it sends.",
                self.tag,
            )

    def take_new_best(self) -> bool:
        """Once there are enough values, they are judged, and the next ones start afresh."""
        if self.recent.episodes < FEWEST_EPISODES:
            return False
        sign = -1 if self.key.startswith("-") else 1
        found = self.recent._replace(mean=sign * self.recent.mean).estimate()
        self.recent = Returns()
        if better := self.best is None or beats(found, self.best):
            self.best = found
        return better


class BestChoice:
    """The best score or rating is in the `ScoreHistory`, since the trend needs it too."""

    def __init__(self, best_by: str | None) -> None:
        self.statistic = StatisticRecord(key=best_by) if best_by else None
        self.on_disk = False  # a best checkpoint, perhaps of another task
        self.updates: int | None = None  # how many its weights had had

    def is_made(self, scores: ScoreHistory) -> bool:
        """Whether the present task has a best."""
        return (self.statistic or scores).best is not None

    def restore(self, statistic: StatisticRecord | None, updates: int | None) -> None:
        self.updates = updates
        if statistic and self.statistic and statistic.key == self.statistic.key:
            self.statistic = statistic

    def start_afresh(self) -> None:
        self.statistic = self.statistic and StatisticRecord(key=self.statistic.key)

    def take_new_best(
        self, scores: ScoreHistory, is_scored: bool, standing: Standing | None, updates: int
    ) -> tuple[bool, bool]:
        """Whether it plays better than ever, and whether the best on disk is of another task."""
        other_task = self.on_disk and not self.is_made(scores)
        if is_scored:
            is_best = bool(scores.take_new_best(self.updates == updates))
        else:
            is_best = _take_best_rating(scores, standing)
        if self.statistic:
            is_best = self.statistic.take_new_best()
        if is_best:
            self.on_disk, self.updates = True, updates
        return is_best, other_task


def _take_best_rating(scores: ScoreHistory, standing: Standing | None) -> bool:
    if standing is None or standing.beats_best is False:
        return False
    if scores.best and not standing.beats_best and standing.rating.mean <= scores.best.mean:
        return False
    scores.best = standing.rating
    return True
