"""On-policy experience: its buffer, its minibatches, and passes over all of it."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from itertools import chain, count, islice
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from envbridge_trainer.algorithms.algorithm import Budget
from envbridge_trainer.algorithms.batch import Batch
from envbridge_trainer.data import Array, Carry, Segments, step_bytes
from envbridge_trainer.networks import Actions, Policy
from envbridge_trainer.networks.vision import widened
from envbridge_trainer.settings import BehaviorSettings
from envbridge_trainer.util.memory import check_buffer

# For passes without gradients: large enough to be efficient, small enough to stay in the cache.
_VALUES_PER_PASS = 2**22
_ROWS_PER_PASS = 2048
# The work of one row in such a pass through one network, where a row of a minibatch is 1.
PASS_COST = 0.15


def sequence_length(policy: Policy) -> int:
    return policy.settings.memory.sequence_length if policy.settings.memory else 1


def rows_per_pass(obs: Sequence[Tensor]) -> int:
    values_per_row = sum(column.shape[1:].numel() for column in obs)
    return max(1, min(_ROWS_PER_PASS, _VALUES_PER_PASS // max(1, values_per_row)))


def padded_size(lengths: Array, length: int) -> int:
    """How many rows segments take when each is cut into whole sequences of `length`."""
    return int((-(-lengths // length)).sum()) * length


def minibatch_count(lengths: Array, length: int, batch_size: int) -> int:
    """The minibatches in one epoch over segments of `lengths`, cut into sequences of `length`."""
    return max(1, padded_size(lengths, length) // length // max(1, batch_size // length))


class Rollout:
    """One update's segments as tensors. Observations are normalized once, when it is made."""

    def __init__(
        self,
        segments: Segments,
        policy: Policy,
        device: torch.device,
        batch_size: int,
        minibatches: int | None = None,
    ) -> None:
        """`minibatches` is how many an update takes. By default that is one epoch."""
        self.segments = segments
        self.device = device
        self.length = sequence_length(policy)
        self.obs = policy.inputs([_channels_last(self.tensor(column)) for column in segments.obs])[
            0
        ]
        self.last_obs = policy.inputs([self.tensor(column) for column in segments.last_obs])[0]
        self.actions = Actions(
            self.tensor(segments.continuous), self.tensor(segments.discrete).long()
        )
        self._forbidden = self.tensor(segments.forbidden) if segments.forbidden.any() else None

        # Each segment is cut into sequences. For each: its segment, first row and real rows.
        counts = -(-segments.lengths // self.length)
        self.segment_of = np.repeat(np.arange(len(counts)), counts)
        offsets = (np.arange(counts.sum()) - _starts(counts)[self.segment_of]) * self.length
        self.starts = _starts(segments.lengths)[self.segment_of] + offsets
        self.sizes = np.minimum(self.length, segments.lengths[self.segment_of] - offsets)
        self._memory = (
            self.tensor(segments.memory[self.starts]) if policy.body.memory_size else None
        )
        self._starts, self._sizes = self.tensor(self.starts), self.tensor(self.sizes)

        self._steps: dict[bool, Batch] = {}
        self.rows_per_pass = rows_per_pass(self.obs)
        self._sequences_per_batch = min(len(self.starts), max(1, batch_size // self.length))
        self._per_epoch = minibatch_count(segments.lengths, self.length, batch_size)
        self._minibatches = minibatches or self._per_epoch
        self.minibatch_rows = self._minibatches * self._sequences_per_batch * self.length

    def __len__(self) -> int:
        return len(self.segments)

    @property
    def columns(self) -> object:
        """What `batch` selects single steps from."""
        return self.obs, self.actions, self._forbidden

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def steps(self, with_next_obs: bool) -> Batch:
        """All rows with raw observations, for reward signals. It is made only once."""
        if with_next_obs not in self._steps:
            self._steps[with_next_obs] = Batch.from_segments(
                self.segments, self.device, with_next_obs
            )
        return self._steps[with_next_obs]

    def minibatches(self) -> Iterator[Tensor]:
        """The sequences of each, for `batch`. As in ML-Agents, an epoch drops its remainder."""
        orders = (torch.randperm(len(self.starts)).to(self.device) for _ in count())
        epochs = (
            torch.split(order, self._sequences_per_batch)[: self._per_epoch] for order in orders
        )
        return islice(chain.from_iterable(epochs), self._minibatches)

    def in_order(self) -> Iterator[Batch]:
        """Every row once, for passes without gradients."""
        order = torch.arange(len(self.starts), device=self.device)
        return map(self.batch, torch.split(order, max(1, self.rows_per_pass // self.length)))

    def rows(self, sequences: Tensor) -> tuple[Tensor, Tensor | None]:
        """Their `rows` and `valid`, as in a `Batch`."""
        if self.length == 1:
            return sequences, None
        sizes = self._sizes[sequences, None]
        # Steps that are padding in every sequence are left out, unless a GPU must be waited for.
        steps = torch.arange(int(sizes.max()) if sizes.is_cpu else self.length, device=self.device)
        rows = self._starts[sequences, None] + torch.minimum(steps, sizes - 1)
        return rows.flatten(), (steps < sizes).flatten()

    def batch(self, sequences: Tensor) -> Batch:
        rows, valid = self.rows(sequences)
        return Batch(
            [widened(_select(column, rows)) for column in self.obs],  # once for all networks
            Actions(*(part.index_select(0, rows) for part in self.actions)),
            None if self._forbidden is None else self._forbidden.index_select(0, rows),
            None if self._memory is None else self._memory.index_select(0, sequences),
            valid,
            len(rows) // len(sequences),
            rows=rows,
            sequences=sequences,
        )


def current_log_probs(
    policy: Policy, rollout: Rollout
) -> Generator[float, None, tuple[Tensor, float]]:
    """The recorded actions' log-probabilities [N, D] under `policy`, and its mean entropy.

    There is a column for each continuous dimension and each branch. It yields its work.
    """
    log_probs, entropies = [], []
    for batch in rollout.in_order():
        real = slice(None) if batch.valid is None else batch.valid
        with torch.no_grad():
            encoding, _ = policy.body(batch.obs, batch.memory, batch.length)
            distribution = policy.action_model(encoding, batch.forbidden)
            log_probs.append(distribution.log_prob(batch.actions).columns()[real])
            entropies.append(distribution.entropy()[real])
        yield PASS_COST * len(log_probs[-1])
    return torch.cat(log_probs), torch.cat(entropies).mean().item()


def _channels_last(column: Tensor) -> Tensor:
    """Images with each pixel's channels side by side, which the CPU's convolutions prefer."""
    if column.ndim == 4 and column.is_cpu:
        return column.contiguous(memory_format=torch.channels_last)
    return column


def _select(column: Tensor, rows: Tensor) -> Tensor:
    """`index_select` on axis 0 that keeps images in channels-last layout."""
    if column.is_contiguous() or column.ndim != 4:
        return column.index_select(0, rows)
    return column.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)


def _starts(lengths: Array) -> Array:
    return np.asarray(np.cumsum(lengths) - lengths)


class RolloutBuffer:
    """Full at `buffer_size` steps. Its `room` and `grain` serve as the algorithm's."""

    def __init__(
        self,
        policy: Policy,
        settings: BehaviorSettings,
        device: torch.device,
        epochs: int = 1,
        buffers_ahead: float = 1.0,
    ) -> None:
        """During an update the games may fill `buffers_ahead` more buffers."""
        self._size = settings.hyperparameters.buffer_size
        self._batch_size = settings.hyperparameters.batch_size
        self._policy, self._device = policy, device
        self._epochs, self._buffers_ahead = epochs, buffers_ahead
        self._step_bytes = 0
        self._check_size(step_bytes(policy.spec) + 4 * policy.memory_size)
        self._segments: list[Segments] = []
        self._minibatches_owed = 0.0
        self._steps_per_update = 0.0
        self.room = self._size
        self.grain = max(1, self._size // 32)

    def add(self, segments: Segments) -> None:
        self._check_size(sum(column[:1].nbytes for column in segments.obs))  # images may be floats
        self._segments.append(segments)
        # Padding counts, as in ML-Agents, so that a config with memory updates as often here.
        self.room -= padded_size(segments.lengths, sequence_length(self._policy))

    def take(self) -> Rollout:
        """Empties the buffer, and updates the policy's normalizer with what was in it."""
        segments, buffers = Segments.join(self._segments), 1 - self.room / self._size
        self._segments, self.room = [], self._size
        self._steps_per_update = len(segments) / buffers  # fewer than the size if there is padding
        self._policy.normalizer.update([torch.from_numpy(column) for column in segments.obs])
        minibatches = self._minibatches_due(segments, buffers)
        return Rollout(segments, self._policy, self._device, self._batch_size, minibatches)

    def budget(self, rollout: Rollout, passes: int, other_work: float = 0.0) -> Budget:
        """For an update that makes `passes` without gradients, and then learns every minibatch.

        The unit of work is one row of a minibatch.
        """
        work = rollout.minibatch_rows + passes * PASS_COST * len(rollout) + other_work
        return Budget(self._steps_per_update * self._buffers_ahead, work)

    def _check_size(self, bytes_each: int) -> None:
        if bytes_each > self._step_bytes:
            check_buffer(self._size, 2 * bytes_each)  # `take` copies the segments to join them
            self._step_bytes = bytes_each

    def _minibatches_due(self, segments: Segments, buffers: float) -> int:
        """Whole epochs, plus enough to give a run as many gradient steps as exact buffers would.

        Segments arrive whole, so a buffer is overfull, and its surplus seldom fills a minibatch.
        """
        self._minibatches_owed += buffers * self._epochs * (self._size // self._batch_size)
        length = sequence_length(self._policy)
        in_epochs = self._epochs * minibatch_count(segments.lengths, length, self._batch_size)
        due = max(in_epochs, int(self._minibatches_owed))
        self._minibatches_owed = max(0.0, self._minibatches_owed - due)
        return due


class ValueFunction(Protocol):
    def __call__(
        self, obs: Sequence[Tensor], memory: Tensor | None, sequence_length: int, /
    ) -> tuple[Tensor, Tensor | None]: ...


class Estimates(NamedTuple):
    values: Tensor  # [N, signals]
    last_values: Tensor  # [S, signals], of each segment's last_obs
    memory: Tensor | None  # [sequences, M], the critic's at the start of each

    def memory_for(self, batch: Batch) -> Tensor | None:
        return None if self.memory is None else self.memory[batch.sequences]


class ValueEstimator:
    """Runs a critic over rollouts, carrying its memory along each episode and across updates."""

    def __init__(self, critic: ValueFunction, signals: int, memory_size: int) -> None:
        self._critic = torch.no_grad()(critic.__call__)
        self._signals = signals
        self._memory_size = memory_size
        self._carry: Carry[Tensor] = Carry(4 * memory_size)

    def estimate(
        self, rollout: Rollout, extra: tuple[Tensor, Tensor] | None = None
    ) -> Generator[float, None, Estimates]:
        """Yields its work, as a pass of `RolloutBuffer.budget`.

        `extra` is one more column for the critic, after `obs` [N, ...] and `last_obs` [S, ...].
        """
        obs, last_obs = rollout.obs, rollout.last_obs
        if extra:
            obs, last_obs = [*obs, extra[0]], [*last_obs, extra[1]]
        values = torch.empty(len(rollout), self._signals, device=rollout.device)
        first_memory = last_memory = None
        if self._memory_size:
            first_memory, last_memory = yield from self._unroll(rollout, obs, values)
        else:
            for rows in _slices(len(rollout), rollout.rows_per_pass):
                values[rows] = self._critic([column[rows] for column in obs], None, 1)[0]
                yield PASS_COST * (rows.stop - rows.start)
        last_values = []
        for rows in _slices(len(rollout.segments.lengths), rollout.rows_per_pass):
            memory = None if last_memory is None else last_memory[rows]
            last_values.append(self._critic([c[rows] for c in last_obs], memory, 1)[0])
            yield 0  # with short episodes this loop is long, and the learner must stay responsive
        return Estimates(values, torch.cat(last_values), first_memory)

    def _unroll(
        self, rollout: Rollout, columns: Sequence[Tensor], values: Tensor
    ) -> Generator[float, None, tuple[Tensor, Tensor]]:
        """Fills `values`. Returns the memory before each sequence, and after each segment."""
        segments = rollout.segments
        before = torch.zeros(len(rollout.starts), self._memory_size, device=rollout.device)
        after = torch.zeros_like(before)
        # A sequence starts from the memory that its episode's previous one ended with. So all
        # episodes' first sequences form a batch, then all second ones, and so on. Batches are also
        # split by length, since padding would change the memory.
        rounds: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        previous = np.full(len(before), -1)
        latest: dict[int, tuple[int, int]] = {}
        for sequence, episode in enumerate(segments.episode[rollout.segment_of].tolist()):
            previous[sequence], turn = latest.get(episode, (-1, 0))
            if not turn:
                before[sequence] = self._carry.take(episode, before[sequence])
            latest[episode] = sequence, turn + 1
            rounds[turn, int(rollout.sizes[sequence])].append(sequence)
        for (turn, size), members in sorted(rounds.items()):
            for part in _slices(len(members), max(1, rollout.rows_per_pass // size)):
                chosen = np.array(members[part])
                index = rollout.tensor(chosen)
                if turn:
                    before[index] = after[rollout.tensor(previous[chosen])]
                rows = rollout.tensor((rollout.starts[chosen, None] + np.arange(size)).ravel())
                obs = [column[rows] for column in columns]
                values[rows], memory = self._critic(obs, before[index], size)
                assert memory is not None
                after[index] = memory
                yield PASS_COST * len(rows)
        for episode, (sequence, _) in latest.items():
            if not segments.episode_over[rollout.segment_of[sequence]]:
                self._carry.keep(episode, after[sequence].clone())
        last_sequences = np.cumsum(np.bincount(rollout.segment_of)) - 1
        return before, after[rollout.tensor(last_sequences)]


def _slices(total: int, size: int) -> list[slice]:
    return [slice(start, min(total, start + size)) for start in range(0, total, size)]
