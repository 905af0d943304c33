"""One behavior in self-play: its kept snapshots, their ratings, and which of them plays next."""

import logging
import math
import time
from collections.abc import Sequence

import numpy as np

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.data import LATEST, RANDOM, Weights
from envbridge_trainer.metrics.ladder import Ladder, Standing, late_gain, lead_of, rating_of
from envbridge_trainer.metrics.progress import BehaviorProgress
from envbridge_trainer.metrics.ratings import Ratings, expected_share
from envbridge_trainer.metrics.scores import FEWEST_EPISODES, Estimate
from envbridge_trainer.settings import SelfPlaySettings
from envbridge_trainer.storage.checkpoint import Checkpoint, CheckpointInfo
from envbridge_trainer.storage.opponents import OpponentFiles, PoolState

log = logging.getLogger(__name__)

_MOST_REFERENCES, _NEWEST_KEPT = 20, 3  # snapshots, beside those of the window
_FEWEST_SNAPSHOT_STEPS, _SNAPSHOT_SHARE = 2000, 0.05  # of the steps so far, between two
_EVEN_SHARE = 0.3  # of the draws, which ignore who is hard to beat, so that all stay rated
_REFERENCE_SHARE = 0.2  # on ML-Agents' schedule, of the draws that would go to the window
_UNANCHORED_ERROR, _ANCHORING_GAMES = 200.0, 100
_TELLING_SHARE = 0.93  # of the points against random play


