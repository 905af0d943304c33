"""MA-POCA (Cohen et al., 2022): PPO's policy loss, with a critic that sees the whole group."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.algorithms.common.adam import Adam
from envbridge_trainer.algorithms.common.algorithm import Update
from envbridge_trainer.algorithms.common.losses import clipped_value_loss, masked_mean, value_loss
from envbridge_trainer.algorithms.common.on_policy import OnPolicy, policy_terms
from envbridge_trainer.algorithms.common.returns import standardized
from envbridge_trainer.algorithms.common.rollout import Rollout
from envbridge_trainer.algorithms.common.values import ValueEstimator
from envbridge_trainer.data.segments import Groupmates, Segments
from envbridge_trainer.networks import Actions
from envbridge_trainer.networks.group_critic import Entries, GroupCritic
from envbridge_trainer.settings import BehaviorSettings


class POCA(OnPolicy):
    _entries: Entries  # the groupmates of the update that is under way

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device):
        super().__init__(spec, settings, device)
        signals = list(self._signals)
        self._critic = GroupCritic(spec, settings.network_settings, signals).to(device)
        self._appraiser = ValueEstimator(
            self._estimates, 2 * len(signals), self._critic.memory_size
        )
        parameters = [*self.policy.parameters(), *self._critic.parameters()]
        self._optimizer = Adam(parameters, self._settings.max_grad_norm)

    @property
    def networks(self) -> dict[str, nn.Module]:
        return super().networks | {"critic": self._critic}

    def add(self, segments: Segments) -> None:
        """What a groupmate earns counts as the agent's own."""
        super().add(replace(segments, reward=segments.reward + _groupmates(segments).reward))

    def update(self, step: int) -> Update:
        this = self._begin_round(step)
        rollout, rates = this.rollout, this.rates
        mates, last_mates = self._meet_groupmates(rollout)

        # V sees what all members see. The baseline Q also sees what all but this one do.
        estimates = yield from this.paced(self._appraiser.estimate(rollout, (mates, last_mates)))
        log_probs = yield from this.paced(self._starting_log_probs(this))
        old_values, old_baselines = estimates.values.chunk(2, 1)
        values, baselines = old_values.cpu().numpy(), old_baselines.cpu().numpy()
        last_values = estimates.last_values.chunk(2, 1)[0].cpu().numpy()
        self._note_estimates(this, "Value", values)
        self._note_estimates(this, "Baseline", baselines)

        # Posthumous credit: an agent that leaves early is paid what its group stands to earn.
        final = rollout.segments.terminated & ~_groupmates(rollout.segments).outlived
        lambda_returns = values + (yield from self._advantages(this, values, last_values, final))
        returns = rollout.tensor(lambda_returns)
        advantages = rollout.tensor(standardized((lambda_returns - baselines).mean(1)))

        for batch in map(rollout.batch, this.minibatches()):
            _, distribution = self._evaluate(batch)
            policy_loss, entropy = policy_terms(
                distribution, batch, log_probs, advantages, rates.epsilon
            )
            inputs = [*batch.obs, mates[batch.rows]]
            predicted, _ = self._estimates(inputs, estimates.memory_for(batch), rollout.length)
            value, baseline = predicted.chunk(2, 1)
            target, anchor = returns[batch.rows], old_baselines[batch.rows]
            critic_loss = masked_mean(value_loss(value, target), batch.valid)
            errors = clipped_value_loss(baseline, anchor, target, rates.epsilon)
            baseline_loss = masked_mean(errors, batch.valid)

            loss = policy_loss + 0.5 * (critic_loss + 0.5 * baseline_loss) - rates.beta * entropy
            self._optimizer.minimize(loss, rates.learning_rate)
            self._train_signals(this, batch.sequences)
            this.note(batch.sequences, [policy_loss, critic_loss, baseline_loss])
            yield this.pay_per_minibatch

        del self._entries
        yield from self._end_round(this, step)
        return this.report(["Policy", "Value", "Baseline"])

    def _meet_groupmates(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """The numbers in `_entries` of each row's groupmates, and of each segment's last."""
        mates, tensor = _groupmates(rollout.segments), rollout.tensor
        self._entries = Entries(
            self.policy.normalizer([tensor(column) for column in mates.obs]),
            Actions(tensor(mates.continuous), tensor(mates.discrete).long()),
        )
        members = 1 + mates.entries.shape[1]
        self._critic.largest_group.clamp_(min=members)
        rollout.rows_per_pass = max(1, rollout.rows_per_pass // members)
        return tensor(mates.entries).long(), tensor(mates.last_entries).long()

    def _estimates(
        self, inputs: Sequence[Tensor], memory: Tensor | None, length: int
    ) -> tuple[Tensor, Tensor | None]:
        """V and Q side by side, from the agent's sensors followed by its groupmates' numbers."""
        return self._critic.forward(inputs[:-1], self._entries, inputs[-1], memory, length)


def _groupmates(segments: Segments) -> Groupmates:
    assert segments.groupmates is not None, "POCA needs segments that were recorded with groupmates"
    return segments.groupmates
