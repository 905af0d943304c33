"""Soft actor-critic (Haarnoja et al., 2018) with a value network, as ML-Agents has it."""

import copy
import math
from pathlib import Path

import torch
from torch import Tensor, nn

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.algorithms import sac_losses as losses
from envbridge_trainer.algorithms.common.adam import Adam, flatten
from envbridge_trainer.algorithms.common.algorithm import Report, Stateful, Update
from envbridge_trainer.algorithms.common.losses import masked_mean
from envbridge_trainer.algorithms.common.memory_budget import reserve_minibatch
from envbridge_trainer.algorithms.common.replay import ReplayBuffer, Sample
from envbridge_trainer.algorithms.common.replay_file import load_replay, save_replay
from envbridge_trainer.algorithms.common.rollout import sequence_length
from envbridge_trainer.algorithms.common.schedules import scheduled
from envbridge_trainer.algorithms.common.supplements import Supplements
from envbridge_trainer.algorithms.common.tape import taped
from envbridge_trainer.algorithms.common.transitions import Transitions
from envbridge_trainer.data.segments import Segments
from envbridge_trainer.networks import Critic, Policy
from envbridge_trainer.networks.twin_q import TwinQ
from envbridge_trainer.settings import BehaviorSettings, SACSettings

# An update ends with a snapshot and a weights message, which cost about half a gradient step. It
# is also how far the games may run ahead. Where gradient steps are rare, the lag matters more.
_GRADIENT_STEPS_PER_UPDATE = 16
_MOST_STEPS_PER_UPDATE = 512


class EntropyCoefficients(nn.Module):
    def __init__(self, parts: int, initial: float) -> None:
        super().__init__()
        self.log_alpha = nn.Parameter(torch.full((parts,), math.log(initial)))


