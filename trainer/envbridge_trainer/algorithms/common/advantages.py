"""Advantages and returns over segments that lie end to end."""

import numpy as np
from torch import Tensor

from envbridge_trainer.algorithms.common.algorithm import Stateful
from envbridge_trainer.algorithms.common.reward_scaling import RewardScaler
from envbridge_trainer.algorithms.common.rollout import Rollout
from envbridge_trainer.algorithms.common.signals.reward_signals import RewardSignals
from envbridge_trainer.data.segments import Array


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
