"""Soft actor-critic (Haarnoja et al., 2018) with a value network, as ML-Agents has it.

Its settings are `SACSettings`. N counts rows, S reward signals, b branches and K the choices of the
largest branch. An action has P parts: all continuous dimensions together, then each branch.
"""

import copy
import math
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from envbridge_protos.specs import ActionSpec, BehaviorSpec
from envbridge_trainer.algorithms.algorithm import Budget, Report, Stateful, Update
from envbridge_trainer.algorithms.batch import Batch
from envbridge_trainer.algorithms.cloning import BehavioralCloning
from envbridge_trainer.algorithms.demonstrations import DemonstrationLoader
from envbridge_trainer.algorithms.descent import Adam, flatten
from envbridge_trainer.algorithms.losses import masked_mean, scheduled
from envbridge_trainer.algorithms.replay import ReplayBuffer
from envbridge_trainer.algorithms.replay_file import load_replay, save_replay
from envbridge_trainer.algorithms.rollout import sequence_length
from envbridge_trainer.algorithms.signals import RewardSignals
from envbridge_trainer.data import Segments
from envbridge_trainer.graphs.tape import taped
from envbridge_trainer.networks import ActionDistribution, Critic, Policy
from envbridge_trainer.networks.twin_q import TwinQ
from envbridge_trainer.settings import BehaviorSettings, NetworkSettings, SACSettings

# An update ends by copying and sending the weights, which costs about half a gradient step, so each
# has several. The games may run one update ahead, so its steps are limited too.
_GRADIENT_STEPS_PER_UPDATE = 16
_MOST_STEPS_PER_UPDATE = 512


class SACPolicy(Policy):
    """Its Gaussian goes through tanh, and has a deviation that depends on the state."""

    def __init__(self, spec: BehaviorSpec, network_settings: NetworkSettings) -> None:
        super().__init__(spec, network_settings, conditional_sigma=True, squash=True)


class EntropyCoefficients(nn.Module):
    def __init__(self, parts: int, initial: float) -> None:
        super().__init__()
        # A checkpoint holds only finite numbers, so 0 becomes a coefficient too small to matter.
        self.log_alpha = nn.Parameter(torch.full((parts,), math.log(max(initial, 1e-30))))


