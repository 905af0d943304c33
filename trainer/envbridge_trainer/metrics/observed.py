"""What one behavior's agents see and do, from samples of their decisions."""

import base64
import io
from collections import deque

import numpy as np

from envbridge_protos.specs import BehaviorSpec, ObservationSpec
from envbridge_protos.steps import widen
from envbridge_trainer.acting.events import DecisionsSampled, SampledAgent
from envbridge_trainer.data import Array
from envbridge_trainer.metrics.status import SensorStatus

_RECENT_SAMPLES = 100  # ten seconds of play
_BINS = 11
_MOST_VALUES_SHOWN = 256
_LARGEST_FRAME = 256, 256


class SensorRanges:
    """The range of each value so far. The entities of a list share theirs."""

    def __init__(self, index: int, spec: ObservationSpec) -> None:
        self.name = spec.name or f"sensor {index}"
        self.shape = spec.shape
        self.is_image = len(spec.shape) == 3
        self.varies = False  # between any two observations, of one agent or of two
        self.low = self.high = self.latest = np.zeros(0, np.float32)
        self.extreme = self.low  # each value's farthest from zero in the latest sample
        # From pairs of one agent's observations at two times: whether each value ever differed.
        self.changed = np.zeros(1 if self.is_image else spec.shape[-1], bool)
        self.pairs = self.pairs_across_episodes = 0
        self._previous: dict[tuple[int, int], tuple[int, Array]] = {}  # by game and agent id

    def add(self, batch: Array, agents: list[SampledAgent]) -> None:
        if not batch.size:
            return
        self.varies = self.varies or bool(
            (batch != (self.latest if self.latest.size else batch[0])).any()
        )
        if self.is_image:
            low, high = widen(batch.min()[None]), widen(batch.max()[None])
        else:
            rows = batch.reshape(-1, batch.shape[-1])
            low, high = rows.min(axis=0), rows.max(axis=0)
        self.extreme = np.where(-low > high, low, high)
        if self.low.size:
            low, high = np.minimum(self.low, low), np.maximum(self.high, high)
        self.low, self.high, self.latest = low, high, batch[0]
        if not self.changed.all():
            self._compare_with_previous(batch, agents)

    def _compare_with_previous(self, batch: Array, agents: list[SampledAgent]) -> None:
        seen: dict[tuple[int, int], tuple[int, Array]] = {}
        for (game, agent, episode), row in zip(agents, batch, strict=True):
            if earlier := seen.get((game, agent)) or self._previous.get((game, agent)):
                self.changed |= (row != earlier[1]).reshape(-1, len(self.changed)).any(axis=0)
                self.pairs += 1
                self.pairs_across_episodes += episode != earlier[0]
            seen[game, agent] = episode, row
        self._previous = seen

    def status(self) -> SensorStatus:
        latest, shown = self.latest, slice(min(len(self.low), _MOST_VALUES_SHOWN))
        return SensorStatus(
            name=self.name,
            shape=list(self.shape),
            low=self.low[shown].tolist(),
            high=self.high[shown].tolist(),
            latest=[] if self.is_image else latest.ravel()[shown].tolist(),
            frame=as_png(latest) if self.is_image else "",
        )


class Observed:
    """One thread adds to it, and any may read it."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self.sensors = [SensorRanges(*each) for each in enumerate(spec.observation_specs)]
        self.decisions = 0  # that were sampled
        self._branches = spec.action_spec.discrete_branches
        self._actions: deque[tuple[Array, Array]] = deque(maxlen=_RECENT_SAMPLES)

    def add(self, sample: DecisionsSampled) -> None:
        if not sample.decisions:
            return
        for sensor, batch in zip(self.sensors, sample.obs, strict=True):
            sensor.add(batch, sample.image_agents if sensor.is_image else sample.agents)
        self._actions.append((sample.continuous, sample.discrete))
        self.decisions += len(sample.decisions)

    def recent_continuous(self) -> Array:
        """[decisions, actions], as the game got them."""
        return np.concatenate([each for each, _ in list(self._actions)] or [np.zeros((0, 0))])

    def sensor_statuses(self) -> list[SensorStatus]:
        return [sensor.status() for sensor in self.sensors if sensor.latest.size]

    def continuous_shares(self) -> list[list[float]]:
        bins = ((self.recent_continuous() + 1) / 2 * _BINS).astype(int).clip(0, _BINS - 1)
        return [_shares(column, _BINS) for column in bins.T[:_MOST_VALUES_SHOWN]]

    def discrete_shares(self) -> list[list[float]]:
        if not (recent := [each for _, each in list(self._actions)]):
            return []
        columns = zip(np.concatenate(recent).T, self._branches, strict=True)
        return [_shares(*each)[:_MOST_VALUES_SHOWN] for each in columns]


def _shares(values: Array, size: int) -> list[float]:
    shares: list[float] = (np.bincount(values, minlength=size) / len(values)).round(3).tolist()
    return shares


def as_png(image: Array) -> str:
    """The newest of stacked color frames, or else the first channels side by side in grey."""
    from PIL import Image

    planes = image[-3:] if len(image) % 3 == 0 else image[:4]
    if planes.dtype != np.uint8:
        low, high = min(0.0, float(planes.min())), max(1.0, float(planes.max()))
        planes = ((planes.astype(float) - low) / (high - low) * 255).astype(np.uint8)
    picture = Image.fromarray(
        planes.transpose(1, 2, 0) if len(image) % 3 == 0 else np.concatenate(planes, axis=1)
    )
    picture.thumbnail(_LARGEST_FRAME, Image.Resampling.NEAREST)
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=1)
    return base64.b64encode(file.getvalue()).decode()
