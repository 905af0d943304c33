"""Advantages and returns, and scales that make them independent of the game's units."""

import math
from collections import deque
from collections.abc import Mapping
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from envbridge_trainer.algorithms.algorithm import Stateful
from envbridge_trainer.algorithms.rollout import Rollout
from envbridge_trainer.algorithms.signals import RewardSignals
from envbridge_trainer.data import Array, Carry, Segments

# For `ReturnScale`.
_BLOCK_STEPS, _BLOCKS = 1000, 50
_USUAL_QUANTILE = 0.9  # of the blocks' peaks
_FAR = 4.0  # as a factor


def discounted_sums(terms: Array, discounts: Array) -> Array:
    """y[t] = terms[t] + discounts[t] * y[t + 1], all [N]. A discount of 0 ends a segment."""
    total, sums = 0.0, []
    for term, discount in zip(terms[::-1].tolist(), discounts[::-1].tolist(), strict=True):
        total = term + discount * total
        sums.append(total)
    return np.array(sums[::-1], np.float32)


def generalized_advantages(
    rewards: Array, values: Array, bootstrap: Array, lengths: Array, gamma: float, lambd: float
) -> Array:
    """A[t] = r[t] + gamma V[t + 1] - V[t] + gamma lambd A[t + 1], within each segment.

    `rewards` and `values` are [N]. `bootstrap` [S] is the value after each segment's last step:
    0 where the episode terminated, and an estimate where it was only cut short.
    """
    lasts = np.cumsum(lengths) - 1
    next_values = np.roll(values, -1)
    next_values[lasts] = bootstrap
    discounts = np.full(len(rewards), gamma * lambd)
    discounts[lasts] = 0
    return discounted_sums(rewards + gamma * next_values - values, discounts)


class AdvantageEstimator:
    """GAE for each reward signal, with the signal's own discount."""

    def __init__(self, signals: RewardSignals, lambd: float, scale_rewards: bool = False) -> None:
        self._signals, self._lambd = signals.by_name, lambd
        self._scalers = {
            name: RewardScaler(signal.settings.gamma)
            for name, signal in self._signals.items()
            if scale_rewards
        }
        self.progress: dict[str, Stateful] = {f"{n}_scale": s for n, s in self._scalers.items()}

    def estimate(
        self,
        rollout: Rollout,
        rewards: Tensor,
        values: Tensor,
        last_values: Tensor,
        terminated: Array | None = None,
    ) -> Tensor:
        """[N, signals], like `rewards` and `values`. `last_values` has a row for each segment.

        A segment that is `terminated` does not bootstrap. By default the segments' own flags say.
        """
        segments = rollout.segments
        continues = ~(segments.terminated if terminated is None else terminated)
        columns = zip(*(x.cpu().numpy().T for x in (rewards, values, last_values)), strict=True)
        advantages = []
        for (name, signal), (reward, value, last) in zip(
            self._signals.items(), columns, strict=True
        ):
            strength, gamma = signal.settings.strength, signal.settings.gamma
            if name in self._scalers and strength:
                reward = self._scalers[name].scale(reward / strength, segments) * strength
            bootstrap = last * (continues | signal.outlives_episodes)
            advantages.append(
                generalized_advantages(
                    reward, value, bootstrap, segments.lengths, gamma, self._lambd
                )
            )
        return rollout.tensor(np.stack(advantages, 1))


def standardized(values: Tensor) -> Tensor:
    """(x - mean) / (std + 1e-10), with the moments taken in float64 and so on the CPU."""
    wide = values.cpu().double()
    return ((wide - wide.mean()) / (wide.std(correction=0) + 1e-10)).float().to(values.device)


class _RunningReturns:
    """The statistics of G[t] = gamma G[t - 1] + r[t], which starts again with each episode."""

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma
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
                running = self.gamma * running + reward
                sums.append(running)
            if not over:
                self._carry.keep(episode, running)
        self._moments += len(sums), np.sum(sums), np.dot(sums, sums)
        return sums


class RewardScaler(_RunningReturns):
    """For PPO: divides rewards by the deviation of the running return."""

    @property
    def value(self) -> float:
        return math.sqrt(self._variance + 1e-8)

    def scale(self, rewards: Array, segments: Segments) -> Array:
        self._add(rewards, segments)
        return np.asarray(np.clip(rewards / self.value, -10, 10))


class ReturnScale(_RunningReturns):
    """For a critic with bins from -5 to 5: a divisor that keeps usual returns within ±4.

    It follows the peak of the running return in blocks of steps. A peak far above those of nine in
    ten recent blocks is an outlier. Blocks whose rewards are all alike are not counted in that, so
    a game's only reward sets the scale however rare it is.
    """

    def __init__(self, gamma: float) -> None:
        super().__init__(gamma)
        self._peak = np.zeros(1)
        self._peaks: deque[float] = deque(maxlen=_BLOCKS)
        self._block_steps, self._block_peak, self._block_varies = 0, 0.0, False
        self._last_reward: float | None = None

    @property
    def steps(self) -> int:
        """How many it has seen, over all resumes."""
        return int(self._moments[0])

    @property
    def value(self) -> float:
        """The running return's deviation, kept between a quarter and a half of its peak."""
        peak = float(self._peak[0])
        return min(max(math.sqrt(self._variance), peak / 4), peak / 2) or 1.0

    def update(self, segments: Segments) -> None:
        rewards, peak = segments.reward.astype(float) + segments.group_reward, float(self._peak[0])
        # Summed, a huge reward would raise the peaks of many blocks.
        huge = np.abs(rewards) > (_FAR * peak or math.inf)
        sums = self._add(np.where(huge, 0, rewards), segments)
        earlier = rewards[0] if self._last_reward is None else self._last_reward
        differs = huge | segments.terminated.any() | ~np.isclose(rewards, earlier, 1e-3, 0)
        self._last_reward = rewards[-1]
        self._block_varies |= bool(differs.any())
        self._block_peak = max(self._block_peak, *np.abs([sums, rewards]).max(1).tolist())
        self._block_steps += len(rewards)

        if self._block_varies:
            peaks = sorted([*self._peaks, self._block_peak])
            usual = peaks[int(_USUAL_QUANTILE * (len(peaks) - 1))]
            highest = max(each for each in peaks if each <= _FAR * usual)
            # The critics must relearn after each change, so it falls only if it is far too high.
            self._peak[0] = highest if highest * _FAR < peak else max(peak, highest)
        else:
            self._peak[0] = max(peak, self._block_peak)
        if self._block_steps >= _BLOCK_STEPS:
            if self._block_varies and self._block_peak:
                self._peaks.append(self._block_peak)
            self._block_steps, self._block_peak, self._block_varies = 0, 0.0, False

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() | {"peak": torch.from_numpy(self._peak)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        super().load_state_dict(state)
        if peak := float(self._peak[0]):
            self._peaks.extend([peak] * min(_BLOCKS, 1 + self.steps // _BLOCK_STEPS))