class SAC:
    policy_class = SACPolicy

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device):
        assert isinstance(settings.hyperparameters, SACSettings)
        self._settings, self._max_steps = settings.hyperparameters, settings.max_steps
        self._device = device
        network = settings.network_settings
        self.policy = SACPolicy(spec, network).to(device)
        capacity = min(self._settings.buffer_size, settings.max_steps)
        self.replay = ReplayBuffer(
            spec,
            capacity,
            self.policy.memory_size,
            sequence_length(self.policy),
            settings.time_horizon,
        )

        demos = DemonstrationLoader(spec)
        self._signals = RewardSignals(self.policy, settings, device, demos)
        self._cloning = BehavioralCloning(self.policy, settings, device, demos)
        signals = self._signals.by_name
        gammas = torch.tensor([signal.settings.gamma for signal in signals.values()])
        outlive = torch.tensor([signal.outlives_episodes for signal in signals.values()])
        self._discounts = torch.stack([gammas, gammas * outlive]).to(device)

        self._target_entropies = target_entropies(spec.action_spec).to(device)
        self._shares = part_shares(spec.action_spec).to(device)
        self._entropy = EntropyCoefficients(len(self._shares), self._settings.init_entcoef)
        self._entropy.to(device)
        self._q = TwinQ(spec, network, len(signals)).to(device)
        self._value = Critic(spec.observation_specs, network, list(signals)).to(device)
        self._target = copy.deepcopy(self._value).requires_grad_(False)
        # Adam treats each weight alone, so these two do what ML-Agents' three do.
        self._policy_optimizer = Adam([*self.policy.parameters(), self._entropy.log_alpha])
        self._critic_optimizer = Adam([*self._value.parameters(), *self._q.parameters()])
        self._target_weights = flatten(list(self._target.parameters()))
        self._value_weights = self._critic_optimizer.weights[: len(self._target_weights)]
        trained = self.policy, self._q, self._value
        self._differentiate = taped(self._gradients, trained, self._settings.batch_size)

        period = self._settings.steps_per_update
        self._gradient_steps = min(
            _GRADIENT_STEPS_PER_UPDATE, math.ceil(_MOST_STEPS_PER_UPDATE / period)
        )
        self.grain = max(1, int(self._gradient_steps * period / 4))
        # Counted from the start of this process, so a resume has no gradient steps to make up.
        self._unlearned_steps = float(-self._settings.buffer_init_steps)
        self._signal_steps = 0.0

        critics = {"q": self._q, "value": self._value, "value_target": self._target}
        # A fresh entropy coefficient would make a trained policy random again.
        self.networks: dict[str, nn.Module] = {"policy": self.policy, **critics}
        self.networks["entropy"] = self._entropy
        self.progress: dict[str, Stateful] = {
            "policy_optimizer": self._policy_optimizer,
            "critic_optimizer": self._critic_optimizer,
            **self._signals.progress,
            **self._cloning.progress,
        }

    @property
    def room(self) -> int:
        until_a_batch = min(self._settings.batch_size, self.replay.capacity) - len(self.replay)
        until_due = math.ceil(
            self._gradient_steps * self._settings.steps_per_update - self._unlearned_steps
        )
        return max(until_a_batch, until_due) - 1

    def add(self, segments: Segments) -> None:
        self.replay.add(segments)
        self.policy.normalizer.update([torch.from_numpy(column) for column in segments.obs])
        self._unlearned_steps += len(segments)
        if self._signals.learns:  # for the statistics only: sampling computes them afresh
            with torch.no_grad():
                fresh = Batch.from_segments(segments, self._device)
                self._signals.note_rewards(segments, self._signals.rewards(fresh))

    def save_experience(self, path: Path) -> None:
        if self._settings.save_replay_buffer and len(self.replay):
            save_replay(self.replay, path)

    def load_experience(self, path: Path) -> None:
        if self._settings.save_replay_buffer:
            load_replay(self.replay, path)
            full = len(self.replay) == self.replay.capacity
            self._unlearned_steps = (
                0.0 if full else min(0.0, self._unlearned_steps + len(self.replay))
            )

    def update(self, step: int) -> Update:
        settings = self._settings
        period, schedule = settings.steps_per_update, settings.learning_rate_schedule
        rate = scheduled(schedule, settings.learning_rate, 1e-10, step / self._max_steps)
        self._unlearned_steps -= self._gradient_steps * period
        yield Budget(steps=self._gradient_steps * period, work=self._gradient_steps)

        records, samples = [], 0
        for _ in range(self._gradient_steps):
            batch = self.replay.sample(settings.batch_size, self._device)
            records.append(self._gradient_step(batch, rate))
            samples += len(batch)
            yield from self._train_signals()
            yield from (0 for _ in self._cloning.train(step))
            yield 1
        metrics = self._metrics(torch.stack(records).mean(0).tolist())
        metrics |= self._signals.take_metrics() | self._cloning.take_metrics()
        return Report(metrics | {"Policy/Learning Rate": rate}, self._gradient_steps, samples)

    def _train_signals(self) -> Iterator[float]:
        """Curiosity, RND and GAIL take one gradient step per `reward_signal_steps_per_update`."""
        self._signal_steps += self._settings.steps_per_update * self._signals.learns
        while self._signal_steps >= self._settings.reward_signal_steps_per_update:
            self._signal_steps -= self._settings.reward_signal_steps_per_update
            size = self._settings.batch_size
            self._signals.train(self.replay.sample(size, self._device, in_sequences=False))
            yield 0

    def _gradient_step(self, batch: Batch, rate: float) -> Tensor:
        """Returns the numbers that `_metrics` names."""
        with torch.no_grad():
            rewards = self._signals.rewards(batch)
        self._policy_optimizer.claim()
        policy_gradient, critic_gradient, numbers = self._differentiate((batch, rewards))
        self._policy_optimizer.step(policy_gradient, rate)
        self._critic_optimizer.step(critic_gradient, rate)
        self._target_weights.lerp_(self._value_weights, self._settings.tau)
        return numbers.clone()

    def _gradients(self, given: tuple[Batch, Tensor]) -> list[Tensor]:
        """From a batch and its rewards: the policy's gradient, the critics', and the numbers."""
        batch, rewards = given
        valid, log_alpha = batch.valid, self._entropy.log_alpha
        obs = self.policy.normalizer.forward(batch.obs)
        encoding, _ = self.policy.body.forward(obs, batch.memory, batch.length)
        distribution = self.policy.action_model.forward(encoding, batch.forbidden)
        gaussian, branches = distribution.gaussian, distribution.branches
        drawn = gaussian.sample() if gaussian else batch.actions.continuous
        log_probs = part_log_probs(distribution, drawn)

        seen = self._q.encode(obs, batch.length)
        q_taken = self._q.forward(seen, batch.actions.continuous)
        q_drawn = self._q.forward(seen, drawn) if gaussian else q_taken.detach()
        expected = expected_q(q_drawn, branches.probs if branches else None)
        values, _ = self._value.forward(obs, None, batch.length)
        with torch.no_grad():
            alpha = log_alpha.exp()
            future = self._next_values(obs, batch)
            q_goal = q_target(rewards, future, batch.terminated, self._discounts)
            value_goal = value_target(expected, log_probs, alpha * self._shares)

        q_errors = chosen_q(q_taken, batch.actions.discrete) - q_goal
        errors = torch.cat([q_errors, (values - value_goal).unsqueeze(0)])
        critic_losses = 0.5 * (errors if valid is None else errors[:, valid]).square().mean((1, 2))
        actor_loss = policy_loss(expected, log_probs, alpha)
        alpha_loss = coefficient_loss(log_alpha, log_probs.detach(), self._target_entropies)

        gradients = [
            self._policy_optimizer.gradient(masked_mean(actor_loss + alpha_loss, valid)),
            self._critic_optimizer.gradient(critic_losses.sum()),
        ]
        with torch.no_grad():
            means = masked_mean(actor_loss, valid), masked_mean(distribution.entropy(), valid)
            return [*gradients, torch.cat([critic_losses, torch.stack(means), values.mean(0)])]

    def _next_values(self, obs: list[Tensor], batch: Batch) -> Tensor:
        """The target's V(s'), [N, S]. With memory it reads each sequence from its first row on."""
        following = self.policy.normalizer.forward(batch.next_obs)
        if not self.policy.memory_size:
            return self._target.forward(following)[0]
        length = batch.length
        whole = [
            torch.cat([now[::length, None], torch.unflatten(then, 0, (-1, length))], 1).flatten(
                0, 1
            )
            for now, then in zip(obs, following, strict=True)
        ]
        values, _ = self._target.forward(whole, None, length + 1)
        return torch.unflatten(values, 0, (-1, length + 1))[:, 1:].flatten(0, 1)

    def _metrics(self, means: list[float]) -> dict[str, float]:
        tags = [f"Losses/{name} Loss" for name in ("Q1", "Q2", "Value", "Policy")]
        tags += ["Policy/Entropy"]
        tags += [f"Policy/{name.capitalize()} Value" for name in self._signals.names]
        metrics = dict(zip(tags, means, strict=True))
        alpha = self._entropy.log_alpha.detach().exp().tolist()
        if self.policy.spec.action_spec.continuous_size:
            metrics["Policy/Continuous Entropy Coeff"] = alpha.pop(0)
        if alpha:
            metrics["Policy/Discrete Entropy Coeff"] = sum(alpha) / len(alpha)
        return metrics


