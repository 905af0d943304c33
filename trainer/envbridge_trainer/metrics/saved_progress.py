"""What a checkpoint holds of its behavior's counts and scores."""

from typing import Any

from pydantic import Field

from envbridge_trainer.metrics.best import StatisticRecord
from envbridge_trainer.metrics.score_history import SavedScores
from envbridge_trainer.metrics.scores import Estimate
from envbridge_trainer.settings import BehaviorSettings
from envbridge_trainer.storage.checkpoint import CheckpointInfo


class SavedProgress(SavedScores):
    """A checkpoint's `progress`."""

    episodes: int = 0
    updates: int = 0
    gradient_steps: int = 0
    samples: int = 0
    target_mean: float | None = None  # what `target_reward` was last compared with
    rating: float | None = None  # in self-play
    rating_error: float | None = None  # version 0.1.0's rating has none, and only ever rose
    best_snapshot: int | None = None  # the serial of the best checkpoint's copy in self-play
    measure: str | None = None  # what chooses the best: "reward", "elo" or, so far, "nothing"
    statistic: StatisticRecord | None = None  # with `best_by`, which then chooses the best
    discount: float | None = None  # at the last update, if the algorithm sets its own gamma
    recipe: dict[str, Any] | None = None  # what `trainer_type: auto` chose
    improved: bool = True  # whether its score has ever clearly risen
    early_scores: list[tuple[int, float, float]] = Field(default_factory=list)

    @staticmethod
    def of(info: CheckpointInfo) -> "SavedProgress":
        saved = SavedProgress.model_validate(info.progress)
        if "periods" in info.progress:
            return saved
        # Version 0.1.0 had no score or, in self-play, had the rating as its score.
        rating = saved.score.mean if saved.score and saved.measure == "elo" else None
        # A best checkpoint has its score as its reward. Others' rewards are newer than their score.
        newer = saved.target_mean is not None and saved.score and saved.score.mean != info.reward
        if (rating is not None or newer or not saved.score) and info.reward is not None:
            return saved.model_copy(update={"score": Estimate(mean=info.reward), "rating": rating})
        return saved

    def best_score(self, in_self_play: bool) -> Estimate | None:
        """What a later checkpoint must beat, if this is the best and was judged in the same way."""
        if not in_self_play:
            return None if self.measure == "elo" else self.score
        if self.rating is None or self.rating_error is None:
            return None
        return Estimate(mean=self.rating, error=self.rating_error)


def describe_finished(info: CheckpointInfo, settings: BehaviorSettings) -> str:
    """Why a behavior has nothing left to train at this checkpoint. Empty if it has."""
    state = SavedProgress.of(info)
    target, mean = settings.target_reward, state.target_mean
    if is_past_its_end(info.step, state.plateau.level, settings):
        reason = f"is past its max_steps of {settings.max_steps} already"
        reason += " and has levelled off" if settings.train_while_improving else ""
    elif target is not None and mean is not None and mean >= target and not settings.self_play:
        reason = f"has reached its target_reward of {target:g} already"
    else:
        return ""
    return f"{info.behavior} {reason}, so nothing is left to train. Raise that to train on."


def is_past_its_end(step: int, level: bool, settings: BehaviorSettings) -> bool:
    return step > settings.max_steps and (level or not settings.train_while_improving)
