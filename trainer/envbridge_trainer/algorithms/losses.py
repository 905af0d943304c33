"""Losses as functions of tensors, and the schedules of their hyperparameters."""

from typing import NamedTuple

import torch
from torch import Tensor

from envbridge_trainer.settings import OnPolicySettings


def clipped_policy_loss(log_ratio: Tensor, advantage: Tensor, clip: float | Tensor) -> Tensor:
    """-min(rA, clamp(r, 1 ± clip)A), for log_ratio [N, D] and advantage [N]. Returns [N, D].

    As in ML-Agents, each continuous dimension and each branch has a ratio of its own.
    """
    # The minimum only bounds r from above where A is positive, and from below where it is not.
    # Found without gradients, that spares the backward pass a dozen small operations.
    cost, unbounded = -advantage.unsqueeze(1), log_ratio.detach()
    clip = torch.as_tensor(clip, device=cost.device)
    above = unbounded.minimum((1 + clip).log())
    # Once a deviation has shrunk to almost nothing, an unbounded ratio overflows.
    below = unbounded.maximum((1 - clip).clamp(min=0).log()).clamp(max=20)
    bounded = torch.where(cost < 0, above, below)
    return torch.where(bounded == unbounded, log_ratio, bounded).exp() * cost


def value_loss(values: Tensor, returns: Tensor) -> Tensor:
    """(V - G)², both [N, signals]. ML-Agents writes a clip here that has no effect."""
    return (values - returns).square()


def clipped_value_loss(
    values: Tensor, old: Tensor, returns: Tensor, clip: float | Tensor
) -> Tensor:
    """max((V - G)², (V_old + clamp(V - V_old, ± clip) - G)²), all [N, signals]."""
    clip = torch.as_tensor(clip, device=values.device)
    trusted = values.minimum(old + clip).maximum(old - clip)
    return torch.maximum(value_loss(values, returns), value_loss(trusted, returns))


def masked_mean(values: Tensor, valid: Tensor | None) -> Tensor:
    """The mean of [N, ...] over the rows that are not padding."""
    return (values if valid is None else values[valid]).mean()


def scheduled(schedule: str, initial: float, floor: float, progress: float) -> float:
    """`linear` goes from `initial` to `floor` as `progress` goes from 0 to 1."""
    if schedule == "constant":
        return initial
    return floor + (initial - floor) * (1 - min(progress, 1.0))


class OnPolicyRates(NamedTuple):
    learning_rate: float
    epsilon: float
    beta: float

    @staticmethod
    def at(progress: float, settings: OnPolicySettings) -> "OnPolicyRates":
        """The floors are ML-Agents'."""
        return OnPolicyRates(
            scheduled(settings.learning_rate_schedule, settings.learning_rate, 1e-10, progress),
            scheduled(settings.epsilon_schedule, settings.epsilon, 0.1, progress),
            scheduled(settings.beta_schedule, settings.beta, 1e-5, progress),
        )

    def metrics(self) -> dict[str, float]:
        return {
            "Policy/Learning Rate": self.learning_rate,
            "Policy/Epsilon": self.epsilon,
            "Policy/Beta": self.beta,
        }
