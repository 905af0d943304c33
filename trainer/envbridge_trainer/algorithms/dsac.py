"""Distributional soft actor-critic, for hybrid actions and with no tuning.

It differs from SAC (Haarnoja et al., 2018) in the parts that later off-policy work agrees on:

- Every hidden layer has layer norm, and rewards are divided by the spread of the return.
- Twin critics predict a distribution over fixed bins, from n-step returns. There is no V network.
- The policy and the target critics are updated at every second gradient step.
- The continuous actions and each branch have a temperature, steered to a small target entropy.

In shapes, N counts rows, C the choices of all branches, and B the bins.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.specs import ActionSpec, BehaviorSpec
from envbridge_trainer.algorithms.common import (
    ActionDistribution,
    Adam,
    BehaviorSettings,
    Budget,
    NetworkSettings,
    Policy,
    ReplayBuffer,
    Report,
    ReturnScale,
    Segments,
    Stateful,
    TwinLinear,
    Update,
    flatten,
    load_replay,
    reserve_minibatch,
    save_replay,
    taped,
)
from envbridge_trainer.settings import DSACSettings

_BINS, _LARGEST_VALUE = 51, 5.0
_TARGET_DEVIATION = 0.15  # of each continuous action, which ranges from -1 to 1
_TARGET_ENTROPY_SHARE = 0.15  # of a branch's largest possible entropy
_FIRST_TEMPERATURE = 0.01
_GRADIENT_STEPS = 32  # in one update, after which the actors get the new weights
_MOST_STEPS_PER_GRADIENT_STEP = 256  # only games that are faster than this are slowed
# A trained critic would forget much if it learned from only a few new steps.
_WARM_UP_FACTOR_ON_RESUME = 10


def _activate(x: Tensor) -> Tensor:
    return F.relu(F.layer_norm(x, (x.shape[-1],)))


class NormedLayers(nn.ModuleList):
    """Linear layers, each followed by layer norm and ReLU."""

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = _activate(layer.forward(x))
        return x


class DSACPolicy(Policy):
    """A tanh-squashed Gaussian and masked branches, on layers with layer norm."""

    def __init__(self, spec: BehaviorSpec, network_settings: NetworkSettings) -> None:
        for sensor in spec.observation_specs:
            if len(sensor.shape) > 1 and all(sensor.shape):
                raise EnvbridgeError(
                    f"dsac learns only from vectors, and the sensor {sensor.name!r} has shape "
                    f"{sensor.shape}. Set trainer_type: auto or ppo."
                )
        plain = network_settings.model_copy(update={"goal_conditioning_type": "none"})
        super().__init__(spec, plain, conditional_sigma=True, squash=True)
        self.body.layers = NormedLayers(self.body.layers)  # type: ignore[assignment]

    def joined(self, obs: Sequence[Tensor]) -> Tensor:
        """All sensors, normalized, as one vector for each row."""
        return self.body.sensors.forward(self.normalizer.forward(obs))[0]

    def distribution(self, obs: Tensor, forbidden: Tensor | None) -> ActionDistribution:
        """`obs` comes from `joined`."""
        return self.action_model.forward(self.body.layers.forward(obs), forbidden)


class Critics(nn.Module):
    """Two networks that give logits over the bins of the return.

    Continuous actions are inputs. Each discrete choice has logits of its own, which are added to
    shared ones, so one pass gives the value of every choice.
    """

    bins: Tensor
    branch_of: Tensor  # [C]: each choice's branch
    number_of: Tensor  # [C]: each choice's number within its branch
    place_of: Tensor  # [C]: its place among branches that are all padded to the largest size
    membership: Tensor  # [branches, C]: 1 where the choice belongs to the branch

    def __init__(self, inputs: int, actions: ActionSpec, settings: NetworkSettings) -> None:
        super().__init__()
        continuous, branches = actions
        width = settings.hidden_units
        sizes = [inputs + continuous] + [width] * (settings.num_layers - 1)
        self.layers = nn.ModuleList(TwinLinear(size, width, size) for size in sizes)
        small = 100 * width  # a fan-in that makes the first distributions nearly uniform
        self.shared = TwinLinear(width, _BINS, small)
        self.by_choice = TwinLinear(width, sum(branches) * _BINS, small) if branches else None
        branch_of = torch.tensor([i for i, size in enumerate(branches) for _ in range(size)]).long()
        number_of = torch.tensor([k for size in branches for k in range(size)]).long()
        constants = {
            "bins": torch.linspace(-_LARGEST_VALUE, _LARGEST_VALUE, _BINS),
            "branch_of": branch_of,
            "number_of": number_of,
            "place_of": branch_of * max(branches, default=0) + number_of,
            "membership": torch.eye(len(branches))[:, branch_of],
        }
        for name, tensor in constants.items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(
        self, obs: Tensor, continuous: Tensor, discrete: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """The action's logits, [2, N, B], and each choice's own logits, [2, N, C, B]."""
        x = (torch.cat([obs, continuous], 1) if continuous.shape[1] else obs).expand(2, -1, -1)
        for layer in self.layers:
            x = _activate(layer.forward(x))
        logits = self.shared.forward(x)
        if self.by_choice is None:
            return logits, None
        own = self.by_choice.forward(x).view(2, len(obs), -1, _BINS)
        return logits + (own * self._one_hot(discrete).unsqueeze(2)).sum(2), own

    def value(self, logits: Tensor) -> Tensor:
        """The mean of each distribution."""
        return (logits.softmax(-1) * self.bins).sum(-1)

    def choice_values(self, logits: Tensor, own: Tensor, discrete: Tensor) -> Tensor:
        """[2, N, C]: the value of each choice, with the other branches' choices as they are."""
        chosen = self.membership * self._one_hot(discrete).unsqueeze(1)  # [N, branches, C]
        taken = (own.unsqueeze(2) * chosen.unsqueeze(3)).sum(3)  # [2, N, branches, B]
        return self.value(logits.unsqueeze(2) - taken.index_select(2, self.branch_of) + own)

    def histogram(self, value: Tensor) -> Tensor:
        """[N] to [N, B]: a narrow Gaussian around each value (Farebrother et al., 2024)."""
        deviation = 0.75 * 2 * _LARGEST_VALUE / (_BINS - 1)
        centers = value.clamp(-_LARGEST_VALUE, _LARGEST_VALUE).unsqueeze(1)
        return (((self.bins - centers) / deviation).square() * -0.5).softmax(1)

    def _one_hot(self, discrete: Tensor) -> Tensor:
        """[N, branches] to [N, C]."""
        return (discrete.index_select(1, self.branch_of) == self.number_of).float()


