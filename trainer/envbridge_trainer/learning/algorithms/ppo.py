"""Proximal policy optimisation (Schulman et al., 2017), with ML-Agents' numerics."""

from collections.abc import Generator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.interface.segments import Segments
from envbridge_trainer.learning.adam import Adam
from envbridge_trainer.learning.algorithm import Report, Stateful, Update
from envbridge_trainer.learning.losses import clipped_policy_loss, masked_mean, value_loss
from envbridge_trainer.learning.returns import generalized_advantages, standardized
from envbridge_trainer.learning.rewards import RewardScaler, reward_signals
from envbridge_trainer.learning.rollout import Batch, Rollout, padded_size, sequence_length
from envbridge_trainer.learning.schedules import OnPolicyRates
from envbridge_trainer.learning.values import Appraiser, Estimates
from envbridge_trainer.networks import ActionDistribution, Critic, Policy, ValueHeads
from envbridge_trainer.settings import BehaviorSettings, PPOSettings

# One network's pass without gradients, in epochs. It only keeps the games' pace even.
_COST_OF_A_PASS = 0.15


class Targets(NamedTuple):
    """What stays fixed through an update."""

    log_probs: Tensor  # [N, D]
    advantages: Tensor  # [N]
    returns: Tensor  # [N, signals]
    critic_memory: Tensor | None  # [sequences, M]


