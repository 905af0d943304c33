"""Proximal policy optimisation (Schulman et al., 2017), with ML-Agents' numerics."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.algorithms.common.adam import Adam
from envbridge_trainer.algorithms.common.algorithm import Update
from envbridge_trainer.algorithms.common.lanes import Body, Lanes, Term
from envbridge_trainer.algorithms.common.losses import masked_mean, value_loss
from envbridge_trainer.algorithms.common.on_policy import OnPolicy, policy_terms
from envbridge_trainer.algorithms.common.returns import standardized
from envbridge_trainer.algorithms.common.rollout import Batch
from envbridge_trainer.algorithms.common.values import ValueEstimator
from envbridge_trainer.networks import Critic, ValueHeads
from envbridge_trainer.networks.devices import has_second_lane
from envbridge_trainer.settings import BehaviorSettings, PPOSettings

# Weights times rows in a minibatch. A smaller one is mostly Python, which runs one lane at a time.
_WORTH_A_SECOND_LANE = 2e7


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
        self._appraiser = ValueEstimator(self._values, len(signals), self.policy.memory_size)
        parameters = [*self.policy.parameters(), *self._critic.parameters()]
        self._optimizer = Adam(parameters, self._settings.max_grad_norm)
        large = len(self._optimizer.weights) * self._settings.batch_size > _WORTH_A_SECOND_LANE
        apart = isinstance(self._critic, Critic) and self._settings.max_grad_norm is None
        self._lanes = Lanes(large and apart and has_second_lane(device))

    @property
    def networks(self) -> dict[str, nn.Module]:
        name = "critic" if isinstance(self._critic, Critic) else "value_heads"
        return super().networks | {name: self._critic}

    def update(self, step: int) -> Update:
        this = self._begin_round(step)
        rollout, rates = this.rollout, this.rates

        passes = self._starting_log_probs(this), self._appraiser.estimate(rollout)
        log_probs, estimates = yield from this.paced(self._lanes.both_passes(*passes))
        values, last_values = estimates.values.cpu().numpy(), estimates.last_values.cpu().numpy()
        self._note_estimates(this, "Value", values)

        final = rollout.segments.terminated
        by_signal = yield from self._advantages(this, values, last_values, final)
        returns = rollout.tensor(by_signal + values)
        advantages = rollout.tensor(standardized(by_signal.mean(1)))

        def critic_term(values: Tensor, batch: Batch) -> Term:
            errors = value_loss(values, returns.index_select(0, batch.rows))
            loss = masked_mean(errors, batch.valid)
            return Term(0.5 * loss, [loss])

        def on_policy_body(batch: Batch) -> Term:
            encoding, distribution = self._evaluate(batch)
            loss, entropy = policy_terms(distribution, batch, log_probs, advantages, rates.epsilon)
            term = Term(loss.sub(entropy, alpha=rates.beta), [loss])
            if isinstance(self._critic, ValueHeads):
                return term.plus(critic_term(self._critic(encoding), batch))
            return term

        def on_critic_body(batch: Batch) -> Term:
            values, _ = self._values(batch.obs, estimates.memory_for(batch), rollout.length)
            return critic_term(values, batch)

        bodies = [Body(on_policy_body, slice(None))]
        if isinstance(self._critic, Critic):
            cut = len(list(self.policy.parameters()))
            bodies = [Body(on_policy_body, slice(cut)), Body(on_critic_body, slice(cut, None))]
        for sequences, losses in self._lanes.descend(this, bodies, self._optimizer):
            self._train_signals(this, sequences)
            this.note(sequences, losses)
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
