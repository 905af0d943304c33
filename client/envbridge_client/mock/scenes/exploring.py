"""A maze whose only reward is too far away to stumble on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from envbridge_client.mock.scene import Array, Outcome, Scene, ppo_config
from envbridge_client.sensors import Sensor
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.specs import ActionSpec

_MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
_WAY = np.array([0, 0, 0, 1, 1, 2, 2, 1, 1, 0, 0, 0])  # the move that leads on from each cell
_CELLS = np.cumsum([(0, 0), *_MOVES[_WAY]], axis=0)


def maze_config(signal: str | None) -> dict[str, Any]:
    """With `curiosity`, `rnd`, or the game's reward alone."""
    config = ppo_config(batch_size=256, buffer_size=512, beta=0.01, max_steps=100_000)
    config["hyperparameters"]["learning_rate_schedule"] = "constant"
    if signal is not None:
        config["reward_signals"][signal] = {
            "gamma": 0.9,
            "strength": 0.1,
            "learning_rate": 0.003,
            "network_settings": {"hidden_units": 32, "num_layers": 1},
        }
    return config


class Maze(Scene):
    """A winding ledge with one reward, at its end; a wrong step leads back to the start."""

    name = "maze"
    behavior = "Explorer"
    actions = ActionSpec(0, (len(_MOVES),))
    sensors = (Sensor.vector(len(_CELLS)),)
    max_step = 2 * len(_WAY)
    target = 0.8
    config = maze_config("curiosity")

    def build(self) -> None:
        self.cell = np.zeros(self.agents, np.int64)

    def begin(self, rows: Array) -> None:
        self.cell[rows] = 0

    def observe(self) -> list[Array]:
        return [np.eye(len(_CELLS))[self.cell]]

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        onward = np.where(discrete[:, 0] == _WAY[self.cell], self.cell + 1, 0)
        self.cell = np.where(decided, onward, self.cell)
        arrived = self.cell == len(_WAY)
        return Outcome(arrived.astype(float), arrived)

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        return ActionBuffers(discrete=_WAY[obs[0].argmax(axis=1), None])

    def draw(self) -> str:
        board = np.full(_CELLS.max(axis=0) + 1, " ")
        board[tuple(_CELLS.T)] = "·"
        board[tuple(_CELLS[-1])], board[tuple(_CELLS[self.cell[0]])] = "◎", "●"
        return "\n".join(map(" ".join, board))
