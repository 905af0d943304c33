"""Rewards that a network gives: curiosity, RND and GAIL, with ML-Agents' numerics."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from envbridge_protos.specs import BehaviorSpec, DimensionProperty, ObservationSpec, ObservationType
from envbridge_trainer.algorithms.batch import Batch
from envbridge_trainer.algorithms.descent import Adam, SideWork
from envbridge_trainer.graphs.tape import taped
from envbridge_trainer.networks import Actions, Body, Normalizer
from envbridge_trainer.networks.layers import SwishLayers, normal_linear
from envbridge_trainer.networks.sensors import SensorEncoder
from envbridge_trainer.networks.vision import widened
from envbridge_trainer.settings import (
    CuriositySettings,
    GAILSettings,
    NetworkSettings,
    RNDSettings,
)
from envbridge_trainer.settings.reward_signals import LearnedSignalSettings

log = logging.getLogger(__name__)

Metrics = dict[str, float]  # by TensorBoard tag

_WIDTH = 256
_FORWARD_WEIGHT, _INVERSE_WEIGHT = 2.0, 8.0

_PENALTY_WEIGHT = 10.0
_BOTTLENECK_SIZE = 128
_INFORMATION_LIMIT = 0.5
_BETA_RATE = 0.0005
_EPSILON = 1e-7


class LearnedSignal(ABC):
    """A signal that trains `network`, at a constant rate, on what the policy does."""

    outlives_episodes: bool

    def __init__(
        self, settings: LearnedSignalSettings, network: nn.Module, device: torch.device
    ) -> None:
        self.settings = settings
        self._network = network.to(device)
        self._optimizer = Adam(each for each in network.parameters() if each.requires_grad)
        self._differentiate: SideWork[Any] = SideWork(self._gradient, device)

    @abstractmethod
    def rewards(self, batch: Batch) -> Tensor:
        """[N], before `strength`."""

    def use_tape(self, rows: int) -> None:
        """For when every batch that it trains on has so many rows."""
        self._differentiate.work = taped(self._gradient, [self._network], rows)

    def start_training(self, batch: Batch) -> Callable[[], Metrics]:
        """Takes the gradient on a spare core. Returns what finishes the step."""
        pending = self._differentiate.start(self._prepare(batch))

        def finish() -> Metrics:
            gradient, values = pending()
            self._optimizer.step(gradient, self.settings.learning_rate)
            return dict(zip(self._tags, values.tolist(), strict=True))

        return finish

    @abstractmethod
    def _prepare(self, batch: Batch) -> Any:
        """What `_loss` needs. Only this may change the network's state."""

    @abstractmethod
    def _loss(self, given: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """And scalars to report, by TensorBoard tag."""

    def _gradient(self, given: Any) -> Sequence[Tensor]:
        loss, reported = self._loss(given)
        self._tags = list(reported)
        return self._optimizer.gradient(loss), torch.stack(list(reported.values())).detach()

    def state_dict(self) -> dict[str, Tensor]:
        return {
            **{f"network.{key}": value for key, value in self._network.state_dict().items()},
            **{f"optimizer.{key}": value for key, value in self._optimizer.state_dict().items()},
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """A signal is quickly learned again, so one that no longer fits does not stop a resume."""
        if _shapes(state) != _shapes(self.state_dict()):
            log.warning("The network of %s has changed, so it starts fresh.", type(self).__name__)
            return
        self._network.load_state_dict(_under("network.", state))
        self._optimizer.load_state_dict(_under("optimizer.", state))


class Encoder(nn.Module):
    """A normalizer and a body with no memory, since signals see single transitions."""

    def __init__(self, sensors: Sequence[ObservationSpec], settings: NetworkSettings) -> None:
        super().__init__()
        self.normalizer = Normalizer(sensors, settings.normalize, settings.ignore_outliers)
        self.body = Body(sensors, settings.model_copy(update={"memory": None}))
        self.output_size = self.body.output_size

    def forward(self, obs: Sequence[Tensor]) -> Tensor:
        return self.body.forward(self.normalizer.forward(obs))[0]


def xavier_linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def _shapes(state: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {key: value.shape for key, value in state.items()}


def _under(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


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
        inputs = torch.cat([before, actions.flattened(self._branches)], 1)
        predicted: Tensor = self.forward_model(inputs)
        return 0.5 * (predicted - after).square().sum(1)

    def inverse_error(self, before: Tensor, actions: Actions, after: Tensor) -> Tensor:
        """Squared error summed over dimensions, plus cross-entropy summed over branches. [N]."""
        predicted: Tensor = self.inverse_model(torch.cat([before, after], 1))
        start = self._continuous
        errors = [(predicted[:, :start] - actions.continuous).square()] if start else []
        for branch, size in enumerate(self._branches):
            log_probs = predicted[:, start : (start := start + size)].log_softmax(1)
            errors.append(-log_probs.gather(1, actions.discrete[:, branch, None]))
        return torch.cat([predicted[:, :0], *errors], 1).sum(1)


class Curiosity(LearnedSignal):
    """Rewards transitions whose outcome is still hard to predict (Pathak et al., 2017)."""

    outlives_episodes = True

    def __init__(self, spec: BehaviorSpec, settings: CuriositySettings, device: torch.device):
        self._dynamics = Dynamics(spec, settings)
        super().__init__(settings, self._dynamics, device)

    def rewards(self, batch: Batch) -> Tensor:
        """At most 1 after `strength`, and 0 until the models have been trained once."""
        most = 1 / abs(self.settings.strength) if self.settings.strength else math.inf
        error = self._dynamics.forward_error(*self._encoded(batch))
        return error.clamp(max=most) * self._dynamics.trained

    def _prepare(self, batch: Batch) -> Batch:
        self._dynamics.encoder.normalizer.update(batch.obs)
        self._dynamics.trained.fill_(1.0)
        return Batch(batch.obs, batch.actions, next_obs=batch.next_obs)

    def _loss(self, given: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        encoded = self._encoded(given)
        forward = self._dynamics.forward_error(*encoded).mean()
        inverse = self._dynamics.inverse_error(*encoded).mean()
        losses = {
            "Losses/Curiosity Forward Loss": forward,
            "Losses/Curiosity Inverse Loss": inverse,
        }
        return _FORWARD_WEIGHT * forward + _INVERSE_WEIGHT * inverse, losses

    def _encoded(self, batch: Batch) -> tuple[Tensor, Actions, Tensor]:
        encode = self._dynamics.encoder.forward
        return encode(batch.obs), batch.actions, encode(batch.next_obs)


def _two_layers(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(SwishLayers(inputs, _WIDTH, 1), xavier_linear(_WIDTH, outputs))


class RND(LearnedSignal):
    """Random network distillation (Burda et al., 2018).

    It rewards rare observations: those on which a predictor still differs from a fixed target.
    """

    outlives_episodes = True

    def __init__(self, spec: BehaviorSpec, settings: RNDSettings, device: torch.device) -> None:
        self._student = Encoder(spec.observation_specs, settings.network_settings)
        self._target = Encoder(spec.observation_specs, settings.network_settings).body
        self._target.requires_grad_(False)
        networks = nn.ModuleDict({"student": self._student, "target": self._target})
        super().__init__(settings, networks, device)

    def rewards(self, batch: Batch) -> Tensor:
        """‖predictor(s) - target(s)‖², which is also the loss."""
        obs = self._student.normalizer.forward(batch.obs)
        predicted, target = self._student.body.forward(obs)[0], self._target.forward(obs)[0]
        return (predicted - target).square().sum(1)

    def _prepare(self, batch: Batch) -> Batch:
        self._student.normalizer.update(batch.obs)
        return Batch(batch.obs, batch.actions)

    def _loss(self, given: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        loss = self.rewards(given).mean()
        return loss, {"Losses/RND Loss": loss}


class Bottleneck(nn.Module):
    """A noisy encoding with limited information, against overfitting (Peng et al., 2018)."""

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
    """Rewards transitions that a discriminator takes for the expert's (Ho and Ermon, 2016).

    Unlike in ML-Agents, actions are compared in the game's units.
    """

    outlives_episodes = False

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: GAILSettings,
        expert: Batch,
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

    def rewards(self, batch: Batch) -> Tensor:
        """-ln(1 - D), which is never negative and so also rewards staying alive."""
        code = self._discriminator.encode(self._policy_inputs(batch))
        estimate = self._discriminator.judge(code, noisy=False).sigmoid()
        return -(1 - estimate * (1 - _EPSILON)).log()

    def use_tape(self, rows: int) -> None:
        """The bottleneck's loss changes β, and the penalty needs second derivatives of encoders."""
        sensors = self._discriminator.encoder.body.sensors
        assert isinstance(sensors, SensorEncoder)
        if not (self._discriminator.bottleneck or sensors.images or sensors.entities):
            super().use_tape(rows)

    def _prepare(self, batch: Batch) -> tuple[list[Tensor], list[Tensor]]:
        policy = self._policy_inputs(batch)
        rows = torch.randint(len(self._expert[0]), (len(batch),)).to(policy[0].device)
        return [column[rows] for column in self._expert], policy

    def _loss(self, given: tuple[list[Tensor], list[Tensor]]) -> tuple[Tensor, dict[str, Tensor]]:
        discriminator, (expert, policy) = self._discriminator, given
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
        return loss, metrics

    def _gradient_penalty(self, expert: list[Tensor], policy: list[Tensor]) -> Tensor:
        """(‖∇D‖ - 1)², at points between the expert's and the policy's (Gulrajani et al., 2017)."""
        pairs = zip(map(widened, expert), map(widened, policy), strict=True)
        mixed = [first + (second - first) * torch.rand_like(first) for first, second in pairs]
        if self._penalized is None:
            return mixed[0].new_zeros(())
        sensor = mixed[self._penalized].requires_grad_()
        estimate = self._discriminator.judge(self._discriminator.encode(mixed)).sigmoid()
        (slope,) = torch.autograd.grad(estimate.sum(), sensor, create_graph=True)
        return ((slope.flatten(1).square().sum(1) + _EPSILON).sqrt() - 1).square().mean()

    def _policy_inputs(self, batch: Batch) -> list[Tensor]:
        continuous, discrete = batch.actions
        return self._inputs(batch, Actions(self._to_game(continuous), discrete))

    def _inputs(self, batch: Batch, actions: Actions) -> list[Tensor]:
        if not self._use_actions:
            return list(batch.obs)
        ended = batch.terminated[:, None].float()
        return [*batch.obs, torch.cat([actions.flattened(self._branches), ended], 1)]
