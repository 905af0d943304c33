"""The intrinsic curiosity module (Pathak et al., 2017), with ML-Agents' numerics."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.algorithms.common.signals.signal import (
    Encoder,
    LearnedSignal,
    Metrics,
    flattened,
    xavier_linear,
)
from envbridge_trainer.algorithms.common.transitions import Transitions
from envbridge_trainer.networks import Actions
from envbridge_trainer.networks.layers import SwishLayers
from envbridge_trainer.settings import CuriositySettings

_WIDTH = 256
_FORWARD_WEIGHT, _INVERSE_WEIGHT = 2.0, 8.0


class Dynamics(nn.Module):
    """Features φ, a forward model that predicts the next ones, and an inverse one for the action.

    The inverse model keeps in φ only what the agent can affect.
    """

    trained: Tensor

    def __init__(self, spec: BehaviorSpec, settings: CuriositySettings) -> None:
        super().__init__()
        self._continuous, self._branches = spec.action_spec
        self.encoder = Encoder(spec.observation_specs, settings.network_settings)
        features, actions = self.encoder.output_size, self._continuous + sum(self._branches)
        self.forward_model = _two_layers(features + actions, features)
        self.inverse_model = _two_layers(2 * features, actions)
        self.register_buffer("trained", torch.tensor(0.0))

    def forward_error(self, before: Tensor, actions: Actions, after: Tensor) -> Tensor:
        """½‖φ(next) - f(φ, action)‖². [N]."""
        inputs = torch.cat([before, flattened(actions, self._branches)], 1)
        predicted: Tensor = self.forward_model(inputs)
        return 0.5 * (predicted - after).square().sum(1)

    def inverse_error(self, before: Tensor, actions: Actions, after: Tensor) -> Tensor:
        """Squared error summed over dimensions, plus cross-entropy summed over branches. [N]."""
        predicted: Tensor = self.inverse_model(torch.cat([before, after], 1))
        continuous, *logits = torch.split(predicted, [self._continuous, *self._branches], 1)
        error = (continuous - actions.continuous).square().sum(1)
        for branch, each in enumerate(logits):
            error = error + F.cross_entropy(each, actions.discrete[:, branch], reduction="none")
        return error


class Curiosity(LearnedSignal):
    """Rewards transitions whose outcome is still hard to predict."""

    outlives_episodes = True

    def __init__(self, spec: BehaviorSpec, settings: CuriositySettings, device: torch.device):
        self._dynamics = Dynamics(spec, settings)
        super().__init__(settings, self._dynamics, device)

    def rewards(self, transitions: Transitions) -> Tensor:
        """At most 1 after `strength`, and 0 until the models have been trained once."""
        most = 1 / abs(self.settings.strength) if self.settings.strength else math.inf
        error = self._dynamics.forward_error(*self._encoded(transitions))
        return error.clamp(max=most) * self._dynamics.trained

    def train(self, transitions: Transitions) -> Metrics:
        self._dynamics.encoder.normalizer.update(transitions.obs)
        encoded = self._encoded(transitions)
        forward = self._dynamics.forward_error(*encoded).mean()
        inverse = self._dynamics.inverse_error(*encoded).mean()
        self._minimize(_FORWARD_WEIGHT * forward + _INVERSE_WEIGHT * inverse)
        self._dynamics.trained.fill_(1.0)
        return {"Losses/Curiosity Forward Loss": forward, "Losses/Curiosity Inverse Loss": inverse}

    def _encoded(self, transitions: Transitions) -> tuple[Tensor, Actions, Tensor]:
        encode = self._dynamics.encoder.forward
        return encode(transitions.obs), transitions.actions, encode(transitions.next_obs)


def _two_layers(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(SwishLayers(inputs, _WIDTH, 1), xavier_linear(_WIDTH, outputs))