class Temperatures(nn.Module):
    """One for all continuous actions together, then one for each branch."""

    target_entropies: Tensor

    def __init__(self, actions: ActionSpec) -> None:
        super().__init__()
        continuous, branches = actions
        targets = [continuous * 0.5 * math.log(2 * math.pi * math.e * _TARGET_DEVIATION**2)]
        targets += [_TARGET_ENTROPY_SHARE * math.log(size) for size in branches]
        self.log_alpha = nn.Parameter(torch.full((len(targets),), math.log(_FIRST_TEMPERATURE)))
        self.register_buffer("target_entropies", torch.tensor(targets), persistent=False)

    def bonus(self, entropies: Tensor) -> Tensor:
        return (entropies * self.log_alpha.detach().exp()).sum(1)

    def loss(self, entropies: Tensor) -> Tensor:
        return (self.log_alpha * (entropies.detach().mean(0) - self.target_entropies)).sum()


class Minibatch(NamedTuple):
    obs: Tensor  # from `DSACPolicy.joined`
    forbidden: Tensor | None
    continuous: Tensor
    discrete: Tensor
    reward: Tensor  # scaled, and summed over up to n steps
    discount: Tensor  # for the value of `next_obs`; 0 after a termination
    next_obs: Tensor
    next_forbidden: Tensor | None


