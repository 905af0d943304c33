"""MA-POCA (Cohen et al., 2022): PPO's policy loss, with a critic that sees the whole group.

Its settings are `POCASettings`. The critic gives two estimates. The value V sees what all members
see. The baseline Q also sees what all the other members do, so the return less Q is this member's
own contribution.
"""

from collections.abc import Sequence
from dataclasses import replace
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
    clipped_value_loss,
    masked_mean,
    value_loss,
)
from envbridge_trainer.algorithms.returns import AdvantageEstimator, standardized
from envbridge_trainer.algorithms.rollout import (
    Estimates,
    Rollout,
    RolloutBuffer,
    ValueEstimator,
    current_log_probs,
)
from envbridge_trainer.algorithms.signals import RewardSignals
from envbridge_trainer.data import Groupmates, Segments
from envbridge_trainer.networks import Actions, Policy
from envbridge_trainer.networks.group_critic import GroupCritic, GroupmateBatch
from envbridge_trainer.settings import BehaviorSettings, POCASettings


class GroupTargets(NamedTuple):
    """What is fixed at the start of an update, for each of the rollout's N rows."""

    log_probs: Tensor  # [N, D], for each continuous dimension and each branch
    advantages: Tensor  # [N]
    returns: Tensor  # [N, signals]
    baselines: Tensor  # [N, signals]
    groupmates: Tensor  # [N, G], indices into `entries`
    estimates: Estimates
    epsilon: Tensor  # a tensor, like `beta`, since a tape would keep a number's first value
    beta: Tensor
    entries: GroupmateBatch  # what the groupmates saw and did; here so that a tape follows it


class POCA:
    _entries: GroupmateBatch  # during an update

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device):
        assert isinstance(settings.hyperparameters, POCASettings)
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
        self.critic = GroupCritic(spec, settings.network_settings, names).to(device)
        self.value_estimator = ValueEstimator(
            self._value_and_baseline, 2 * len(names), self.critic.memory_size
        )
        self.gae = AdvantageEstimator(
            self.signals, self.settings.lambd, self.settings.scale_rewards
        )
        self.descent = GradientDescent(
            [self.policy, self.critic], self.settings.batch_size, self.settings.max_grad_norm
        )

        self.networks: dict[str, nn.Module] = {"policy": self.policy, "critic": self.critic}
        self.progress: dict[str, Stateful] = {"optimizer": self.descent.optimizer}
        self.progress |= self.gae.progress | self.signals.progress | self.cloning.progress

    @property
    def room(self) -> int:
        return self.buffer.room

    def add(self, segments: Segments) -> None:
        """What a groupmate earns counts as the agent's own."""
        self.buffer.add(replace(segments, reward=segments.reward + _groupmates(segments).reward))

    def update(self, step: int) -> Update:
        rollout = self.buffer.take()
        rates = OnPolicyRates.at(step / self.max_steps, self.settings)
        yield self.buffer.budget(rollout, 2 + self.signals.learns, self.cloning.work(step))

        mates, last_mates = self._load_groupmates(rollout)
        (log_probs, entropy), estimates = yield from self.descent.both(
            current_log_probs(self.policy, rollout),
            self.value_estimator.estimate(rollout, (mates, last_mates)),
        )
        rewards = yield from self.signals.rollout_rewards(rollout)
        values, baselines = (half.contiguous() for half in estimates.values.chunk(2, 1))
        last_values, _ = estimates.last_values.chunk(2, 1)
        # Posthumous credit: an agent that leaves early is paid what its group stands to earn.
        terminated = rollout.segments.terminated & ~_groupmates(rollout.segments).outlived
        returns = values + self.gae.estimate(rollout, rewards, values, last_values, terminated)
        advantages = standardized((returns - baselines).mean(1))
        epsilon, beta = (values.new_tensor(rate) for rate in (rates.epsilon, rates.beta))
        targets = GroupTargets(
            log_probs,
            advantages,
            returns,
            baselines,
            mates,
            estimates,
            epsilon,
            beta,
            self._entries,
        )

        log = LossLog("Policy", "Value", "Baseline")
        losses = [partial(self._loss, targets)]
        minibatches = self.descent.steps(
            rollout, losses, rates.learning_rate, by_rows=True, reads=targets
        )
        for sequences, reported in minibatches:
            self.signals.train_on_minibatch(rollout, sequences)
            log.add(reported, rows := len(sequences) * rollout.length)
            yield rows
        del self._entries
        yield from self.cloning.train(step)

        metrics = rates.metrics() | mean_estimates("Value", self.signals.names, values)
        metrics |= mean_estimates("Baseline", self.signals.names, baselines)
        metrics |= self.signals.take_metrics() | self.cloning.take_metrics()
        return log.report(metrics | {"Policy/Entropy": entropy})

    def _loss(self, targets: GroupTargets, batch: Batch) -> Loss:
        """L_clip + 0.5 (L_value + 0.5 L_baseline) - beta H."""
        encoding, _ = self.policy.body.forward(batch.obs, batch.memory, batch.length)
        distribution = self.policy.action_model.forward(encoding, batch.forbidden)
        log_ratio = distribution.log_prob(batch.actions).columns() - batch.select(targets.log_probs)
        surrogate = clipped_policy_loss(
            log_ratio, batch.select(targets.advantages), targets.epsilon
        )
        policy_loss = masked_mean(surrogate, batch.valid)
        entropy = masked_mean(distribution.entropy(), batch.valid)

        inputs = [*batch.obs, batch.select(targets.groupmates)]
        predicted, _ = self._value_and_baseline(
            inputs, targets.estimates.memory_for(batch), batch.length
        )
        signals = len(self.signals.names)
        value, baseline = predicted[:, :signals], predicted[:, signals:]
        returns, old_baseline = batch.select(targets.returns), batch.select(targets.baselines)
        critic_loss = masked_mean(value_loss(value, returns), batch.valid)
        errors = clipped_value_loss(baseline, old_baseline, returns, targets.epsilon)
        baseline_loss = masked_mean(errors, batch.valid)

        loss = policy_loss + 0.5 * (critic_loss + 0.5 * baseline_loss) - targets.beta * entropy
        return Loss(loss, [policy_loss, critic_loss, baseline_loss])

    def _load_groupmates(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Fills `_entries`. Gives the indices of each row's groupmates, and each segment's last."""
        mates, tensor = _groupmates(rollout.segments), rollout.tensor
        self._entries = GroupmateBatch(
            self.policy.normalizer([tensor(column) for column in mates.obs]),
            Actions(tensor(mates.continuous), tensor(mates.discrete).long()),
        )
        members = 1 + mates.entries.shape[1]
        self.critic.largest_group.clamp_(min=members)
        rollout.rows_per_pass = max(1, rollout.rows_per_pass // members)
        return tensor(mates.entries).long(), tensor(mates.last_entries).long()

    def _value_and_baseline(
        self, inputs: Sequence[Tensor], memory: Tensor | None, length: int
    ) -> tuple[Tensor, Tensor | None]:
        """V and Q side by side, from the agent's sensors followed by its groupmates' indices."""
        return self.critic.forward(inputs[:-1], self._entries, inputs[-1], memory, length)


def _groupmates(segments: Segments) -> Groupmates:
    assert segments.groupmates is not None, "POCA needs segments that were recorded with groupmates"
    return segments.groupmates
