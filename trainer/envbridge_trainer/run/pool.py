"""One behavior in self-play: its rating, its past selves, and which of them are playing."""

import logging
from collections import deque
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, FiniteFloat

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.interface.messages import Weights
from envbridge_trainer.run.course import Course
from envbridge_trainer.settings import SelfPlaySettings
from envbridge_trainer.storage.snapshots import SnapshotFiles

log = logging.getLogger(__name__)


class PoolState(BaseModel):
    """What a resume restores."""

    elo: FiniteFloat
    snapshots: dict[int, FiniteFloat] = {}  # the rating of each, by serial
    since_snapshot: int = 0
    since_team_change: int = 0


@dataclass
class Snapshot:
    weights: Weights
    elo: float
    serial: int
    unsaved_step: int | None = None  # the step at which it was taken, until it is on disk


class Pool:
    def __init__(
        self, course: Course, latest: Weights, state: PoolState | None, files: SnapshotFiles
    ) -> None:
        assert course.settings.self_play is not None
        self.settings: SelfPlaySettings = course.settings.self_play
        state = state or PoolState(elo=self.settings.initial_elo)
        self.course, self.latest, self.elo = course, latest, state.elo
        self.teams: set[int] = set()
        self.playing: dict[int, Snapshot | Pool] = {}  # by team; the pool stands for the latest
        self.since_snapshot, self.since_team_change = state.since_snapshot, state.since_team_change
        self.since_swap = 0
        self._files = files
        self._serial = max(state.snapshots, default=0)
        self._snapshots: deque[Snapshot] = deque(maxlen=self.settings.window)
        for serial, elo in sorted(state.snapshots.items()):
            self._restore(serial, elo)
        if not self._snapshots:
            self.take_snapshot()

    def take_snapshot(self) -> None:
        self._serial += 1
        self._snapshots.append(Snapshot(self.latest, self.elo, self._serial, self.course.step))
        self.since_snapshot = 0

    def draw(self, team: int, rng: np.random.Generator) -> Weights:
        """Chooses who plays for `team`."""
        if rng.random() < self.settings.play_against_latest_model_ratio:
            self.playing[team] = self
            return self.latest
        snapshot = self.playing[team] = self._snapshots[int(rng.integers(len(self._snapshots)))]
        return snapshot.weights

    def state(self) -> PoolState:
        return PoolState(
            elo=self.elo,
            snapshots={snapshot.serial: snapshot.elo for snapshot in self._snapshots},
            since_snapshot=self.since_snapshot,
            since_team_change=self.since_team_change,
        )

    def write_snapshots(self) -> None:
        for each in self._snapshots:
            if each.unsaved_step is not None:
                trainer_type = self.course.settings.trainer_type
                self._files.write(each.weights, each.serial, each.unsaved_step, trainer_type)
                each.unsaved_step = None

    def _restore(self, serial: int, elo: float) -> None:
        try:
            weights = self._files.read(self.course.name, serial)
        except EnvbridgeError as error:
            log.warning("%s Self-play goes on without that opponent.", str(error))
            return
        if _shapes(weights) == _shapes(self.latest):
            self._snapshots.append(Snapshot(weights, elo, serial))
        else:
            log.warning("A past %s has another network, and leaves self-play.", self.course.name)


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in weights.tensors.items()}
