"""Cheap tasks with the message sizes of typical Unity scenes, so that the trainer gets timed."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from envbridge_client.mock.scene import Array, Outcome, Scene
from envbridge_client.sensors import Sensor
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.specs import ActionSpec


class TimedScene(Scene):
    scored_at: ClassVar[int]  # a run ends after this many steps
    scored_episodes: ClassVar[int] = 200  # the score is the mean reward of the last so many

    def score(self, returns: Sequence[float]) -> float | None:
        return float(np.mean(list(returns)[-self.scored_episodes :])) if returns else None


def _ppo(
    *,
    batch: int,
    buffer: int,
    layers: int,
    horizon: int,
    max_steps: int,
    summary_freq: int,
    units: int = 128,
    normalize: bool = False,
    gamma: float = 0.99,
    lambd: float = 0.95,
    beta: float = 0.005,
) -> dict[str, Any]:
    return {
        "trainer_type": "ppo",
        "hyperparameters": {
            "batch_size": batch,
            "buffer_size": buffer,
            "num_epoch": 3,
            "learning_rate": 0.0003,
            "learning_rate_schedule": "linear",
            "epsilon": 0.2,
            "lambd": lambd,
            "beta": beta,
        },
        "network_settings": {"hidden_units": units, "num_layers": layers, "normalize": normalize},
        "reward_signals": {"extrinsic": {"gamma": gamma, "strength": 1.0}},
        "time_horizon": horizon,
        "max_steps": max_steps,
        "checkpoint_interval": max_steps,
        "summary_freq": summary_freq,
    }


class Ball(TimedScene):
    """Stay on top of a ball, in a wind. Small messages and small minibatches. At best 100."""

    name, behavior, default_agents = "ball", "Ball", 12
    sensors: Sequence[Sensor] = (Sensor.vector(8),)
    actions = ActionSpec(2, ())
    max_step, target, scored_at, scored_episodes = 1000, 90.0, 120_000, 30
    config = _ppo(
        batch=64,
        buffer=12_000,
        layers=2,
        horizon=1000,
        max_steps=500_000,
        summary_freq=12_000,
        normalize=True,
        lambd=0.99,
        beta=0.001,
    )

    def build(self) -> None:
        self._senses = np.zeros((self.agents, 8), np.float32)
        self._lean, self._spin, self._wind, self._push = np.split(self._senses, 4, axis=1)

    def begin(self, rows: Array) -> None:
        self._senses[rows] = 0
        self._lean[rows], self._wind[rows] = self.rng.uniform(-0.3, 0.3, (2, len(rows), 2))

    def observe(self) -> list[Array]:
        return [self._senses]

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        self._push[:] = continuous
        self._spin += 0.1 * (self._lean + self._wind) + 0.3 * self._push
        self._lean += 0.1 * self._spin
        off = np.square(self._lean).sum(axis=1) > 1
        return Outcome(0.1 * ~off, off)

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        return ActionBuffers(continuous=(-2 * obs[0][:, :2] - obs[0][:, 2:4]).clip(-1, 1))


class Crowd(TimedScene):
    """Sort parcels: the right bin of those open, the right stamp, a good throw. At best 1."""

    name, behavior, default_agents = "crowd", "Crowd", 512
    sensors, actions = (Sensor.vector(32),), ActionSpec(2, (4, 2))
    target, scored_at = 0.8, 400_000
    config = _ppo(
        batch=2048, buffer=20_480, layers=2, horizon=64, max_steps=20_000_000, summary_freq=100_000
    )
    _PARCELS = 8192

    def build(self) -> None:
        self._labels = self.rng.uniform(-1, 1, (self._PARCELS, 32)).astype(np.float32)
        self._closed = np.zeros((self._PARCELS, 6), bool)
        self._closed[np.arange(self._PARCELS), self._labels[:, :4].argmin(axis=1)] = True
        self._right = self.expert([self._labels], np.arange(self._PARCELS))
        self._shift = 10 + np.arange(self.agents) % 41  # uneven, so that episodes end at all times
        self._left = self._shift.copy()
        self._parcel = self.rng.integers(self._PARCELS, size=self.agents)

    def begin(self, rows: Array) -> None:
        self._left[rows] = self._shift[rows]

    def observe(self) -> list[Array]:
        return [self._labels[self._parcel]]

    def forbidden(self) -> Array:
        closed: Array = self._closed[self._parcel]
        return closed

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        chosen_well = (discrete == self._right.discrete[self._parcel]).all(axis=1)
        miss = np.square(continuous - self._right.continuous[self._parcel]).sum(axis=1)
        self._parcel = self.rng.integers(self._PARCELS, size=self.agents)
        self._left -= 1
        return Outcome((chosen_well - 0.25 * miss) / self._shift, self._left == 0)

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        label = obs[0]
        choices = np.column_stack([label[:, :4].argmax(axis=1), label[:, 4] > 0])
        return ActionBuffers(0.5 * label[:, 5:7], choices.astype(np.int32))


class Walker(TimedScene):
    """Move 39 sluggish joints in time with a gait. The learner has most of the work. At best 20."""

    name, behavior, default_agents = "walker", "Walker", 10
    sensors, actions = (Sensor.vector(243),), ActionSpec(39, ())
    max_step, target, scored_at, scored_episodes = 200, 15.0, 130_000, 30
    config = _ppo(
        batch=2048,
        buffer=20_480,
        layers=3,
        horizon=1000,
        max_steps=30_000_000,
        summary_freq=30_000,
        units=256,
        normalize=True,
        gamma=0.995,
    )
    _FRAMES = 997

    def build(self) -> None:
        """The senses are the joints, the pose that is wanted next, and waves that mean nothing."""
        turns = np.linspace(0, 2 * np.pi, self._FRAMES, endpoint=False)[:, None]
        waves = turns * self.rng.integers(5, 60, 204) + self.rng.uniform(0, 2 * np.pi, 204)
        self._gait = (0.5 * np.sin(waves)).astype(np.float32)
        self._joints = np.zeros((self.agents, 39), np.float32)
        self._frame = np.zeros(self.agents, int)

    def begin(self, rows: Array) -> None:
        self._frame[rows] = self.rng.integers(self._FRAMES, size=len(rows))
        self._joints[rows] = self._gait[self._frame[rows], :39]

    def observe(self) -> list[Array]:
        return [np.hstack([self._joints, self._gait[self._frame]])]

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        self._joints += 0.5 * (continuous - self._joints)
        strain = np.square(self._joints - self._gait[self._frame, :39]).mean(axis=1)
        self._frame = (self._frame + 1) % self._FRAMES
        return Outcome(0.1 - 0.6 * strain, np.zeros(self.agents, bool))

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        return ActionBuffers(continuous=2 * obs[0][:, 39:78] - obs[0][:, :39])


class Camera(TimedScene):
    """Slide a basket under a falling apple, seen as an 84 by 84 PNG. At best 1."""

    name, behavior, default_agents = "camera", "Camera", 16
    sensors, actions = (Sensor.image(3, 84, 84),), ActionSpec(0, (5,))
    target, scored_at = 0.9, 24_000
    config = _ppo(
        batch=256,
        buffer=2048,
        layers=1,
        horizon=32,
        max_steps=5_000_000,
        summary_freq=10_000,
        gamma=0.9,
    )
    _CELLS, _PIXELS = 7, 12

    def build(self) -> None:
        cells, size = self._CELLS, self._PIXELS
        # A little grain, since a flat picture would be unfairly quick to decompress.
        grain = self.rng.integers(60, 64, (84, 84), np.uint8)
        self._pictures = np.tile(grain, (cells, cells, cells, 3, 1, 1))
        for depth, lane, basket in np.ndindex(cells, cells, cells):
            red, _, blue = self._pictures[depth, lane, basket]
            red[depth * size : (depth + 1) * size, lane * size : (lane + 1) * size] = 255
            blue[-size:, basket * size : (basket + 1) * size] = 255
        self._depth, self._lane, self._basket = np.zeros((3, self.agents), int)

    def begin(self, rows: Array) -> None:
        self._depth[rows] = self.rng.integers(3, size=len(rows))
        self._lane[rows], self._basket[rows] = self.rng.integers(self._CELLS, size=(2, len(rows)))

    def observe(self) -> list[Array]:
        return [self._pictures[self._depth, self._lane, self._basket]]

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        self._basket = (self._basket + discrete[:, 0] - 2).clip(0, self._CELLS - 1)
        self._depth += 1
        landed = self._depth == self._CELLS - 1
        return Outcome(1.0 * (landed & (self._basket == self._lane)), landed)

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        lane, _, basket = obs[0].max(axis=2).argmax(axis=2).T // self._PIXELS
        return ActionBuffers(discrete=((lane - basket).clip(-2, 2) + 2).astype(np.int32)[:, None])


def _usual(trainer_type: str = "ppo", buffer: int = 2048, **network: Any) -> dict[str, Any]:
    """The sizes of most of Unity's examples."""
    config = _ppo(
        batch=128, buffer=buffer, layers=2, horizon=64, max_steps=2_000_000, summary_freq=50_000
    )
    config["network_settings"] |= {"hidden_units": 256} | network
    return config | {"trainer_type": trainer_type}


