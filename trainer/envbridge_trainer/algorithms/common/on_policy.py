"""The parts that PPO and POCA share. Each calls them from its own `update`, in its own order."""

from collections.abc import Generator, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.algorithms.common.adam import Adam
from envbridge_trainer.algorithms.common.algorithm import Report, Stateful
from envbridge_trainer.algorithms.common.losses import clipped_policy_loss, masked_mean
from envbridge_trainer.algorithms.common.memory_budget import reserve_minibatch
from envbridge_trainer.algorithms.common.returns import generalized_advantages
from envbridge_trainer.algorithms.common.reward_scaling import RewardScaler
from envbridge_trainer.algorithms.common.rollout import Batch, Rollout, padded_size, sequence_length
from envbridge_trainer.algorithms.common.rollout_memory import RolloutMemory
from envbridge_trainer.algorithms.common.schedules import OnPolicyRates
from envbridge_trainer.algorithms.common.supplements import Supplements
from envbridge_trainer.algorithms.common.transitions import Transitions
from envbridge_trainer.data.segments import Array, Segments
from envbridge_trainer.networks import ActionDistribution, Policy
from envbridge_trainer.settings import BehaviorSettings, OnPolicySettings

# These only keep the games' pace even.
_COST_OF_A_PASS = 0.15  # one network's, without gradients, in epochs
_COST_OF_CLONING = 0.5  # of one of its minibatches, which trains no critic, in the trainer's

Result = TypeVar("Result")


class Round:
    """One update: its experience, its rates, the pace that it sets and what it has to report."""

    def __init__(
        self,
        rollout: Rollout,
        rates: OnPolicyRates,
        settings: OnPolicySettings,
        minibatches: int,
        allowance: float,
        passes: int,
        cloning_minibatches: int,
    ) -> None:
        """The games may take `allowance` steps in the meantime, spread over all of the work."""
        self.rollout, self.rates = rollout, rates
        self.transitions = Transitions.from_segments(rollout.segments, rollout.device)
        self.metrics = rates.metrics()
        self.batch_size = settings.batch_size
        self._minibatches = minibatches
        cost_of_pass = _COST_OF_A_PASS * minibatches / settings.num_epoch
        cost = minibatches + passes * cost_of_pass + _COST_OF_CLONING * cloning_minibatches
        self.pay_per_minibatch = allowance / cost
        self._pay_per_row = self.pay_per_minibatch * cost_of_pass / len(rollout)
        self._losses: list[Tensor] = []  # a row for each gradient step
        self._samples = 0

    def paced(self, rows_done: Generator[int, None, Result]) -> Generator[float, None, Result]:
        """Passes on a pass without gradients, with the steps that its rows earn the games."""
        try:
            while True:
                yield next(rows_done) * self._pay_per_row
        except StopIteration as done:
            result: Result = done.value
            return result

    def minibatches(self) -> Iterator[Tensor]:
        """The sequences of each."""
        epochs = map(self.rollout.shuffled, repeat(self.batch_size))
        return islice(chain.from_iterable(epochs), self._minibatches)

    def note(self, sequences: Tensor, losses: Sequence[Tensor]) -> None:
        self._losses.append(torch.stack(list(losses)).detach())
        self._samples += len(sequences) * self.rollout.length

    def report(self, losses: Sequence[str]) -> Report:
        """`losses` names those given to `note`. ML-Agents logs their absolute values."""
        means = torch.stack(self._losses).abs().mean(0).tolist()
        named = {f"Losses/{name} Loss": mean for name, mean in zip(losses, means, strict=True)}
        return Report(self.metrics | named, len(self._losses), self._samples)