class DSAC:
    policy_class = DSACPolicy

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device):
        assert isinstance(settings.hyperparameters, DSACSettings)
        self._settings, self._device = settings.hyperparameters, device
        self._gamma = settings.reward_signals["extrinsic"].gamma
        self.policy = DSACPolicy(spec, settings.network_settings).to(device)
        inputs, rows = self.policy.body.sensors.output_size, self._settings.batch_size
        self.critics = Critics(inputs, spec.action_spec, settings.network_settings).to(device)
        self._target = copy.deepcopy(self.critics).requires_grad_(False)
        self._temperatures = Temperatures(spec.action_spec).to(device)

        self._policy_optimizer = Adam([*self.policy.parameters(), self._temperatures.log_alpha])
        self._critic_optimizer = Adam(list(self.critics.parameters()))
        self._target_weights = flatten(list(self._target.parameters()))
        self._differentiate_critics = taped(self._critic_gradient, [self.critics], rows)
        self._differentiate_policy = taped(self._policy_gradient, [self.policy], rows)

        capacity = self._settings.buffer_size
        self.replay = ReplayBuffer(spec, capacity, time_horizon=settings.time_horizon)
        reserve_minibatch(self.policy, rows, bodies=3)
        self._scale = ReturnScale(self._gamma)
        self._steps_per_update = _GRADIENT_STEPS * self._settings.steps_per_update
        self._new_steps = 0.0
        self.grain = 32

        critics = {"critics": self.critics, "critics_target": self._target}
        self.networks: dict[str, nn.Module] = {"policy": self.policy, **critics}
        self.progress: dict[str, Stateful] = {
            "temperatures": self._temperatures,
            "policy_optimizer": self._policy_optimizer,
            "critic_optimizer": self._critic_optimizer,
            "return_scale": self._scale,
        }

    @property
    def room(self) -> int:
        warm_up = self._settings.buffer_init_steps
        if self._scale.steps > len(self.replay):  # it has learned from steps that it no longer has
            warm_up *= _WARM_UP_FACTOR_ON_RESUME
        missing = min(warm_up, self.replay.capacity) - len(self.replay)
        return max(missing, math.ceil(self._steps_per_update - self._new_steps)) - 1

    def add(self, segments: Segments) -> None:
        self.replay.add(segments)
        self._scale.update(segments)
        self.policy.normalizer.update([torch.from_numpy(column) for column in segments.obs])
        # Gradient steps that there was no time for are dropped, so that the games need not wait.
        self._new_steps = min(self._new_steps + len(segments), 2 * self._steps_per_update)

    def save_experience(self, path: Path) -> None:
        if self._settings.save_replay_buffer and len(self.replay):
            save_replay(self.replay, path)

    def load_experience(self, path: Path) -> None:
        if self._settings.save_replay_buffer:
            load_replay(self.replay, path)

    def update(self, step: int) -> Update:
        settings = self._settings
        self._new_steps -= self._steps_per_update
        most = max(_MOST_STEPS_PER_GRADIENT_STEP, settings.steps_per_update)
        yield Budget(steps=_GRADIENT_STEPS * most, work=_GRADIENT_STEPS)

        for number, batch in enumerate(self._minibatches()):
            gradient, critic_loss = self._differentiate_critics(batch)
            self._critic_optimizer.step(gradient, settings.learning_rate)
            if number % 2:
                gradient, value, entropy = self._differentiate_policy((batch.obs, batch.forbidden))
                self._policy_optimizer.step(gradient, settings.learning_rate)
                self._target_weights.lerp_(self._critic_optimizer.weights, settings.tau)
            yield 1
        metrics = self._metrics(critic_loss.item(), value.item(), entropy.item())
        return Report(metrics, _GRADIENT_STEPS, _GRADIENT_STEPS * settings.batch_size)

    def _critic_gradient(self, batch: Minibatch) -> list[Tensor]:
        with torch.no_grad():
            distribution = self.policy.distribution(batch.next_obs, batch.next_forbidden)
            continuous, discrete = distribution.sample()
            logits, _ = self._target.forward(batch.next_obs, continuous, discrete)
            bonus = self._temperatures.bonus(_entropies(distribution, continuous))
            next_value = self._target.value(logits).amin(0) + bonus
            wanted = self.critics.histogram(batch.reward + batch.discount * next_value)
        logits, _ = self.critics.forward(batch.obs, batch.continuous, batch.discrete)
        loss = -(wanted * logits.log_softmax(2)).sum(2).mean()
        return [self._critic_optimizer.gradient(loss), loss.detach()]

    def _policy_gradient(self, given: tuple[Tensor, Tensor | None]) -> list[Tensor]:
        """Continuous actions are reparameterized. For each branch the expectation is exact."""
        obs, forbidden = given
        distribution = self.policy.distribution(obs, forbidden)
        continuous, discrete = distribution.sample()
        logits, own = self.critics.forward(obs, continuous, discrete)
        value, entropies = self.critics.value(logits).mean(0), _entropies(distribution, continuous)
        gain = self._temperatures.bonus(entropies)
        if distribution.gaussian:
            gain = gain + value
        if distribution.branches and own is not None:
            with torch.no_grad():
                values = self.critics.choice_values(logits, own, discrete).mean(0)
            probs = distribution.branches.probs.flatten(1).index_select(1, self.critics.place_of)
            gain = gain + (probs * values).sum(1)
        loss = self._temperatures.loss(entropies) - gain.mean()
        reported = value.detach().mean(), entropies.detach().sum(1).mean()
        return [self._policy_optimizer.gradient(loss), *reported]

    def _minibatches(self) -> Iterator[Minibatch]:
        """Small ones are drawn and normalized all at once, which saves most of that cost."""
        rows, n = self._settings.batch_size, self._settings.n_step
        at_once = _GRADIENT_STEPS if rows * self.policy.body.sensors.output_size <= 2**16 else 1
        for _ in range(_GRADIENT_STEPS // at_once):
            sample = self.replay.sample_n_step(rows * at_once, n, self._gamma, self._device)
            transitions = sample.transitions
            whole = Minibatch(
                self.policy.joined(transitions.obs),
                sample.forbidden,
                *transitions.actions,
                transitions.reward / self._scale.value,
                sample.discount,
                self.policy.joined(transitions.next_obs),
                sample.next_forbidden,
            )
            for start in range(0, rows * at_once, rows):
                yield Minibatch._make(x if x is None else x[start : start + rows] for x in whole)

    def _metrics(self, critic_loss: float, value: float, entropy: float) -> dict[str, float]:
        continuous, *discrete = self._temperatures.log_alpha.detach().exp().tolist()
        metrics = {
            "Losses/Value Loss": critic_loss,
            "Policy/Extrinsic Value": value * self._scale.value,
            "Policy/Entropy": entropy,
            "Policy/Learning Rate": self._settings.learning_rate,
        }
        if self.policy.spec.action_spec.continuous_size:
            metrics["Policy/Continuous Entropy Coeff"] = continuous
        if discrete:
            metrics["Policy/Discrete Entropy Coeff"] = sum(discrete) / len(discrete)
        return metrics


def _entropies(distribution: ActionDistribution, continuous: Tensor) -> Tensor:
    """[N, 1 + branches]: an estimate for all continuous actions together, then each branch's."""
    gaussian, branches = distribution.gaussian, distribution.branches
    if gaussian:
        parts = [gaussian.log_prob(continuous).sum(1, keepdim=True)]
    else:
        parts = [continuous.new_zeros(len(continuous), 1)]
    if branches:
        parts.append((branches.probs * branches.log_probs).sum(2))
    return -torch.cat(parts, 1)
