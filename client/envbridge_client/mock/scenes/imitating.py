"""A task to learn from a recording of its expert, with its reward serving only as the score."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from envbridge_client.mock.scene import Array, Outcome, Scene, ppo_config
from envbridge_client.sensors import Sensor
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.specs import ActionSpec

_FLAGS = 3
_SPEED = 0.5
_STEPS = 10


def unrewarded_config() -> dict[str, Any]:
    """The game's reward counts for nothing."""
    config = ppo_config()
    config["reward_signals"]["extrinsic"]["strength"] = 0.0
    return config


def cloning_config(demo: Path) -> dict[str, Any]:
    return unrewarded_config() | {"behavioral_cloning": {"demo_path": str(demo)}}


def gail_config(demo: Path, **options: bool) -> dict[str, Any]:
    gail = {
        "demo_path": str(demo),
        "gamma": 0.7,
        "learning_rate": 0.01,
        "network_settings": {"hidden_units": 32, "num_layers": 2, "normalize": True},
    }
    return ppo_config(beta=0.01) | {"reward_signals": {"gail": gail | options}}


class Sentry(Scene):
    """Walks to a post, stays there in the wind, and holds up the flag that is called for."""

    name = "sentry"
    behavior = "Sentry"
    actions = ActionSpec(1, (_FLAGS,))
    sensors = (Sensor.vector(2 + _FLAGS),)
    max_step = _STEPS
    target = 0.8
    config = ppo_config()

    def build(self) -> None:
        self.offset = np.zeros(self.agents)  # from the post
        self.call = np.zeros(self.agents, np.int64)
        self.flying = np.zeros(self.agents, bool)  # the right flag

    def begin(self, rows: Array) -> None:
        self.offset[rows] = self.rng.uniform(-1, 1, len(rows))
        self.call[rows] = self.rng.integers(_FLAGS, size=len(rows))
        self.flying[rows] = False

    def observe(self) -> list[Array]:
        return [np.column_stack([self.offset, self.flying, np.eye(_FLAGS)[self.call]])]

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        wind = self.rng.uniform(-0.1, 0.1, self.agents)
        self.offset = (self.offset + _SPEED * continuous[:, 0].clip(-1, 1) + wind).clip(-2, 2)
        self.flying = discrete[:, 0] == self.call
        on_duty = self.flying & (np.abs(self.offset) < 0.4)
        return Outcome(on_duty / _STEPS, np.zeros(self.agents, bool))

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        walk = (-obs[0][:, :1] / _SPEED).clip(-1, 1)
        return ActionBuffers(walk, obs[0][:, 2:].argmax(axis=1)[:, None])
