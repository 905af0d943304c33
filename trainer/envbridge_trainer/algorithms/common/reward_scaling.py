"""Brings rewards to a scale that does not depend on the game's units."""

import math
from collections.abc import Mapping
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from envbridge_trainer.algorithms.common.carry import Carry
from envbridge_trainer.data.segments import Array, Segments


class _RunningReturns:
    """The statistics of G[t] = gamma G[t - 1] + r[t], which starts again with each episode."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._moments = np.zeros(3)  # count, sum, sum of squares
        self._carry: Carry[float] = Carry()

    def state_dict(self) -> dict[str, Tensor]:
        return {"moments": torch.from_numpy(self._moments)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])

    @property
    def _variance(self) -> float:
        _, mean, square = self._moments / max(1, self._moments[0])
        return float(max(square - mean**2, 0))

    def _add(self, rewards: Array, segments: Segments) -> list[float]:
        sums, remaining = [], iter(rewards.tolist())
        columns = segments.lengths, segments.episode, segments.episode_over
        for length, episode, over in zip(*(column.tolist() for column in columns), strict=True):
            running = self._carry.take(episode, 0.0)
            for reward in islice(remaining, length):
                running = self._gamma * running + reward
                sums.append(running)
            if not over:
                self._carry.keep(episode, running)
        self._moments += len(sums), np.sum(sums), np.dot(sums, sums)
        return sums


class RewardScaler(_RunningReturns):
    """For PPO: divides rewards by the deviation of the running return."""

    def scale(self, rewards: Array, segments: Segments) -> Array:
        self._add(rewards, segments)
        return np.asarray(np.clip(rewards / math.sqrt(self._variance + 1e-8), -10, 10))


class ReturnScale(_RunningReturns):
    """For a critic with bins from -5 to 5: a divisor that keeps every return seen within ±4."""

    def __init__(self, gamma: float) -> None:
        super().__init__(gamma)
        self._peak = np.zeros(1)

    @property
    def steps(self) -> int:
        """How many it has seen, over all resumes."""
        return int(self._moments[0])

    @property
    def value(self) -> float:
        """The larger of the running return's deviation and a quarter of its peak."""
        return max(math.sqrt(self._variance), float(self._peak[0]) / 4) or 1.0

    def update(self, segments: Segments) -> None:
        sums = self._add(segments.reward + segments.group_reward, segments)
        self._peak[0] = max(self._peak[0], max(sums), -min(sums))

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() | {"peak": torch.from_numpy(self._peak)}
