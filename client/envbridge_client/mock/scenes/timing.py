"""Scenes about who decides when: agents that come and go, and a behavior that starts late."""

from collections.abc import Sequence

import numpy as np

from envbridge_client.mock.scene import Array, Outcome, Scene
from envbridge_client.mock.scenes.aiming import Aiming
from envbridge_protos.specs import ActionSpec


class Irregular(Aiming):
    """Agents spawn, decide at odd times and vanish; their first shot pays only at the end."""

    name = "irregular"
    behavior = "Visitor"
    default_agents = 64

    def build(self) -> None:
        super().build()
        self.fuse = np.zeros(self.agents, np.int64)  # steps until the shot lands; 0 before it
        self.payout = np.zeros(self.agents)
        self.here = np.zeros(self.agents, bool)
        self.leaving = np.zeros(self.agents, bool)

    def present(self, tick: int) -> Array:
        self.here = (self.here | (self.rng.random(self.agents) < 0.4)) & ~self.leaving
        self.leaving[:] = False
        return self.here

    def deciding(self, tick: int) -> Array:
        return self.rng.random(self.agents) < np.where(self.fuse > 0, 0.3, 0.6)

    def begin(self, rows: Array) -> None:
        super().begin(rows)
        self.fuse[rows] = 0

    def observe(self) -> list[Array]:
        return [self.cue() * (self.fuse == 0)[:, None]]

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        fires, lands = decided & (self.fuse == 0), self.fuse == 1
        self.payout[fires] = self.judge(continuous, discrete)[fires]
        self.fuse[self.fuse > 0] -= 1
        self.fuse[fires] = self.rng.integers(1, 5, size=fires.sum())
        self.leaving = lands & (self.rng.random(self.agents) < 0.5)
        return Outcome(self.payout * lands, lands)


class Latecomer(Aiming):
    """The second behavior of `TwoBehaviors`, with other shapes and a longer decision period."""

    name = "latecomer"
    behavior = "Late"
    actions = ActionSpec(1, (2,))
    decision_period = 2
    arrival = 10  # the physics step

    def build(self) -> None:
        super().build()
        self.arrived = False

    def present(self, tick: int) -> Array:
        self.arrived |= tick >= self.arrival  # a reset turns the clock back, but sends no one away
        return np.full(self.agents, self.arrived)


class TwoBehaviors(Aiming):
    """Two behaviors, Early and Late; the second appears after ten steps."""

    name = "two-behaviors"
    behavior = "Early"

    def __init__(self, agents: int | None = None) -> None:
        super().__init__(agents)
        self._late = Latecomer(2 * self.agents)

    def parts(self) -> Sequence[Scene]:
        return (self, self._late)
