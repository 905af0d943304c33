"""Weaker versions of a policy. Each is the same network with other weights, so any format holds it.

Random actions would make a player twitch. These players are as decided as the full one, and wrong
in a steady way: they have its earlier skill or, past that, misjudge what they see.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from envbridge_trainer.data import Array
from envbridge_trainer.networks import ActionDistribution, Policy
from envbridge_trainer.networks.distributions import Gaussian
from envbridge_trainer.networks.loading import policy_from
from envbridge_trainer.storage.checkpoint import Checkpoint

Weights = dict[str, Array]
Situations = tuple[Sequence[Array], Array | None, Array | None]  # observations, masks and memory

_SHARPEST = 1000.0  # as a factor on the logits
_NOISE_CORRECTIONS = 5


class SkillRange:
    """From the full policy, at weakness 0, to a network that knows nothing, at 1."""

    def __init__(self, full: Checkpoint, earlier: Sequence[Checkpoint], seed: int) -> None:
        """`earlier` are of the same run, from strong to weak."""
        self._full, self._seed = full, seed
        self._path = [full.part("policy")]
        self._path += [
            w for c in earlier if _shapes(w := c.part("policy")) == _shapes(self._path[0])
        ]

    def at(self, weakness: float, situations: Situations) -> Checkpoint:
        """In `situations`, which the full policy has met, it acts no more randomly than that."""
        if len(self._path) == 1:
            weights = _blurred(self._path[0], weakness, self._seed)
        elif weakness > 0.5:
            weights = _blurred(self._path[-1], 2 * weakness - 1, self._seed)
        else:
            share, index = math.modf(2 * weakness * (len(self._path) - 1))
            weights = _between(self._path[int(index)], self._path[math.ceil(index + share)], share)
        info = self._full.info
        policy = policy_from(info.blueprint, weights).requires_grad_(False)
        _sharpen(policy, policy_from(info.blueprint, self._path[0]), situations)
        tensors = {f"policy.{name}": each.numpy() for name, each in policy.state_dict().items()}
        return Checkpoint(info, tensors)


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: each.shape for name, each in weights.items()}


def _between(first: Weights, second: Weights, share: float) -> Weights:
    """Networks from nearby steps of one run are alike enough for their mean to play well."""
    return {
        name: np.asarray(each + share * (second[name] - each), each.dtype)
        for name, each in first.items()
    }


def _blurred(weights: Weights, amount: float, seed: int) -> Weights:
    """cos(a) W + sin(a) N, with a = amount * 90°, and N fixed noise of the same size as W.

    The size stays, so actions change no faster with the observations than they did.
    """
    rng, angle, blurred = np.random.default_rng(seed), amount * math.pi / 2, dict(weights)
    for name, each in sorted(weights.items()):
        if each.ndim > 1 and each.size and "log_sigma" not in name:
            noise = rng.standard_normal(each.shape) * np.sqrt(np.mean(each**2))
            blurred[name] = (math.cos(angle) * each + math.sin(angle) * noise).astype(each.dtype)
    return blurred


@torch.no_grad()
def _sharpen(policy: Policy, full: Policy, situations: Situations) -> None:
    """Lowers the policy's noise and its entropy to those of `full`, where they are higher."""

    def distribution(of: Policy) -> ActionDistribution:
        obs, *others = situations
        forbidden, memory = (None if x is None else torch.from_numpy(x) for x in others)
        return of.forward([torch.from_numpy(each) for each in obs], forbidden, memory)[0]

    own, wanted, model = distribution(policy), distribution(full), policy.action_model
    if model.gaussian and own.gaussian and wanted.gaussian:
        log_sigma = model.gaussian.log_sigma
        bias = log_sigma if isinstance(log_sigma, Tensor) else log_sigma.bias
        most = _noise(full, wanted.gaussian)
        for _ in range(_NOISE_CORRECTIONS):  # near its bounds, an action does not follow sigma
            gaussian = distribution(policy).gaussian or own.gaussian
            bias.sub_((_noise(policy, gaussian) / most).log().clamp(min=0))
    if model.branches and own.branches and wanted.branches:
        most, factor = wanted.branches.entropy().mean() + 1e-3, 1.0
        while factor < _SHARPEST and _entropy(own.branches.logits * factor) > most:
            factor *= 1.02
        for parameter in model.branches.parameters():
            parameter.mul_(factor)


def _noise(policy: Policy, gaussian: Gaussian) -> Tensor:
    """The mean width of each continuous action's draws, in the game's units."""
    sigma = gaussian.log_sigma.exp()
    ends = (gaussian.mean - sigma, gaussian.mean + sigma)
    low, high = (policy.action_model.to_game(x.tanh() if gaussian.squash else x) for x in ends)
    return (high - low).mean(0) + 1e-6


def _entropy(logits: Tensor) -> Tensor:
    probs = logits.softmax(2)
    return -torch.xlogy(probs, probs).sum((1, 2)).mean()
