"""Reward scaling."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from envbridge_trainer.algorithms.common.carry import Carry
from envbridge_trainer.data.segments import Array, Segments


class RewardScaler:
    """Divides rewards by the running deviation of the discounted sum of rewards so far."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._moments = np.zeros(3)  # count, sum, sum of squares
        self._carry: Carry[float] = Carry()

    def scale(self, rewards: Array, segments: Segments) -> Array:
        sums = []
        pieces = np.split(rewards, np.cumsum(segments.lengths)[:-1])
        for piece, episode, over in zip(
            pieces, segments.episode.tolist(), segments.episode_over, strict=True
        ):
            running = self._carry.take(episode, 0.0)
            for reward in piece.tolist():
                running = self._gamma * running + reward
                sums.append(running)
            if not over:
                self._carry.keep(episode, running)
        self._moments += len(sums), np.sum(sums), np.dot(sums, sums)
        _, mean, square = self._moments / self._moments[0]
        return np.asarray(np.clip(rewards / math.sqrt(max(square - mean**2, 0) + 1e-8), -10, 10))

    def state_dict(self) -> dict[str, Tensor]:
        return {"moments": torch.from_numpy(self._moments)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._moments[:] = state["moments"].numpy()
