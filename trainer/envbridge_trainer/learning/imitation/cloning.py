"""Behavioral cloning between an algorithm's updates."""

import copy
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from envbridge_trainer.interface.segments import Segments
from envbridge_trainer.learning.adam import Adam
from envbridge_trainer.learning.imitation.examples import Examples, cloning_loss
from envbridge_trainer.learning.schedules import scheduled
from envbridge_trainer.networks import Policy
from envbridge_trainer.settings import BehavioralCloningSettings, Hyperparameters

_EPOCHS = 3


class Cloning:
    """Works on a twin of the policy, because two of our Adams cannot own the same parameters."""

    def __init__(
        self,
        policy: Policy,
        demonstrations: Segments,
        settings: BehavioralCloningSettings,
        trainer: Hyperparameters,
        device: torch.device,
    ) -> None:
        self._policy, self._twin = policy, copy.deepcopy(policy)
        self._demonstrations, self._settings, self._device = demonstrations, settings, device
        self._learning_rate = trainer.learning_rate * settings.strength
        self._batch_size = settings.batch_size or trainer.batch_size
        self.optimizer = Adam(self._twin.parameters())

    def train(self, step: int) -> Iterator[Tensor]:
        """One round, which yields each minibatch's loss. The policy changes at its end."""
        settings = self._settings
        progress = step / settings.steps if settings.steps else 0.0
        learning_rate = scheduled("linear", self._learning_rate, 0.0, progress)
        if not learning_rate:
            return
        samples = settings.samples_per_update
        most_batches = max(1, samples // self._batch_size) if samples else None

        self._twin.load_state_dict(self._policy.state_dict())
        examples = Examples(self._demonstrations, self._twin, self._device)
        for _ in range(settings.num_epoch or _EPOCHS):
            for attempt in islice(examples.shuffled(self._batch_size), most_batches):
                loss = cloning_loss(attempt, sampled=True)
                self.optimizer.minimize(loss, learning_rate)
                yield loss
        self._policy.load_state_dict(self._twin.state_dict())
