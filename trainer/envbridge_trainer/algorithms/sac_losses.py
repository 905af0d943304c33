"""SAC's equations. S counts reward signals, b branches and K the choices of the largest.

An action has P parts: the continuous dimensions together, if there are any, then each branch.
"""

import math

import torch
from torch import Tensor

from envbridge_protos.specs import ActionSpec
from envbridge_trainer.networks import ActionDistribution
from envbridge_trainer.networks.layers import join


def target_entropies(actions: ActionSpec) -> Tensor:
    """[P]: minus the number of continuous dimensions, and 0.2 ln(size) for a branch."""
    continuous = [-float(actions.continuous_size)] if actions.continuous_size else []
    return torch.tensor(continuous + [0.2 * math.log(n) for n in actions.discrete_branches])


def part_shares(actions: ActionSpec) -> Tensor:
    """[P]: Q is a mean over branches, so the value counts their entropies the same way."""
    branches = [1 / actions.discrete_size for _ in actions.discrete_branches]
    return torch.tensor([1.0] * (actions.continuous_size > 0) + branches)


def part_log_probs(distribution: ActionDistribution, continuous: Tensor) -> Tensor:
    """[N, P]: ln π of the drawn continuous action, and each branch's expected ln π."""
    parts = []
    if gaussian := distribution.gaussian:
        parts.append(gaussian.log_prob(continuous).sum(1, keepdim=True))
    if branches := distribution.branches:
        parts.append((branches.probs * branches.log_probs).sum(2))
    return join(parts)


def chosen_q(q: Tensor, discrete: Tensor) -> Tensor:
    """[2, N, S, b, K] and choices [N, b] to [2, N, S]: the mean over branches."""
    if not discrete.shape[1]:
        return q.flatten(2)
    return q.gather(4, discrete[:, None, :, None].expand(*q.shape[:4], 1)).mean((3, 4))


def expected_q(q: Tensor, probs: Tensor | None) -> Tensor:
    """[2, N, S, b, K] and probabilities [N, b, K] to [2, N, S, b]."""
    return q.squeeze(4) if probs is None else (q * probs.unsqueeze(1)).sum(4)


def q_target(reward: Tensor, next_value: Tensor, terminated: Tensor, discounts: Tensor) -> Tensor:
    """r + gamma V(s'), [N, S]. `discounts` is [2, S]: while an episode goes on, and at its end.

    An interrupted episode is not `terminated`, and so keeps its future.
    """
    return torch.addcmul(reward, discounts[terminated.long()], next_value)


def value_target(expected: Tensor, log_probs: Tensor, coefficients: Tensor) -> Tensor:
    """min(Q1, Q2) - sum of alpha ln π, [N, S]. `coefficients` are alpha times `part_shares`.

    ML-Agents adds the continuous term when actions are hybrid, which penalises entropy.
    """
    return expected.mean(3).amin(0) - (log_probs @ coefficients).unsqueeze(1)


def policy_loss(expected: Tensor, log_probs: Tensor, alpha: Tensor) -> Tensor:
    """Sum of alpha ln π, less Q1 summed over branches and averaged over signals. [N]."""
    return log_probs @ alpha - expected[0].sum((1, 2)) / expected.shape[2]


def coefficient_loss(log_alpha: Tensor, log_probs: Tensor, targets: Tensor) -> Tensor:
    """-ln alpha (ln π + target), summed over parts: alpha grows while entropy is short. [N]."""
    return -(log_probs + targets) @ log_alpha
