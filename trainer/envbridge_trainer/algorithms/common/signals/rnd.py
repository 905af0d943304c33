"""Random network distillation (Burda et al., 2018), with ML-Agents' numerics."""

import torch
from torch import Tensor, nn

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.algorithms.common.signals.signal import Encoder, LearnedSignal, Metrics
from envbridge_trainer.algorithms.common.transitions import Transitions
from envbridge_trainer.settings import RNDSettings


class RND(LearnedSignal):
    """Rewards rare observations: those on which a predictor still differs from a fixed target."""

    outlives_episodes = True

    def __init__(self, spec: BehaviorSpec, settings: RNDSettings, device: torch.device) -> None:
        self._student = Encoder(spec.observation_specs, settings.network_settings)
        self._target = Encoder(spec.observation_specs, settings.network_settings).body
        self._target.requires_grad_(False)
        networks = nn.ModuleDict({"student": self._student, "target": self._target})
        super().__init__(settings, networks, device)

    def rewards(self, transitions: Transitions) -> Tensor:
        """‖predictor(s) - target(s)‖², which is also the loss."""
        obs = self._student.normalizer.forward(transitions.obs)
        predicted, target = self._student.body.forward(obs)[0], self._target.forward(obs)[0]
        return (predicted - target).square().sum(1)

    def train(self, transitions: Transitions) -> Metrics:
        self._student.normalizer.update(transitions.obs)
        loss = self.rewards(transitions).mean()
        self._minimize(loss)
        return {"Losses/RND Loss": loss}
