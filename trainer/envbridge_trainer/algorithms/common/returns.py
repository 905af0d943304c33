"""Advantages and returns over segments that lie end to end."""

import numpy as np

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


def standardized(values: Array) -> Array:
    """(x - mean) / (std + 1e-10), with the moments taken in float64."""
    wide = values.astype(np.float64)
    return np.asarray((wide - wide.mean()) / (wide.std() + 1e-10), np.float32)