class PPO:
    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device):
        assert isinstance(settings.hyperparameters, PPOSettings)
        self._settings, self._max_steps = settings.hyperparameters, settings.max_steps
        self._device = device
        self._signals = reward_signals(settings)
        self._scalers = {
            name: RewardScaler(signal.settings.gamma)
            for name, signal in self._signals.items()
            if self._settings.scale_rewards
        }

        self.policy = Policy(spec, settings.network_settings).to(device)
        self._critic: Critic | ValueHeads
        if self._settings.shared_critic:
            self._critic = ValueHeads(self.policy.body.output_size, list(self._signals))
        else:
            sensors = spec.observation_specs
            self._critic = Critic(sensors, settings.network_settings, list(self._signals))
        self._critic.to(device)
        self._appraiser = Appraiser(self._values, len(self._signals), self.policy.memory_size)
        parameters = [*self.policy.parameters(), *self._critic.parameters()]
        self._optimizer = Adam(parameters, self._settings.max_grad_norm)

        self._buffer: list[Segments] = []
        self.room = self._settings.buffer_size
        self.grain = max(1, self._settings.buffer_size // 32)

    @property
    def networks(self) -> dict[str, nn.Module]:
        critic = "value_heads" if self._settings.shared_critic else "critic"
        return {"policy": self.policy, critic: self._critic}

    @property
    def progress(self) -> dict[str, Stateful]:
        scalers = {f"{name}_scale": scaler for name, scaler in self._scalers.items()}
        return {"optimizer": self._optimizer, **scalers}

    def add(self, segments: Segments) -> None:
        self._buffer.append(segments)
        # Padding counts, as in ML-Agents, so that a config with memory updates as often here.
        self.room -= padded_size(segments.lengths, sequence_length(self.policy))

    def update(self, step: int) -> Update:
        settings = self._settings
        segments = Segments.join(self._buffer)
        # The games may fill one more buffer while this one is learned from.
        allowance = len(segments) * settings.buffer_size / (settings.buffer_size - self.room)
        per_epoch = allowance / (settings.num_epoch + 2 * _COST_OF_A_PASS)
        self._buffer, self.room = [], settings.buffer_size
        rates = OnPolicyRates.at(step / self._max_steps, settings)
        metrics = rates.metrics()

        self.policy.normalizer.update([torch.from_numpy(column) for column in segments.obs])
        rollout = Rollout(segments, self.policy, self._device)
        per_row = per_epoch * _COST_OF_A_PASS / len(rollout)
        estimates = yield from _scaled(self._appraiser.estimate(rollout), per_row)
        log_probs = yield from _scaled(self._starting_log_probs(rollout, metrics), per_row)
        advantages, returns = self._advantages(rollout, estimates, metrics)
        targets = Targets(log_probs, advantages, returns, estimates.memory)

        losses: list[Tensor] = []
        samples = 0
        for _ in range(settings.num_epoch):
            for batch in rollout.shuffled(settings.batch_size):
                policy_loss, critic_loss, entropy = self._losses(batch, targets, rates.epsilon)
                loss = policy_loss.add(critic_loss, alpha=0.5).sub(entropy, alpha=rates.beta)
                self._optimizer.minimize(loss, rates.learning_rate)
                losses += policy_loss.detach(), critic_loss.detach()
                samples += len(batch.rows)
                yield per_epoch / rollout.minibatch_count(settings.batch_size)

        means = torch.stack(losses).view(-1, 2).abs().mean(0).tolist()
        metrics["Losses/Policy Loss"], metrics["Losses/Value Loss"] = means
        return Report(metrics, len(losses) // 2, samples)

    def _losses(self, batch: Batch, targets: Targets, clip: float) -> tuple[Tensor, Tensor, Tensor]:
        encoding, distribution = self._evaluate(batch)
        if isinstance(self._critic, ValueHeads):
            values = self._critic(encoding)
        else:
            memory = targets.critic_memory
            memory = None if memory is None else memory[batch.sequences]
            values, _ = self._critic(batch.obs, memory, sequence_length(self.policy))
        old_log_probs, advantages, returns = (t.index_select(0, batch.rows) for t in targets[:3])
        log_ratio = _log_probs(distribution, batch) - old_log_probs
        return (
            masked_mean(clipped_policy_loss(log_ratio, advantages, clip), batch.valid),
            masked_mean(value_loss(values, returns), batch.valid),
            masked_mean(distribution.entropy(), batch.valid),
        )

    def _starting_log_probs(
        self, rollout: Rollout, metrics: dict[str, float]
    ) -> Generator[int, None, Tensor]:
        """The ratio is clipped around the policy as it is now, not as it was when it acted.

        Acting overlaps learning, so that one is an update older, and clipping around it would spend
        the trust region on ground already covered: 1.6 times the steps, against 1.1.
        """
        log_probs, entropies = [], []
        for batch in rollout.in_order():
            real = slice(None) if batch.valid is None else batch.valid
            with torch.no_grad():
                _, distribution = self._evaluate(batch)
                log_probs.append(_log_probs(distribution, batch)[real])
                entropies.append(distribution.entropy()[real])
            yield len(log_probs[-1])
        metrics["Policy/Entropy"] = torch.cat(entropies).mean().item()
        return torch.cat(log_probs)

    def _advantages(
        self, rollout: Rollout, estimates: Estimates, metrics: dict[str, float]
    ) -> tuple[Tensor, Tensor]:
        """The signals' mean advantage, standardised, and each signal's return."""
        segments = rollout.segments
        values, last_values = estimates.values.cpu().numpy(), estimates.last_values.cpu().numpy()
        advantages = np.empty_like(values)
        for head, (name, signal) in enumerate(self._signals.items()):
            rewards = signal.rewards(segments)
            if name in self._scalers:
                rewards = self._scalers[name].scale(rewards, segments)
            goes_on = ~segments.terminated | signal.outlives_episodes
            advantages[:, head] = generalized_advantages(
                rewards * signal.settings.strength,
                values[:, head],
                last_values[:, head] * goes_on,
                segments.lengths,
                signal.settings.gamma,
                self._settings.lambd,
            )
            metrics[f"Policy/{name.capitalize()} Value Estimate"] = float(values[:, head].mean())
        return rollout.tensor(standardized(advantages.mean(1))), rollout.tensor(advantages + values)

    def _evaluate(self, batch: Batch) -> tuple[Tensor, ActionDistribution]:
        encoding, _ = self.policy.body(batch.obs, batch.memory, sequence_length(self.policy))
        return encoding, self.policy.action_model(encoding, batch.forbidden)

    def _values(
        self, obs: Sequence[Tensor], memory: Tensor | None, length: int
    ) -> tuple[Tensor, Tensor | None]:
        if isinstance(self._critic, Critic):
            return self._critic.forward(obs, memory, length)
        encoding, memory = self.policy.body(obs, memory, length)
        return self._critic(encoding), memory


def _log_probs(distribution: ActionDistribution, batch: Batch) -> Tensor:
    """[N, D]: a column for each continuous dimension and each branch."""
    parts = [part for part in distribution.log_prob(batch.actions) if part.shape[1]]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


Result = TypeVar("Result")


def _scaled(work: Generator[int, None, Result], factor: float) -> Generator[float, None, Result]:
    """Passes on `work`, with each yield multiplied by `factor`."""
    try:
        while True:
            yield next(work) * factor
    except StopIteration as done:
        result: Result = done.value
        return result
