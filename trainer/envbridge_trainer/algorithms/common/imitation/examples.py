"""Demonstrations as minibatches, and how far a policy is from them."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from envbridge_trainer.algorithms.common.losses import masked_mean
from envbridge_trainer.algorithms.common.rollout import Batch, Rollout
from envbridge_trainer.data.segments import Segments
from envbridge_trainer.networks import ActionDistribution, Policy

Prediction = tuple[ActionDistribution, Batch]  # what the policy would do, and what was demonstrated


class Examples:
    """Observations are normalized once, with the policy's normalizer as it is now."""

    def __init__(
        self, demonstrations: Segments, policy: Policy, device: torch.device, batch_size: int = 1
    ) -> None:
        self._policy = policy
        self._rollout = Rollout(demonstrations, policy, device, batch_size)

    def shuffled(self) -> Iterator[Prediction]:
        """One epoch. The policy runs on each minibatch only when that is asked for."""
        return self._predictions(map(self._rollout.batch, self._rollout.minibatches()))

    def in_order(self) -> Iterator[Prediction]:
        return self._predictions(self._rollout.in_order())

    def _predictions(self, batches: Iterator[Batch]) -> Iterator[Prediction]:
        policy = self._policy
        memories = self._replay() if policy.memory_size else None
        for batch in batches:
            memory = None if memories is None else memories[batch.sequences]
            encoding, _ = policy.body.forward(batch.obs, memory, self._rollout.length)
            yield policy.action_model.forward(encoding, batch.forbidden), batch

    def _replay(self) -> Tensor:
        """[sequences, M]: the memory that the policy would have on reaching each sequence."""
        rollout, length = self._rollout, self._rollout.length
        memories = torch.zeros(len(rollout.starts), self._policy.memory_size, device=rollout.device)
        continued = np.diff(rollout.segment_of, append=-1) == 0
        wave = np.flatnonzero(np.diff(rollout.segment_of, prepend=-1))  # each episode's first
        per_pass = max(1, rollout.rows_per_pass // length)
        while len(wave := wave[continued[wave]]):
            for part in np.split(wave, range(per_pass, len(wave), per_pass)):
                rows = rollout.tensor((rollout.starts[part, None] + np.arange(length)).ravel())
                obs, sequences = [column[rows] for column in rollout.obs], rollout.tensor(part)
                with torch.no_grad():
                    _, memory = self._policy.body.forward(obs, memories[sequences], length)
                assert memory is not None
                memories[sequences + 1] = memory
            wave = wave + 1
        return memories


def cloning_loss(prediction: Prediction, *, sampled: bool) -> Tensor:
    """Mean squared error in the game's units, plus the branches' mean cross-entropy.

    If `sampled`, the error is that of a draw and not of the mean, so it also narrows the policy.
    """
    distribution, batch = prediction
    losses = []
    if gaussian := distribution.gaussian:
        acted = gaussian.sample() if sampled else gaussian.mode()
        # `to_game` without its clip, whose gradient is zero outside the range.
        error = (acted if gaussian.squash else acted / 3) - batch.actions.continuous
        # The game clips actions, so overshooting a target at the limit is no error.
        beyond = (batch.actions.continuous.abs() >= 1) & (error * batch.actions.continuous > 0)
        losses.append(error.masked_fill(beyond, 0).square())
    if branches := distribution.branches:
        losses.append(-branches.logits.log_softmax(2).gather(2, batch.actions.discrete[..., None]))
    return torch.stack([masked_mean(loss, batch.valid) for loss in losses]).sum()