class OpponentPool:
    def __init__(
        self,
        progress: BehaviorProgress,
        latest: Weights,
        state: PoolState | None,
        files: OpponentFiles,
        ladder: Ladder,
    ) -> None:
        assert progress.settings.self_play is not None
        self.settings: SelfPlaySettings = progress.settings.self_play
        self.progress, self.latest, self.name = progress, latest, progress.name
        self.state = state or PoolState(elo=self.settings.initial_elo)
        self.sides: set[int] = set()
        self.since_swap = 0
        self.snapshots: dict[int, Checkpoint] = {}  # of a policy alone, by serial, from the oldest
        self._ladder = ladder
        self._serial = max([files.last_serial(self.name), *self.state.snapshots])
        for serial in sorted(self.state.snapshots):
            self._restore(serial, files)
        if self.state.window is None:
            self.state.window = list(self.snapshots)
        ladder.enter(self.name, progress.step, self.snapshots, progress.is_untrained)
        progress.standing = Standing(Estimate(mean=self.state.elo, error=self.state.error))

    @property
    def window(self) -> list[int]:
        kept = [serial for serial in self.state.window or () if serial in self.snapshots]
        return kept[-self.settings.window :]

    @property
    def snapshot_is_due(self) -> bool:
        """Ever more rarely, since a policy changes ever more slowly."""
        last = max((each.info.step for each in self.snapshots.values()), default=0)
        return self.progress.step - last >= max(_FEWEST_SNAPSHOT_STEPS, _SNAPSHOT_SHARE * last)

    def add_snapshot(self, steps: dict[str, int], for_window: bool = False) -> int:
        """Freezes the latest policy, and gives its serial. `steps` are all behaviors'."""
        self._serial += 1
        info = CheckpointInfo(
            behavior=self.name,
            step=self.progress.step,
            trainer_type=self.progress.settings.trainer_type,
            reward_signals=[],
            model_format={},
            blueprint=self.latest.blueprint,
            serial=self._serial,
            created=time.time(),
        )
        tensors = {f"policy.{name}": tensor for name, tensor in self.latest.tensors.items()}
        self.snapshots[self._serial] = Checkpoint(info, tensors)
        self.state.snapshots[self._serial] = self.state.elo
        self.state.errors[self._serial] = self.state.error or _UNANCHORED_ERROR
        self._ladder.add_snapshot(self.name, self._serial, steps)
        if for_window:
            self.state.window = [*self.window, self._serial][-self.settings.window :]
            self.state.since_snapshot = 0
        while len(self.snapshots) - len(self.window) > _MOST_REFERENCES:
            self._remove(self._least_needed())
        return self._serial

    def rate(self, fitted: Ratings) -> None:
        name, state, ladder = self.name, self.state, self._ladder
        anchor = self.settings.initial_elo
        rating = rating_of(fitted, name, LATEST, anchor)
        ratings = {serial: rating_of(fitted, name, serial, anchor) for serial in self.snapshots}
        state.elo, state.error = rating.mean, rating.error
        state.snapshots = {serial: each.mean for serial, each in ratings.items()}
        state.errors = {serial: each.error or 0.0 for serial, each in ratings.items()}
        steps = {serial: each.info.step for serial, each in self.snapshots.items()}
        shares = {serial: ladder.beaten_by(fitted, name, serial) for serial in steps}
        losses = [(steps[serial], share) for serial, share in shares.items() if share is not None]
        beats_best: bool | None = False
        if state.games_since_best >= FEWEST_EPISODES:
            best = state.best if state.best in steps else None
            beats_best = None if best is None else lead_of(fitted, name, LATEST, best).mean > 0
        gain = late_gain(fitted, name, self.progress.step, steps)
        lead = (rating.mean - anchor) / (rating.error or math.inf)
        worst = min(losses, key=lambda each: each[1], default=None)
        self.progress.standing = Standing(rating, lead, beats_best, gain, worst)

    def draw_hard(self, fitted: Ratings, luck: float) -> int:
        """Prefers opponents that still beat the current policy. `luck` is from 0 to 1."""
        if self._lacks_anchor:
            return RANDOM
        serials = [RANDOM, *self.snapshots]
        shares = [self._ladder.share_against(fitted, self.name, serial) for serial in serials]
        hard = (1.001 - np.array(shares)) ** 2
        chances = _EVEN_SHARE / len(serials) + (1 - _EVEN_SHARE) * hard / hard.sum()
        # The whole scale rests on these games, which say little once nearly all are won.
        if shares[0] < _TELLING_SHARE and self._games_with_random < _ANCHORING_GAMES:
            chances = np.append(1 + chances[0], chances[1:]) / 2
        return serials[int(chances.cumsum()[:-1].searchsorted(luck))]

    def draw_from_window(self, rng: np.random.Generator) -> int:
        """As ML-Agents does, but for a few games against references, which the rating needs."""
        if rng.random() < self.settings.play_against_latest_model_ratio:
            return LATEST
        if self._lacks_anchor and rng.random() < 0.5:
            return RANDOM
        window = self.window
        serials: Sequence[int] = window
        if not window or rng.random() < _REFERENCE_SHARE:
            serials = [RANDOM, *(serial for serial in self.snapshots if serial not in window)]
        return serials[int(rng.integers(len(serials)))]

    def weights_of(self, serial: int) -> Weights | None:
        if serial in (LATEST, RANDOM):
            return self.latest if serial == LATEST else None
        return _weights(self.snapshots[serial])

    @property
    def _lacks_anchor(self) -> bool:
        """Weights that were trained elsewhere are not rated until they have met random play.

        Once they win nearly all of those games, more of them would not narrow the error.
        """
        error, lead = self.state.error, self.state.elo - self.settings.initial_elo
        unsure = error is None or (
            error > _UNANCHORED_ERROR and expected_share(lead) < _TELLING_SHARE
        )
        return unsure and self._games_with_random < FEWEST_EPISODES

    @property
    def _games_with_random(self) -> float:
        return self._ladder.recent_games(self.name, RANDOM)

    def _least_needed(self) -> int:
        """The one whose neighbours are nearest in age and strength, so that all levels stay."""
        serials, now = list(self.snapshots), max(1, self.progress.step)

        def gap(place: int) -> float:
            before, after = serials[place - 1], serials[place + 1]
            first, last = (self.snapshots[each].info.step for each in (before, after))
            points = abs(self.state.snapshots[after] - self.state.snapshots[before])
            ratio = (last + _FEWEST_SNAPSHOT_STEPS) / (first + _FEWEST_SNAPSHOT_STEPS)
            return math.log(ratio) + 6 * (last - first) / now + points / 200

        needed = {*self.window, *serials[-_NEWEST_KEPT:], self.state.best}
        return serials[
            min((i for i in range(1, len(serials)) if serials[i] not in needed), key=gap)
        ]

    def _restore(self, serial: int, files: OpponentFiles) -> None:
        try:
            snapshot = files.read(self.name, serial)
        except EnvbridgeError as error:
            log.warning("%s Self-play goes on without that opponent.", str(error))
        else:
            if _shapes(_weights(snapshot)) == _shapes(self.latest):
                self.snapshots[serial] = snapshot
                return
            log.warning("A past %s has another network, and leaves self-play.", self.name)
        self._remove(serial)

    def _remove(self, serial: int) -> None:
        for by_serial in self.snapshots, self.state.snapshots, self.state.errors:
            by_serial.pop(serial, None)
        self._ladder.remove(self.name, serial)


def _weights(snapshot: Checkpoint) -> Weights:
    return Weights(snapshot.info.behavior, 0, snapshot.info.blueprint, snapshot.part("policy"))


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in weights.tensors.items()}
