"""Proximal policy optimisation (Schulman et al., 2017), with ML-Agents' numerics."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.learning.adam import Adam
from envbridge_trainer.learning.algorithm import Update
from envbridge_trainer.learning.losses import masked_mean, value_loss
from envbridge_trainer.learning.on_policy import OnPolicy, policy_terms
from envbridge_trainer.learning.returns import standardized
from envbridge_trainer.learning.rollout import sequence_length
from envbridge_trainer.learning.values import Appraiser
from envbridge_trainer.networks import Critic, ValueHeads
from envbridge_trainer.settings import BehaviorSettings, PPOSettings


class PPO(OnPolicy):
    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device):
        assert isinstance(settings.hyperparameters, PPOSettings)
        super().__init__(spec, settings, device)
        signals = list(self._signals)
        self._critic: Critic | ValueHeads
        if settings.hyperparameters.shared_critic:
            self._critic = ValueHeads(self.policy.body.output_size, signals)
        else:
            self._critic = Critic(spec.observation_specs, settings.network_settings, signals)
        self._critic.to(device)
        self._appraiser = Appraiser(self._values, len(signals), self.policy.memory_size)
        parameters = [*self.policy.parameters(), *self._critic.parameters()]
        self._optimizer = Adam(parameters, self._settings.max_grad_norm)

    @property
    def networks(self) -> dict[str, nn.Module]:
        name = "critic" if isinstance(self._critic, Critic) else "value_heads"
        return super().networks | {name: self._critic}

    def update(self, step: int) -> Update:
        this = self._begin_round(step)
        rollout, rates = this.rollout, this.rates

        estimates = yield from this.paced(self._appraiser.estimate(rollout))
        log_probs = yield from this.paced(self._starting_log_probs(this))
        values, last_values = estimates.values.cpu().numpy(), estimates.last_values.cpu().numpy()
        self._note_estimates(this, "Value", values)

        final = rollout.segments.terminated
        by_signal = yield from self._advantages(this, values, last_values, final)
        returns = rollout.tensor(by_signal + values)
        advantages = rollout.tensor(standardized(by_signal.mean(1)))

        for batch in this.minibatches():
            encoding, distribution = self._evaluate(batch)
            policy_loss, entropy = policy_terms(
                distribution, batch, log_probs, advantages, rates.epsilon
            )
            if isinstance(self._critic, ValueHeads):
                predicted = self._critic(encoding)
            else:
                memory = estimates.memory_for(batch)
                predicted, _ = self._critic(batch.obs, memory, sequence_length(self.policy))
            errors = value_loss(predicted, returns.index_select(0, batch.rows))
            critic_loss = masked_mean(errors, batch.valid)

            loss = policy_loss.add(critic_loss, alpha=0.5).sub(entropy, alpha=rates.beta)
            self._optimizer.minimize(loss, rates.learning_rate)
            self._train_signals(this, batch)
            this.note(batch, policy_loss, critic_loss)
            yield this.pay_per_minibatch

        yield from self._end_round(this, step)
        return this.report(["Policy", "Value"])

    def _values(
        self, obs: Sequence[Tensor], memory: Tensor | None, length: int
    ) -> tuple[Tensor, Tensor | None]:
        if isinstance(self._critic, Critic):
            return self._critic.forward(obs, memory, length)
        encoding, memory = self.policy.body(obs, memory, length)
        return self._critic(encoding), memory
