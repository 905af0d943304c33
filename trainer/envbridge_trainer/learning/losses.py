"""Losses as functions of tensors."""

import torch
from torch import Tensor


def clipped_policy_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """-min(rA, clamp(r, 1 ± clip)A), for log_ratio [N, D] and advantage [N]. Returns [N, D].

    As in ML-Agents, each continuous dimension and each branch has a ratio of its own.
    """
    # Once a deviation has shrunk to almost nothing, an unbounded ratio overflows.
    ratio, cost = log_ratio.clamp(max=20).exp(), -advantage.unsqueeze(1)
    return torch.maximum(ratio * cost, ratio.clamp(1 - clip, 1 + clip) * cost)


def value_loss(values: Tensor, returns: Tensor) -> Tensor:
    """(V - G)², both [N, signals]. ML-Agents writes a clip here that has no effect."""
    return torch.nn.functional.mse_loss(values, returns, reduction="none")


def clipped_value_loss(values: Tensor, old: Tensor, returns: Tensor, clip: float) -> Tensor:
    """max((V - G)², (V_old + clamp(V - V_old, ± clip) - G)²), all [N, signals]."""
    trusted = old + (values - old).clamp(-clip, clip)
    return torch.maximum(value_loss(values, returns), value_loss(trusted, returns))


def masked_mean(values: Tensor, valid: Tensor | None) -> Tensor:
    """The mean of [N, ...] over the rows that are not padding."""
    return (values if valid is None else values[valid]).mean()
