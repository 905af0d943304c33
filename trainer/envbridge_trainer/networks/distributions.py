"""The distribution over hybrid actions.

Written without `torch.distributions`: on small batches the fixed cost of each torch call dominates,
so these make as few as they can.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)
_BELOW_ONE = 1 - 2**-24  # the largest float32 under 1


class Actions(NamedTuple):
    continuous: Tensor  # [N, c] float32, before `ActionModel.to_game`
    discrete: Tensor  # [N, b] int64

    def flattened(self, branches: Sequence[int]) -> Tensor:
        """[N, continuous + choices]: each branch's choice is one-hot."""
        one_hots = (
            (self.discrete[:, i, None] == torch.arange(size, device=self.discrete.device)).float()
            for i, size in enumerate(branches)
        )
        return torch.cat([self.continuous, *one_hots], 1)


class ActionLogProbs(NamedTuple):
    continuous: Tensor  # [N, c], one for each dimension
    discrete: Tensor  # [N, b], one for each branch

    def columns(self) -> Tensor:
        """[N, c + b]. Their sum is the log-probability of the whole action."""
        parts = [part for part in self if part.shape[1]]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


class Gaussian:
    """Independent normals, optionally through tanh. `log_sigma` is [c] or [N, c]."""

    def __init__(self, mean: Tensor, log_sigma: Tensor, squash: bool) -> None:
        self.mean, self.log_sigma, self.squash = mean, log_sigma, squash
        self._last_draw: tuple[Tensor, Tensor] | None = None

    def sample(self) -> Tensor:
        raw = torch.addcmul(self.mean, torch.randn_like(self.mean), self.log_sigma.exp())
        if not self.squash:
            return raw
        self._last_draw = raw.tanh(), raw
        return self._last_draw[0]

    def mode(self) -> Tensor:
        return self.mean.tanh() if self.squash else self.mean

    def log_prob(self, actions: Tensor) -> Tensor:
        """-z²/2 - ln sigma - ln(2π)/2, and if squashed, -ln(1 - tanh²)."""
        raw = self._unsquash(actions) if self.squash else actions
        z = (raw - self.mean) / self.log_sigma.exp()
        log_prob = torch.addcmul(-_HALF_LOG_TAU - self.log_sigma, z, z, value=-0.5)
        if self.squash:
            return log_prob - 2 * (math.log(2) - raw - F.softplus(-2 * raw))
        return log_prob

    def entropy(self) -> Tensor:
        """The mean over dimensions of ln(2πe sigma²)/2, before any squash. [N]."""
        return (self.log_sigma.mean(-1) + (0.5 + _HALF_LOG_TAU)).expand(self.mean.shape[0])

    def _unsquash(self, actions: Tensor) -> Tensor:
        # tanh rounds to ±1 far out, so the draw itself is the only exact inverse.
        if self._last_draw is not None and actions is self._last_draw[0]:
            return self._last_draw[1]
        return actions.clamp(-_BELOW_ONE, _BELOW_ONE).atanh()


class Branches:
    """One categorical for each branch. `logits` is [N, branches, largest size], masked, padded.

    `flat_logits` is the same without the padding, [N, sum of sizes], as exported models need them.
    """

    def __init__(self, logits: Tensor, sizes: Sequence[int], flat_logits: Tensor) -> None:
        self.logits, self.sizes, self.flat_logits = logits, sizes, flat_logits
        self.probs = logits.softmax(2)
        self._log_probs: Tensor | None = None

    @property
    def log_probs(self) -> Tensor:
        """ln(p + 1e-7), as in ML-Agents: finite even for a forbidden choice."""
        if self._log_probs is None:
            self._log_probs = (self.probs + 1e-7).log()
        return self._log_probs

    def sample(self) -> Tensor:
        # Gumbel-max without the outer logarithm. ln u is finite and negative, so a choice with
        # probability 0 scores 0 and never comes out lowest.
        log_uniform = torch.rand_like(self.probs).clamp_(1 - _BELOW_ONE, _BELOW_ONE).log_()
        return (self.probs / log_uniform).argmin(2)

    def mode(self) -> Tensor:
        return self.logits.argmax(2)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.log_probs.gather(2, actions.unsqueeze(2)).squeeze(2)

    def entropy(self) -> Tensor:
        """Summed over branches. [N]."""
        return -(self.probs * self.log_probs).sum((1, 2))

    def unpadded(self, padded: Tensor) -> list[Tensor]:
        return [padded[:, i, :size] for i, size in enumerate(self.sizes)]


class ActionDistribution:
    """A Gaussian, categorical branches, or both. The absent kind has width 0 in every result."""

    def __init__(
        self, gaussian: Gaussian | None, branches: Branches | None, encoding: Tensor
    ) -> None:
        self.gaussian, self.branches = gaussian, branches
        self.encoding = encoding  # what the heads have read, [N, size]

    def sample(self) -> Actions:
        """Gradients flow through the continuous part."""
        return Actions(
            self.gaussian.sample() if self.gaussian else self._nothing(),
            self.branches.sample() if self.branches else self._nothing(torch.int64),
        )

    def mode(self) -> Actions:
        return Actions(
            self.gaussian.mode() if self.gaussian else self._nothing(),
            self.branches.mode() if self.branches else self._nothing(torch.int64),
        )

    def log_prob(self, actions: Actions) -> ActionLogProbs:
        return ActionLogProbs(
            self.gaussian.log_prob(actions.continuous) if self.gaussian else self._nothing(),
            self.branches.log_prob(actions.discrete) if self.branches else self._nothing(),
        )

    def entropy(self) -> Tensor:
        """The mean over continuous dimensions plus the sum over branches. [N]."""
        if self.gaussian and self.branches:
            return self.gaussian.entropy() + self.branches.entropy()
        part = self.gaussian or self.branches
        return part.entropy() if part else self._nothing().sum(1)

    def branch_probs(self) -> list[Tensor]:
        """For each branch, [N, size]. Exactly 0 where forbidden."""
        return self.branches.unpadded(self.branches.probs) if self.branches else []

    def branch_log_probs(self) -> list[Tensor]:
        """For each branch, [N, size]. Finite everywhere."""
        return self.branches.unpadded(self.branches.log_probs) if self.branches else []

    def _nothing(self, dtype: torch.dtype | None = None) -> Tensor:
        return self.encoding.new_empty((self.encoding.shape[0], 0), dtype=dtype)