class OnPolicy:
    """A policy, a buffer that is used once, and the reward signals. The critic is a subclass's."""

    _optimizer: Adam

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device):
        assert isinstance(settings.hyperparameters, OnPolicySettings)
        self._settings, self._max_steps = settings.hyperparameters, settings.max_steps
        self._device = device
        self.policy = Policy(spec, settings.network_settings).to(device)
        self._supplements = Supplements(spec, settings, self.policy, device)
        self._signals = self._supplements.signals
        self._scalers = {
            name: RewardScaler(signal.settings.gamma)
            for name, signal in self._signals.items()
            if self._settings.scale_rewards
        }
        self._memory = RolloutMemory(self.policy, settings, self._supplements.lag, device)
        rows = min(self._settings.batch_size, self._settings.buffer_size)
        shared = getattr(self._settings, "shared_critic", False)
        reserve_minibatch(self.policy, rows, bodies=1 if shared else 2)
        self._buffer: list[Segments] = []
        self._owed = 0.0  # a share of a minibatch
        self.room = self._settings.buffer_size
        self.grain = max(1, self._settings.buffer_size // 32)

    @property
    def networks(self) -> dict[str, nn.Module]:
        return {"policy": self.policy, **self._supplements.networks}

    @property
    def progress(self) -> dict[str, Stateful]:
        scalers = {f"{name}_scale": scaler for name, scaler in self._scalers.items()}
        return {"optimizer": self._optimizer, **scalers, **self._supplements.progress}

    def add(self, segments: Segments) -> None:
        self._memory.note(segments)
        self._buffer.append(segments)
        # Padding counts, as in ML-Agents, so that a config with memory updates as often here.
        self.room -= padded_size(segments.lengths, sequence_length(self.policy))

    def _begin_round(self, step: int) -> Round:
        """Empties the buffer, and brings the normaliser up to date with it."""
        settings = self._settings
        segments = Segments.join(self._buffer)
        # The games go on while this is learned from. A buffer has fewer real steps if it is padded.
        buffers = 1 - self.room / settings.buffer_size
        allowance = len(segments) / buffers * self._supplements.lag
        self._buffer, self.room = [], settings.buffer_size
        self.policy.normalizer.update([torch.from_numpy(column) for column in segments.obs])
        rollout = Rollout(segments, self.policy, self._device)
        rates = OnPolicyRates.at(step / self._max_steps, settings)
        passes = 2 + self._supplements.learns  # for values, log-probabilities and rewards
        cloning = self._supplements.cloning_minibatches(step)
        minibatches = self._minibatches_due(rollout, buffers)
        return Round(rollout, rates, settings, minibatches, allowance, passes, cloning)

    def _minibatches_due(self, rollout: Rollout, buffers: float) -> int:
        """The epochs, and then what keeps a run's total at that of as many exact buffers.

        Segments arrive whole, so a buffer is overfull, and its surplus seldom fills a minibatch.
        """
        settings = self._settings
        per_buffer = settings.num_epoch * (settings.buffer_size // settings.batch_size)
        self._owed += buffers * per_buffer
        epochs = settings.num_epoch * rollout.minibatch_count(settings.batch_size)
        due = max(epochs, int(self._owed))
        self._owed = max(0.0, self._owed - due)
        return due

    def _starting_log_probs(self, this: Round) -> Generator[int, None, Tensor]:
        """The ratio is clipped around the policy as it is now, not as it was when it acted.

        Acting overlaps learning, so that one is an update older, and clipping around it would spend
        the trust region on ground already covered: 1.6 times the steps, against 1.1.
        """
        log_probs, entropies = [], []
        for batch in this.rollout.in_order():
            real = slice(None) if batch.valid is None else batch.valid
            with torch.no_grad():
                _, distribution = self._evaluate(batch)
                log_probs.append(_log_probs(distribution, batch)[real])
                entropies.append(distribution.entropy()[real])
            yield len(log_probs[-1])
        this.metrics["Policy/Entropy"] = torch.cat(entropies).mean().item()
        return torch.cat(log_probs)

    def _rewards(self, this: Round) -> Generator[int, None, Tensor]:
        if not self._supplements.learns:
            return self._supplements.rewards(this.transitions)
        pieces = []
        for piece in self._supplements.rewards_in_pieces(this.transitions):
            pieces.append(piece)
            yield len(piece)
        return torch.cat(pieces)

    def _advantages(
        self, this: Round, values: Array, last_values: Array, final: Array
    ) -> Generator[float, None, Array]:
        """Each signal's GAE, [N, signals]. Nothing follows the segments that are `final`."""
        segments = this.rollout.segments
        all_rewards = yield from this.paced(self._rewards(this))
        self._supplements.note_rewards(segments, all_rewards)
        advantages = np.empty_like(values)
        for head, (name, signal) in enumerate(self._signals.items()):
            rewards, strength = all_rewards[:, head].cpu().numpy(), signal.settings.strength
            if name in self._scalers and strength:
                rewards = self._scalers[name].scale(rewards / strength, segments) * strength
            advantages[:, head] = generalized_advantages(
                rewards,
                values[:, head],
                last_values[:, head] * (~final | signal.outlives_episodes),
                segments.lengths,
                signal.settings.gamma,
                self._settings.lambd,
            )
        return advantages

    def _note_estimates(self, this: Round, kind: str, estimates: Array) -> None:
        for name, mean in zip(self._signals, estimates.mean(0).tolist(), strict=True):
            this.metrics[f"Policy/{name.capitalize()} {kind} Estimate"] = mean

    def _evaluate(self, batch: Batch) -> tuple[Tensor, ActionDistribution]:
        encoding, _ = self.policy.body(batch.obs, batch.memory, sequence_length(self.policy))
        return encoding, self.policy.action_model(encoding, batch.forbidden)

    def _train_signals(self, this: Round, sequences: Tensor) -> None:
        if self._supplements.learns:
            rows, valid = this.rollout.rows(sequences)
            real = rows if valid is None else rows[valid]
            self._supplements.train_signals(this.transitions.select(real))

    def _end_round(self, this: Round, step: int) -> Iterator[float]:
        """Cloning has its turn."""
        for _ in self._supplements.clone(step):
            yield this.pay_per_minibatch * _COST_OF_CLONING
        this.metrics |= self._supplements.take_metrics()


def policy_terms(
    distribution: ActionDistribution,
    batch: Batch,
    log_probs: Tensor,
    advantages: Tensor,
    clip: float,
) -> tuple[Tensor, Tensor]:
    """A minibatch's clipped loss and entropy. `log_probs` and `advantages` are the rollout's."""
    log_ratio = _log_probs(distribution, batch) - log_probs.index_select(0, batch.rows)
    loss = clipped_policy_loss(log_ratio, advantages.index_select(0, batch.rows), clip)
    return masked_mean(loss, batch.valid), masked_mean(distribution.entropy(), batch.valid)


def _log_probs(distribution: ActionDistribution, batch: Batch) -> Tensor:
    """[N, D]: a column for each continuous dimension and each branch."""
    parts = [part for part in distribution.log_prob(batch.actions) if part.shape[1]]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
