"""Proximal policy optimization (Schulman et al., 2017), with ML-Agents' numerics.

Its settings are `PPOSettings`. N counts rows.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.algorithms.algorithm import LossLog, Stateful, Update, mean_estimates
from envbridge_trainer.algorithms.batch import Batch
from envbridge_trainer.algorithms.cloning import BehavioralCloning
from envbridge_trainer.algorithms.demonstrations import DemonstrationLoader
from envbridge_trainer.algorithms.descent import GradientDescent, Loss
from envbridge_trainer.algorithms.losses import (
    OnPolicyRates,
    clipped_policy_loss,
    masked_mean,
    value_loss,
)
from envbridge_trainer.algorithms.returns import AdvantageEstimator, standardized
from envbridge_trainer.algorithms.rollout import (
    Estimates,
    RolloutBuffer,
    ValueEstimator,
    current_log_probs,
)
from envbridge_trainer.algorithms.signals import RewardSignals
from envbridge_trainer.data import Segments
from envbridge_trainer.networks import Critic, Policy, ValueHeads
from envbridge_trainer.settings import BehaviorSettings, PPOSettings


class Targets(NamedTuple):
    """What is fixed at the start of an update, for every row of the rollout."""

    log_probs: Tensor  # [N, D], for each continuous dimension and each branch
    advantages: Tensor  # [N]
    returns: Tensor  # [N, reward signals]
    estimates: Estimates
    epsilon: Tensor  # a tensor, like `beta`, since a tape would keep a number's first value
    beta: Tensor


class PPO:
    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device):
        assert isinstance(settings.hyperparameters, PPOSettings)
        self.settings, self.max_steps = settings.hyperparameters, settings.max_steps
        self.policy = Policy(spec, settings.network_settings).to(device)
        demos = DemonstrationLoader(spec)
        self.signals = RewardSignals(self.policy, settings, device, demos)
        self.cloning = BehavioralCloning(self.policy, settings, device, demos)
        self.buffer = RolloutBuffer(
            self.policy, settings, device, self.settings.num_epoch, self.signals.buffers_ahead
        )
        self.grain = self.buffer.grain

        names = self.signals.names
        self.critic: Critic | ValueHeads
        if self.settings.shared_critic:
            self.critic = ValueHeads(self.policy.body.output_size, names).to(device)
        else:
            self.critic = Critic(spec.observation_specs, settings.network_settings, names).to(
                device
            )
        self.value_estimator = ValueEstimator(self._values, len(names), self.policy.memory_size)
        self.gae = AdvantageEstimator(
            self.signals, self.settings.lambd, self.settings.scale_rewards
        )
        self.descent = GradientDescent(
            [self.policy, self.critic], self.settings.batch_size, self.settings.max_grad_norm
        )

        critic_name = "value_heads" if self.settings.shared_critic else "critic"
        self.networks: dict[str, nn.Module] = {"policy": self.policy, critic_name: self.critic}
        self.progress: dict[str, Stateful] = {"optimizer": self.descent.optimizer}
        self.progress |= self.gae.progress | self.signals.progress | self.cloning.progress

    @property
    def room(self) -> int:
        return self.buffer.room

    def add(self, segments: Segments) -> None:
        self.buffer.add(segments)

    def update(self, step: int) -> Update:
        rollout = self.buffer.take()
        rates = OnPolicyRates.at(step / self.max_steps, self.settings)
        yield self.buffer.budget(rollout, 2 + self.signals.learns, self.cloning.work(step))

        # The ratio is clipped around the policy as it is now, not as it was when it acted. Acting
        # overlaps learning, so that policy is an update older. Clipping around it took 1.6 times
        # the steps of PPO with no overlap, and this takes 1.1 times.
        (log_probs, entropy), estimates = yield from self.descent.both(
            current_log_probs(self.policy, rollout), self.value_estimator.estimate(rollout)
        )
        rewards = yield from self.signals.rollout_rewards(rollout)
        values, last_values = estimates.values, estimates.last_values
        advantages = self.gae.estimate(rollout, rewards, values, last_values)
        epsilon, beta = (values.new_tensor(rate) for rate in (rates.epsilon, rates.beta))
        targets = Targets(
            log_probs,
            standardized(advantages.mean(1)),
            advantages + values,
            estimates,
            epsilon,
            beta,
        )

        log = LossLog("Policy", "Value")
        losses = [partial(self._policy_loss, targets)]
        if not self.settings.shared_critic:
            losses.append(partial(self._critic_loss, targets))
        minibatches = self.descent.steps(
            rollout, losses, rates.learning_rate, by_rows=True, reads=targets
        )
        for sequences, reported in minibatches:
            self.signals.train_on_minibatch(rollout, sequences)
            log.add(reported, rows := len(sequences) * rollout.length)
            yield rows
        yield from self.cloning.train(step)

        metrics = rates.metrics() | mean_estimates("Value", self.signals.names, values)
        metrics |= self.signals.take_metrics() | self.cloning.take_metrics()
        return log.report(metrics | {"Policy/Entropy": entropy})

    def _policy_loss(self, targets: Targets, batch: Batch) -> Loss:
        """L_clip - beta H. With a shared critic, the value loss too."""
        encoding, _ = self.policy.body.forward(batch.obs, batch.memory, batch.length)
        distribution = self.policy.action_model.forward(encoding, batch.forbidden)
        log_ratio = distribution.log_prob(batch.actions).columns() - batch.select(targets.log_probs)
        surrogate = clipped_policy_loss(
            log_ratio, batch.select(targets.advantages), targets.epsilon
        )
        policy_loss = masked_mean(surrogate, batch.valid)
        entropy = masked_mean(distribution.entropy(), batch.valid)
        total = policy_loss - targets.beta * entropy
        if not self.settings.shared_critic:
            return Loss(total, [policy_loss])
        critic = self._value_error(self.critic(encoding), targets, batch)
        return Loss(total + critic.total, [policy_loss, *critic.reported])

    def _critic_loss(self, targets: Targets, batch: Batch) -> Loss:
        values, _ = self._values(batch.obs, targets.estimates.memory_for(batch), batch.length)
        return self._value_error(values, targets, batch)

    def _value_error(self, values: Tensor, targets: Targets, batch: Batch) -> Loss:
        """0.5 (V - G)²."""
        error = masked_mean(value_loss(values, batch.select(targets.returns)), batch.valid)
        return Loss(0.5 * error, [error])

    def _values(
        self, obs: Sequence[Tensor], memory: Tensor | None, length: int
    ) -> tuple[Tensor, Tensor | None]:
        if isinstance(self.critic, Critic):
            return self.critic.forward(obs, memory, length)
        encoding, memory = self.policy.body(obs, memory, length)
        return self.critic(encoding), memory