class SAC:
    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device):
        assert isinstance(settings.hyperparameters, SACSettings)
        self._settings, self._max_steps = settings.hyperparameters, settings.max_steps
        self._device = device
        network = settings.network_settings
        self.policy = Policy(spec, network, conditional_sigma=True, squash=True).to(device)
        capacity = min(self._settings.buffer_size, settings.max_steps)
        self.replay = ReplayBuffer(
            spec,
            capacity,
            self.policy.memory_size,
            sequence_length(self.policy),
            settings.time_horizon,
        )
        reserve_minibatch(self.policy, self._settings.batch_size, bodies=4)  # with V and both Q

        self._supplements = Supplements(spec, settings, self.policy, device)
        signals = self._supplements.signals
        gammas = torch.tensor([signal.settings.gamma for signal in signals.values()])
        outlive = torch.tensor([signal.outlives_episodes for signal in signals.values()])
        self._discounts = torch.stack([gammas, gammas * outlive]).to(device)

        self._target_entropies = losses.target_entropies(spec.action_spec).to(device)
        self._shares = losses.part_shares(spec.action_spec).to(device)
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
        weights = self._policy_optimizer.weights, self._critic_optimizer.weights
        self._differentiate = taped(self._gradients, weights, self._settings.batch_size)

        period = self._settings.steps_per_update
        self._stint = min(_GRADIENT_STEPS_PER_UPDATE, math.ceil(_MOST_STEPS_PER_UPDATE / period))
        self.grain = max(1, int(self._stint * period / 4))
        # Steps not yet learned from, counted from this start: a resume has nothing to make up.
        self._debt = float(-self._settings.buffer_init_steps)
        self._signal_debt = 0.0

    @property
    def networks(self) -> dict[str, nn.Module]:
        critics = {"q": self._q, "value": self._value, "value_target": self._target}
        return {"policy": self.policy, **critics, **self._supplements.networks}

    @property
    def progress(self) -> dict[str, Stateful]:
        return {
            "entropy": self._entropy,
            "policy_optimizer": self._policy_optimizer,
            "critic_optimizer": self._critic_optimizer,
            **self._supplements.progress,
        }

    @property
    def room(self) -> int:
        until_a_batch = min(self._settings.batch_size, self.replay.capacity) - len(self.replay)
        until_due = math.ceil(self._stint * self._settings.steps_per_update - self._debt)
        return max(until_a_batch, until_due) - 1

    def add(self, segments: Segments) -> None:
        self.replay.add(segments)
        self.policy.normalizer.update([torch.from_numpy(column) for column in segments.obs])
        self._debt += len(segments)
        if self._supplements.learns:  # for the statistics only: sampling computes them afresh
            with torch.no_grad():
                fresh = Transitions.from_segments(segments, self._device)
                self._supplements.note_rewards(segments, self._supplements.rewards(fresh))

    def save_experience(self, path: Path) -> None:
        if self._settings.save_replay_buffer and len(self.replay):
            save_replay(self.replay, path)

    def load_experience(self, path: Path) -> None:
        if self._settings.save_replay_buffer:
            load_replay(self.replay, path)
            full = len(self.replay) == self.replay.capacity
            self._debt = 0.0 if full else min(0.0, self._debt + len(self.replay))

    def update(self, step: int) -> Update:
        settings, supplements = self._settings, self._supplements
        period, schedule = settings.steps_per_update, settings.learning_rate_schedule
        rate = scheduled(schedule, settings.learning_rate, 1e-10, step / self._max_steps)
        self._debt -= self._stint * period
        records, samples = [], 0
        for _ in range(self._stint):
            sample = self.replay.sample(settings.batch_size, self._device)
            records.append(self._gradient_step(sample, rate))
            samples += len(sample.transitions)
            self._signal_debt += period * supplements.learns
            while self._signal_debt >= settings.reward_signal_steps_per_update:
                self._signal_debt -= settings.reward_signal_steps_per_update
                batch = self.replay.sample_transitions(settings.batch_size, self._device)
                supplements.train_signals(batch)
                yield 0.0
            yield from (0.0 for _ in supplements.clone(step))
            yield period
        metrics = self._metrics(torch.stack(records).mean(0).tolist())
        metrics["Policy/Learning Rate"] = rate
        return Report(metrics | supplements.take_metrics(), self._stint, samples)

    def _gradient_step(self, sample: Sample, rate: float) -> Tensor:
        """Returns the numbers that `_metrics` names."""
        with torch.no_grad():
            rewards = self._supplements.rewards(sample.transitions)
        self._policy_optimizer.claim()
        policy_gradient, critic_gradient, numbers = self._differentiate((sample, rewards))
        self._policy_optimizer.step(policy_gradient, rate)
        self._critic_optimizer.step(critic_gradient, rate)
        self._target_weights.lerp_(self._value_weights, self._settings.tau)
        return numbers.clone()

    def _gradients(self, given: tuple[Sample, Tensor]) -> list[Tensor]:
        """The policy's, the critics', and the numbers, from a sample and its rewards."""
        sample, rewards = given
        transitions, valid, log_alpha = sample.transitions, sample.valid, self._entropy.log_alpha
        obs = self.policy.normalizer.forward(transitions.obs)
        encoding, _ = self.policy.body.forward(obs, sample.memory, sample.length)
        distribution = self.policy.action_model.forward(encoding, sample.forbidden)
        gaussian, branches = distribution.gaussian, distribution.branches
        drawn = gaussian.sample() if gaussian else transitions.actions.continuous
        log_probs = losses.part_log_probs(distribution, drawn)

        seen = self._q.see(obs, sample.length)
        q_taken = self._q.forward(seen, transitions.actions.continuous)
        q_drawn = self._q.forward(seen, drawn) if gaussian else q_taken.detach()
        expected = losses.expected_q(q_drawn, branches.probs if branches else None)
        values, _ = self._value.forward(obs, None, sample.length)
        with torch.no_grad():
            alpha = log_alpha.exp()
            future = self._next_values(obs, sample)
            q_target = losses.q_target(rewards, future, transitions.terminated, self._discounts)
            value_target = losses.value_target(expected, log_probs, alpha * self._shares)

        q_errors = losses.chosen_q(q_taken, transitions.actions.discrete) - q_target
        errors = torch.cat([q_errors, (values - value_target).unsqueeze(0)])
        critic_losses = 0.5 * (errors if valid is None else errors[:, valid]).square().mean((1, 2))
        policy_loss = losses.policy_loss(expected, log_probs, alpha)
        alpha_loss = losses.coefficient_loss(log_alpha, log_probs.detach(), self._target_entropies)

        gradients = [
            self._policy_optimizer.gradient(masked_mean(policy_loss + alpha_loss, valid)),
            self._critic_optimizer.gradient(critic_losses.sum()),
        ]
        with torch.no_grad():
            means = masked_mean(policy_loss, valid), masked_mean(distribution.entropy(), valid)
            return [*gradients, torch.cat([critic_losses, torch.stack(means), values.mean(0)])]

    def _next_values(self, obs: list[Tensor], sample: Sample) -> Tensor:
        """The target's V(s'), [N, S]. With memory it reads each sequence from its first row on."""
        following = self.policy.normalizer.forward(sample.transitions.next_obs)
        if not self.policy.memory_size:
            return self._target.forward(following)[0]
        length = sample.length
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
        tags += [f"Policy/{name.capitalize()} Value" for name in self._supplements.signals]
        metrics = dict(zip(tags, means, strict=True))
        alpha = self._entropy.log_alpha.detach().exp().tolist()
        if self.policy.spec.action_spec.continuous_size:
            metrics["Policy/Continuous Entropy Coeff"] = alpha.pop(0)
        if alpha:
            metrics["Policy/Discrete Entropy Coeff"] = sum(alpha) / len(alpha)
        return metrics