class Memory(Ball):
    name, default_agents, scored_at = "memory", 16, 40_000
    config = _usual(
        buffer=1024, hidden_units=128, memory={"sequence_length": 64, "memory_size": 128}
    )


class Curiosity(Memory):
    name = "curiosity"
    config = _usual() | {"reward_signals": {"extrinsic": {}, "curiosity": {"strength": 0.02}}}


class Groups(Memory):
    name, config = "groups", _usual("poca")

    def groups(self) -> Array:
        return 1 + np.arange(self.agents) // 2


class Entities(Memory):
    """The ball, and a second sensor that shows things of no importance."""

    name, config = "entities", _usual(hidden_units=128)
    sensors = (Sensor.vector(8), Sensor.entities(10, 4))

    def observe(self) -> list[Array]:
        shape = self.agents, *self.sensors[-1].spec.shape
        return [*super().observe(), self.rng.integers(2, size=shape).astype(np.float32)]


class Grid(Entities):
    name, config = "grid", _usual(vis_encode_type="match3")
    sensors = (Sensor.vector(8), Sensor.image(3, 8, 8, png=False))


_ALL = Ball, Crowd, Walker, Curiosity, Groups, Entities, Grid, Camera, Memory
SCENES: dict[str, type[TimedScene]] = {scene.name: scene for scene in _ALL}
