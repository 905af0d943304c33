"""Hybrid scenes: a cue says where to aim and which tool to use, and both must be right."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from envbridge_client.mock.scene import Array, Outcome, Scene, ppo_config
from envbridge_client.sensors import Sensor
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.side_channels import StatsAggregationMethod
from envbridge_protos.specs import ActionSpec

MARK = 0.6  # marks lie this far to the left or right; a fixed aim earns about half at best


class Aiming(Scene):
    """One shot an episode. Its reward is the aim's closeness, and nothing with a wrong tool."""

    actions = ActionSpec(1, (3,))
    target = 0.8
    config = ppo_config()
    masked: ClassVar[bool] = False  # whether a wrong tool is sometimes forbidden

    def __init__(self, agents: int | None = None) -> None:
        super().__init__(agents)
        self.sensors = self.declare()

    def declare(self) -> list[Sensor]:
        return [Sensor.vector(self.actions.continuous_size + sum(self.actions.discrete_branches))]

    def build(self) -> None:
        self.side = np.ones((self.agents, self.actions.continuous_size))  # -1 or 1
        self.tool = np.zeros((self.agents, self.actions.discrete_size), np.int64)
        self.broken_tool = np.full(self.agents, -1)  # in the first branch
        self.sharpness = np.full(self.agents, 2.0)

    def begin(self, rows: Array) -> None:
        self.deal_cue(rows)

    def deal_cue(self, rows: Array) -> None:
        count, branches = len(rows), self.actions.discrete_branches
        self.side[rows] = 2 * self.rng.integers(2, size=(count, self.side.shape[1])) - 1
        self.tool[rows] = self.rng.integers(branches, size=(count, len(branches)))
        if self.masked:
            broken = self.rng.integers(branches[0], size=count)
            self.broken_tool[rows] = np.where(broken == self.tool[rows, 0], -1, broken)

    def forbidden(self) -> Array | None:
        if not self.masked:
            return None
        return one_hot(self.broken_tool, sum(self.actions.discrete_branches))

    def cue(self) -> Array:
        """The sides, then each branch's right tool as a one-hot."""
        tools = map(one_hot, self.tool.T, self.actions.discrete_branches)
        return np.concatenate([self.side, *tools], axis=1)

    def read_cue(self, cue: Array) -> ActionBuffers:
        bounds = np.cumsum((self.actions.continuous_size, *self.actions.discrete_branches))
        side, *tools = np.split(cue, bounds, axis=1)[:-1]
        return shot(side.T, [tool.argmax(axis=1) for tool in tools])

    def observe(self) -> list[Array]:
        return [self.cue()]

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        return self.read_cue(obs[0])

    def judge(self, continuous: Array, discrete: Array) -> Array:
        miss = np.square(continuous - MARK * self.side).sum(axis=1)
        reward: Array = np.exp(-self.sharpness * miss) * (discrete == self.tool).all(axis=1)
        return reward

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        return Outcome(self.judge(continuous, discrete) * decided, decided)


class Hybrid(Aiming):
    """One continuous action and one branch: aim, and pick the right tool."""

    name = "hybrid"
    behavior = "Hybrid"


class HybridTwoPlusOne(Aiming):
    """Two continuous actions and one branch."""

    name = "hybrid-2+1"
    behavior = "HybridTwoPlusOne"
    actions = ActionSpec(2, (3,))


class HybridOnePlusTwo(Aiming):
    """One continuous action and two branches."""

    name = "hybrid-1+2"
    behavior = "HybridOnePlusTwo"
    actions = ActionSpec(1, (3, 2))


class CurriculumScene(Aiming):
    """The environment parameter `difficulty` (0 by default) narrows the mark; reports stats."""

    name = "curriculum"
    behavior = "Pupil"

    def begin(self, rows: Array) -> None:
        super().begin(rows)
        if len(rows):
            difficulty = self.parameters.get("difficulty", 0.0)
            self.sharpness[rows] = 2 * (1 + max(difficulty, 0.0))
            self.stats.add("Pupil/Difficulty", difficulty, StatsAggregationMethod.MOST_RECENT)

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        if decided.any():
            self.stats.add("Pupil/Miss", np.abs(continuous - MARK * self.side)[decided].mean())
            self.stats.add("Pupil/Shots", decided.sum(), StatsAggregationMethod.SUM)
        return super().advance(continuous, discrete, decided)


def one_hot(index: Array, size: int) -> Array:
    hot: Array = index[:, None] == np.arange(size)
    return hot


def shot(sides: Sequence[Array] | Array, tools: Sequence[Array]) -> ActionBuffers:
    """Aims at the mark on each side, given by its sign."""
    return ActionBuffers(MARK * np.sign(np.transpose(sides)), np.transpose(tools))
