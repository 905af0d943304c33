"""Behavioral cloning between an algorithm's updates."""

from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from envbridge_trainer.algorithms.common.adam import Adam
from envbridge_trainer.algorithms.common.imitation.examples import Examples, cloning_loss
from envbridge_trainer.algorithms.common.rollout import minibatch_count, sequence_length
from envbridge_trainer.algorithms.common.schedules import scheduled
from envbridge_trainer.data.segments import Segments
from envbridge_trainer.networks import Policy
from envbridge_trainer.settings import BehavioralCloningSettings, Hyperparameters

_EPOCHS = 3


class Cloning:
    """Trains the algorithm's policy with an optimiser of its own."""

    def __init__(
        self,
        policy: Policy,
        demonstrations: Segments,
        settings: BehavioralCloningSettings,
        trainer: Hyperparameters,
        device: torch.device,
    ) -> None:
        self._policy = policy
        self._demonstrations, self._settings, self._device = demonstrations, settings, device
        self._learning_rate = trainer.learning_rate * settings.strength
        self._batch_size = settings.batch_size or trainer.batch_size
        self._epochs = settings.num_epoch or _EPOCHS
        self._per_epoch = minibatch_count(
            demonstrations.lengths, sequence_length(policy), self._batch_size
        )
        if samples := settings.samples_per_update:
            self._per_epoch = min(self._per_epoch, max(1, samples // self._batch_size))
        self.optimizer = Adam(policy.parameters())

    def minibatches(self, step: int) -> int:
        """How many a round has: 0 once cloning has faded out."""
        return self._epochs * self._per_epoch if self._rate(step) else 0

    def train(self, step: int) -> Iterator[Tensor]:
        """One round, which yields each minibatch's loss."""
        if not (learning_rate := self._rate(step)):
            return
        examples = Examples(self._demonstrations, self._policy, self._device)
        for _ in range(self._epochs):
            for attempt in islice(examples.shuffled(self._batch_size), self._per_epoch):
                loss = cloning_loss(attempt, sampled=True)
                self.optimizer.minimize(loss, learning_rate)
                yield loss

    def _rate(self, step: int) -> float:
        steps = self._settings.steps
        return scheduled("linear", self._learning_rate, 0.0, step / steps if steps else 0.0)
