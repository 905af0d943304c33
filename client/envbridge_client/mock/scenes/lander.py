"""The demo: a lander that must steer, time its engine and put out its legs."""

from collections.abc import Sequence

import numpy as np

from envbridge_client.mock.scene import Array, Outcome, Scene, ppo_config
from envbridge_client.mock.scenes.lander_art import Flight, draw_flight
from envbridge_client.sensors import Sensor
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.specs import ActionSpec

_SECONDS_PER_STEP = 0.08
_GRAVITY, _THRUST, _DRAG = 0.5, 1.1, 0.3
_MAX_TILT = 0.7  # radians
_BURN_STEPS = 55  # what a full tank lasts
_LEGS_BELOW = 0.4  # higher up, they are masked
_PAD_RADIUS = 0.14
_SOFT_SPEED = 0.28


class Lander(Scene):
    """Land softly on the pad: continuous steering, with discrete engine and legs."""

    name = "lander"
    behavior = "Lander"
    actions = ActionSpec(1, (2, 2))
    sensors = (Sensor.vector(6),)
    default_agents = 64
    max_step = 150
    target = 0.9
    config = ppo_config(
        learning_rate=0.001,
        batch_size=512,
        buffer_size=4096,
        beta=0.005,
        gamma=0.99,
        max_steps=400_000,
        hidden_units=64,
        num_layers=2,
        normalize=True,
    )

    def build(self) -> None:
        self.pad, self.x, self.y, self.vx, self.vy, self.tilt, self.fuel, self.promise = np.zeros(
            (8, self.agents)
        )
        self.burning, self.legs = np.zeros((2, self.agents), bool)
        self._watched_landings: list[bool] = []

    def begin(self, rows: Array) -> None:
        count = len(rows)
        self.pad[rows] = self.rng.uniform(-0.5, 0.5, count)
        self.x[rows] = self.rng.uniform(-0.6, 0.6, count)
        self.vx[rows] = self.rng.uniform(-0.15, 0.15, count)
        self.y[rows] = self.fuel[rows] = 1
        for column in (self.vy, self.tilt, self.promise, self.burning, self.legs):
            column[rows] = 0

    def observe(self) -> list[Array]:
        return [np.stack([self.pad - self.x, self.y, self.vx, self.vy, self.tilt, self.fuel], 1)]

    def forbidden(self) -> Array:
        mask = np.zeros((self.agents, 4), bool)
        mask[:, 1] = self.fuel <= 0
        mask[:, 3] = self.y > _LEGS_BELOW
        return mask

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        self.burning, self.legs = discrete[:, 0] == 1, discrete[:, 1] == 1
        self.tilt += 0.6 * (_MAX_TILT * continuous[:, 0].clip(-1, 1) - self.tilt)
        push = _THRUST * self.burning
        self.fuel -= self.burning / _BURN_STEPS
        self.vx += _SECONDS_PER_STEP * (push * np.sin(self.tilt) - _DRAG * self.vx)
        self.vy += _SECONDS_PER_STEP * (push * np.cos(self.tilt) - _DRAG * self.vy - _GRAVITY)
        self.x += _SECONDS_PER_STEP * self.vx
        self.y += _SECONDS_PER_STEP * self.vy

        beyond_pad = (np.abs(self.pad - self.x) - _PAD_RADIUS).clip(min=0)
        too_fast = (np.hypot(self.vx, self.vy) - _SOFT_SPEED).clip(min=0)
        down = self.y <= 0
        landed = down & self.legs & (beyond_pad == 0) & (too_fast == 0)
        # Rewards are steps in this promise, so they add up to its last value: 1 for a landing.
        promise = 0.5 * (1 - beyond_pad - 2 * too_fast - self.y.clip(min=0))
        promise += 0.1 * (down & self.legs) + 0.4 * landed
        reward, self.promise = promise - self.promise, promise
        over = down | (self.y > 1.4)
        if over[0]:
            self._watched_landings = [*self._watched_landings[-19:], bool(landed[0])]
        return Outcome(reward, over)

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        to_pad, y, vx, vy, _, fuel = obs[0].T
        steering = (3 * to_pad - 5 * vx).clip(-1, 1)
        burn = (vy < -0.1 - 0.25 * y) & (fuel > 0)
        return ActionBuffers(steering[:, None], np.stack([burn, y < _LEGS_BELOW / 2], axis=1))

    def draw(self) -> str:
        flight = Flight(
            pad=self.pad[0],
            x=self.x[0],
            y=self.y[0],
            speed=np.hypot(self.vx[0], self.vy[0]),
            tilt=self.tilt[0],
            fuel=self.fuel[0],
            burning=self.burning[0],
            legs=self.legs[0],
        )
        return draw_flight(flight, _PAD_RADIUS, self._watched_landings)
