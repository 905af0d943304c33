"""Two walks to a goal over several steps: one continuous, one discrete."""

from collections.abc import Sequence

import numpy as np

from envbridge_client.mock.scene import Array, Outcome, Scene, ppo_config
from envbridge_client.sensors import Sensor
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.specs import ActionSpec


class Continuous(Scene):
    """Two continuous actions steer to a goal in time, with a decision every third step."""

    name = "continuous"
    behavior = "Seeker"
    actions = ActionSpec(2, ())
    sensors = (Sensor.vector(2),)
    decision_period = 3
    max_step = 15
    target = 0.8
    config = ppo_config()

    def build(self) -> None:
        self.offset = np.ones((self.agents, 2))  # from the agent to its goal

    def begin(self, rows: Array) -> None:
        angle = self.rng.uniform(0, 2 * np.pi, len(rows))
        self.offset[rows] = np.stack([np.cos(angle), np.sin(angle)], axis=1)

    def observe(self) -> list[Array]:
        return [self.offset]

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        before = np.hypot(*self.offset.T)
        self.offset -= 0.15 * continuous.clip(-1, 1)
        after = np.hypot(*self.offset.T)
        arrived = after < 0.3
        return Outcome(before - np.where(arrived, 0, after), arrived)

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        return ActionBuffers(continuous=obs[0])


class Discrete(Scene):
    """One branch of four moves crosses a small board; moves off its edge are masked."""

    name = "discrete"
    behavior = "Walker"
    actions = ActionSpec(0, (4,))
    sensors = (Sensor.vector(2),)
    max_step = 8
    target = 0.8
    config = ppo_config()
    _SIZE = 4
    _MOVES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])

    def build(self) -> None:
        self.cell = np.zeros((self.agents, 2), np.int64)
        self.goal = np.ones((self.agents, 2), np.int64)

    def begin(self, rows: Array) -> None:
        cells = self._SIZE**2
        start = self.rng.integers(cells, size=len(rows))
        goal = (start + self.rng.integers(1, cells, size=len(rows))) % cells
        self.cell[rows] = np.transpose(divmod(start, self._SIZE))
        self.goal[rows] = np.transpose(divmod(goal, self._SIZE))

    def observe(self) -> list[Array]:
        return [(self.goal - self.cell) / 2]

    def forbidden(self) -> Array:
        reached = self.cell[:, None] + self._MOVES
        off_board: Array = ((reached < 0) | (reached >= self._SIZE)).any(axis=2)
        return off_board

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        self.cell += self._MOVES[discrete[:, 0]] * decided[:, None]
        arrived = (self.cell == self.goal).all(axis=1)
        return Outcome(arrived.astype(float), arrived)

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        return ActionBuffers(discrete=(obs[0] @ self._MOVES.T).argmax(axis=1)[:, None])

    def draw(self) -> str:
        board = np.full((self._SIZE, self._SIZE), "·")
        board[tuple(self.goal[0])], board[tuple(self.cell[0])] = "◎", "●"
        return "\n".join(map(" ".join, board))