def target_entropies(actions: ActionSpec) -> Tensor:
    """[P]: minus the number of continuous dimensions, and 0.2 ln(size) for a branch."""
    continuous = [-float(actions.continuous_size)] if actions.continuous_size else []
    return torch.tensor(continuous + [0.2 * math.log(n) for n in actions.discrete_branches])


def part_shares(actions: ActionSpec) -> Tensor:
    """[P]: Q is a mean over branches, so the value counts their entropies the same way."""
    branches = [1 / actions.discrete_size for _ in actions.discrete_branches]
    return torch.tensor([1.0] * (actions.continuous_size > 0) + branches)


def part_log_probs(distribution: ActionDistribution, continuous: Tensor) -> Tensor:
    """[N, P]: ln π of the drawn continuous action, and each branch's expected ln π."""
    parts = []
    if gaussian := distribution.gaussian:
        parts.append(gaussian.log_prob(continuous).sum(1, keepdim=True))
    if branches := distribution.branches:
        parts.append((branches.probs * branches.log_probs).sum(2))
    return torch.cat(parts, 1)


def chosen_q(q: Tensor, discrete: Tensor) -> Tensor:
    """[2, N, S, b, K] and choices [N, b] to [2, N, S]: the mean over branches."""
    if not discrete.shape[1]:
        return q.flatten(2)
    return q.gather(4, discrete[:, None, :, None].expand(*q.shape[:4], 1)).mean((3, 4))


def expected_q(q: Tensor, probs: Tensor | None) -> Tensor:
    """[2, N, S, b, K] and probabilities [N, b, K] to [2, N, S, b]."""
    return q.squeeze(4) if probs is None else (q * probs.unsqueeze(1)).sum(4)


def q_target(reward: Tensor, next_value: Tensor, terminated: Tensor, discounts: Tensor) -> Tensor:
    """r + gamma V(s'), [N, S]. `discounts` is [2, S]: while an episode goes on, and at its end.

    An interrupted episode is not `terminated`, and so keeps its future.
    """
    return torch.addcmul(reward, discounts[terminated.long()], next_value)


def value_target(expected: Tensor, log_probs: Tensor, coefficients: Tensor) -> Tensor:
    """min(Q1, Q2) - sum of alpha ln π, [N, S]. `coefficients` are alpha times `part_shares`.

    ML-Agents adds the continuous term when actions are hybrid, which penalises entropy.
    """
    return expected.mean(3).amin(0) - (log_probs @ coefficients).unsqueeze(1)


def policy_loss(expected: Tensor, log_probs: Tensor, alpha: Tensor) -> Tensor:
    """Sum of alpha ln π, less Q1 summed over branches and averaged over signals. [N]."""
    return log_probs @ alpha - expected[0].sum((1, 2)) / expected.shape[2]


def coefficient_loss(log_alpha: Tensor, log_probs: Tensor, targets: Tensor) -> Tensor:
    """-ln alpha (ln π + target), summed over parts: alpha grows while entropy is short. [N]."""
    return -(log_probs + targets) @ log_alpha
