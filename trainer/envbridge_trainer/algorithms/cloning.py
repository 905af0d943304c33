"""Behavioral cloning: how far a policy is from demonstrations, and training it towards them."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from envbridge_trainer.algorithms.algorithm import Stateful
from envbridge_trainer.algorithms.batch import Batch
from envbridge_trainer.algorithms.demonstrations import DemonstrationLoader
from envbridge_trainer.algorithms.descent import Adam
from envbridge_trainer.algorithms.losses import masked_mean, scheduled
from envbridge_trainer.algorithms.rollout import Rollout, minibatch_count, sequence_length
from envbridge_trainer.data import Segments
from envbridge_trainer.networks import ActionDistribution, Policy
from envbridge_trainer.settings import BehaviorSettings

Prediction = tuple[ActionDistribution, Batch]  # what the policy would do, and what was demonstrated

_EPOCHS = 3
# The work of one of its rows, which trains no critic, where a row of the algorithm's is 1.
_ROW_COST = 0.5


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
        memories = self._replay() if policy.body.memory_size else None
        for batch in batches:
            memory = None if memories is None else memories[batch.sequences]
            encoding, _ = policy.body.forward(batch.obs, memory, batch.length)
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


class BehavioralCloning:
    """Trains the policy with its own optimizer. Without `behavioral_cloning` it does nothing."""

    def __init__(
        self,
        policy: Policy,
        settings: BehaviorSettings,
        device: torch.device,
        demos: DemonstrationLoader | None = None,
    ) -> None:
        self.progress: dict[str, Stateful] = {}
        self._losses: list[float] = []
        self._learning_rate, self._fading_steps = 0.0, 0
        if (own := settings.behavioral_cloning) is None:
            return
        self._policy, self._device = policy, device
        self._segments = (demos or DemonstrationLoader(policy.spec)).load(own.demo_path)
        self._learning_rate = settings.hyperparameters.learning_rate * own.strength
        self._fading_steps, self._epochs = own.steps, own.num_epoch or _EPOCHS
        self._batch_size = size = own.batch_size or settings.hyperparameters.batch_size
        self._per_epoch = minibatch_count(self._segments.lengths, sequence_length(policy), size)
        if own.samples_per_update:
            self._per_epoch = min(self._per_epoch, max(1, own.samples_per_update // size))
        self._optimizer = self.progress["cloning_optimizer"] = Adam(policy.parameters())

    def work(self, step: int) -> float:
        """The sum of what `train` will yield."""
        if not self._rate(step):
            return 0.0
        return self._epochs * self._per_epoch * self._batch_size * _ROW_COST

    def train(self, step: int) -> Iterator[float]:
        """All its epochs. It yields its work after each minibatch."""
        if not (learning_rate := self._rate(step)):
            return
        examples = Examples(self._segments, self._policy, self._device, self._batch_size)
        for _ in range(self._epochs):
            for prediction in islice(examples.shuffled(), self._per_epoch):
                loss = cloning_loss(prediction, sampled=True)
                self._optimizer.minimize(loss, learning_rate)
                self._losses.append(loss.item())
                yield self._batch_size * _ROW_COST

    def take_metrics(self) -> dict[str, float]:
        """The mean loss since the last call, by TensorBoard tag."""
        losses, self._losses = self._losses, []
        return {"Losses/Pretraining Loss": sum(losses) / len(losses)} if losses else {}

    def _rate(self, step: int) -> float:
        if not self._learning_rate:
            return 0.0
        steps = self._fading_steps
        return scheduled("linear", self._learning_rate, 0.0, step / steps if steps else 0.0)
