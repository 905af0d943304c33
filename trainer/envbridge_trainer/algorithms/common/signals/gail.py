"""Adversarial imitation (Ho and Ermon, 2016), optionally with a variational bottleneck (Peng et
al., 2018). The numerics are ML-Agents', except that actions are compared in the game's units."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from envbridge_protos.specs import BehaviorSpec, DimensionProperty, ObservationSpec, ObservationType
from envbridge_trainer.algorithms.common.signals.signal import (
    Encoder,
    LearnedSignal,
    Metrics,
    flattened,
    xavier_linear,
)
from envbridge_trainer.algorithms.common.transitions import Transitions
from envbridge_trainer.networks import Actions
from envbridge_trainer.networks.layers import normal_linear
from envbridge_trainer.networks.vision import widened
from envbridge_trainer.settings import GAILSettings

_PENALTY_WEIGHT = 10.0
_BOTTLENECK_SIZE = 128
_INFORMATION_LIMIT = 0.5
_BETA_RATE = 0.0005
_EPSILON = 1e-7


class Bottleneck(nn.Module):
    """A noisy encoding with limited information, so that the discriminator cannot overfit."""

    beta: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.mean = normal_linear(inputs, _BOTTLENECK_SIZE, gain=0.1)
        self.sigma = nn.Parameter(torch.ones(_BOTTLENECK_SIZE))
        self.register_buffer("beta", torch.tensor(0.0))

    def divergence(self, expert_mean: Tensor, policy_mean: Tensor) -> Tensor:
        """The sum of both codes' mean KL divergence from N(0, 1)."""
        variance = self.sigma.square()
        spread = (variance - 1 - (variance + _EPSILON).log()).sum()
        return spread + 0.5 * (expert_mean.square() + policy_mean.square()).sum(1).mean()

    def constraint(self, divergence: Tensor) -> Tensor:
        """β(KL - limit), where β rises while the limit is passed and falls while it is not."""
        excess = divergence - _INFORMATION_LIMIT
        self.beta.add_(_BETA_RATE * excess.detach()).clamp_(min=0)
        return self.beta * excess


class Discriminator(nn.Module):
    """The logit of D, the probability that the expert made a transition."""

    def __init__(self, sensors: Sequence[ObservationSpec], settings: GAILSettings) -> None:
        super().__init__()
        self.encoder = Encoder(sensors, settings.network_settings)
        size = self.encoder.output_size
        self.bottleneck = Bottleneck(size) if settings.use_vail else None
        self.head = xavier_linear(_BOTTLENECK_SIZE if settings.use_vail else size, 1, gain=0.2)

    def encode(self, inputs: Sequence[Tensor]) -> Tensor:
        hidden = self.encoder.forward(inputs)
        return hidden if self.bottleneck is None else self.bottleneck.mean.forward(hidden)

    def judge(self, code: Tensor, noisy: bool = True) -> Tensor:
        if noisy and self.bottleneck is not None:
            code = code + self.bottleneck.sigma * torch.randn_like(code)
        return self.head.forward(code).squeeze(1)


class GAIL(LearnedSignal):
    """Rewards transitions that a discriminator takes for the expert's."""

    outlives_episodes = False

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: GAILSettings,
        expert: Transitions,
        to_game: Callable[[Tensor], Tensor],
        device: torch.device,
    ) -> None:
        """The expert's actions are in the game's units; `to_game` puts the policy's in them."""
        self._to_game, self._use_actions = to_game, settings.use_actions
        continuous, self._branches = spec.action_spec
        sensors = list(spec.observation_specs)
        # As in ML-Agents, the gradient penalty covers only one of the sensors.
        self._penalized = next((i for i, each in enumerate(sensors) if 0 not in each.shape), None)
        if settings.use_actions:
            size = continuous + sum(self._branches) + 1
            plain = (DimensionProperty.NONE,), ObservationType.DEFAULT
            sensors.append(ObservationSpec((size,), *plain, "actions"))
        self._discriminator = Discriminator(sensors, settings)
        super().__init__(settings, self._discriminator, device)

        self._expert = self._inputs(expert, expert.actions)
        # Actions are already scaled, so their normalizer is given a batch with no rows.
        no_actions = [column[:0] for column in self._expert[len(expert.obs) :]]
        self._discriminator.encoder.normalizer.update([*expert.obs, *no_actions])

    def rewards(self, transitions: Transitions) -> Tensor:
        """-ln(1 - D), which is never negative and so also rewards staying alive."""
        code = self._discriminator.encode(self._policy_inputs(transitions))
        estimate = self._discriminator.judge(code, noisy=False).sigmoid()
        return -(1 - estimate * (1 - _EPSILON)).log()

    def train(self, transitions: Transitions) -> Metrics:
        discriminator, policy = self._discriminator, self._policy_inputs(transitions)
        rows = torch.randint(len(self._expert[0]), (len(transitions),)).to(policy[0].device)
        expert = [column[rows] for column in self._expert]
        expert_code, policy_code = discriminator.encode(expert), discriminator.encode(policy)
        expert_logit, policy_logit = map(discriminator.judge, (expert_code, policy_code))
        confusion = (F.softplus(-expert_logit) + F.softplus(policy_logit)).mean()
        penalty = _PENALTY_WEIGHT * self._gradient_penalty(expert, policy)
        loss = confusion + penalty
        metrics = {
            "Losses/GAIL Loss": confusion,
            "Policy/GAIL Grad Mag Loss": penalty,
            "Policy/GAIL Expert Estimate": expert_logit.sigmoid().mean(),
            "Policy/GAIL Policy Estimate": policy_logit.sigmoid().mean(),
        }
        if (bottleneck := discriminator.bottleneck) is not None:
            divergence = bottleneck.divergence(expert_code, policy_code)
            loss = loss + bottleneck.constraint(divergence)
            metrics |= {"Losses/GAIL KL Loss": divergence, "Policy/GAIL Beta": bottleneck.beta}
        self._minimize(loss)
        return metrics

    def _gradient_penalty(self, expert: list[Tensor], policy: list[Tensor]) -> Tensor:
        """(‖∇D‖ - 1)², at points between the expert's and the policy's (Gulrajani et al., 2017)."""
        pairs = zip(map(widened, expert), map(widened, policy), strict=True)
        mixed = [torch.lerp(first, second, torch.rand_like(first)) for first, second in pairs]
        if self._penalized is None:
            return mixed[0].new_zeros(())
        sensor = mixed[self._penalized].requires_grad_()
        estimate = self._discriminator.judge(self._discriminator.encode(mixed)).sigmoid()
        (slope,) = torch.autograd.grad(estimate.sum(), sensor, create_graph=True)
        return ((slope.flatten(1).square().sum(1) + _EPSILON).sqrt() - 1).square().mean()

    def _policy_inputs(self, transitions: Transitions) -> list[Tensor]:
        continuous, discrete = transitions.actions
        return self._inputs(transitions, Actions(self._to_game(continuous), discrete))

    def _inputs(self, transitions: Transitions, actions: Actions) -> list[Tensor]:
        if not self._use_actions:
            return list(transitions.obs)
        ended = transitions.terminated[:, None].float()
        return [*transitions.obs, torch.cat([flattened(actions, self._branches), ended], 1)]
