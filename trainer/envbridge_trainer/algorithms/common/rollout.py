"""A buffer of segments as tensors, and the ways to walk through it."""

from collections.abc import Generator, Iterator, Sequence
from functools import cached_property
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from envbridge_trainer.algorithms.common.transitions import Transitions
from envbridge_trainer.data.segments import Array, Segments
from envbridge_trainer.networks import Actions, Policy
from envbridge_trainer.networks.vision import widened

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


class Batch(NamedTuple):
    """B sequences of T rows each, one after the other. Without memory, T is 1."""

    sequences: Tensor  # [B], their numbers in the rollout
    rows: Tensor  # [B * T], their rows in the rollout; padding repeats a sequence's last
    valid: Tensor | None  # [B * T], False for padding
    obs: list[Tensor]  # normalized
    forbidden: Tensor | None
    memory: Tensor | None  # [B, M], the policy's when it acted
    actions: Actions
    length: int  # T

    def select(self, column: Tensor) -> Tensor:
        """This batch's rows of a column that has one for each row of the rollout."""
        return column.index_select(0, self.rows)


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
        self.obs = policy.normalizer(
            [_channels_last(self.tensor(column)) for column in segments.obs]
        )
        self.last_obs = policy.normalizer([self.tensor(column) for column in segments.last_obs])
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
        self._memory = self.tensor(segments.memory[self.starts]) if policy.memory_size else None
        self._starts, self._sizes = self.tensor(self.starts), self.tensor(self.sizes)

        self.rows_per_pass = rows_per_pass(self.obs)
        self._sequences_per_batch = min(len(self.starts), max(1, batch_size // self.length))
        self._per_epoch = minibatch_count(segments.lengths, self.length, batch_size)
        self._minibatches = minibatches or self._per_epoch
        self.minibatch_rows = self._minibatches * self._sequences_per_batch * self.length

    def __len__(self) -> int:
        return len(self.segments)

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    @cached_property
    def transitions(self) -> Transitions:
        return Transitions.from_segments(self.segments, self.device)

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
        steps = torch.arange(self.length, device=self.device)
        sizes = self._sizes[sequences, None]
        rows = self._starts[sequences, None] + torch.minimum(steps, sizes - 1)
        return rows.flatten(), (steps < sizes).flatten()

    def batch(self, sequences: Tensor) -> Batch:
        rows, valid = self.rows(sequences)
        return Batch(
            sequences,
            rows,
            valid,
            [widened(_select(column, rows)) for column in self.obs],  # once for all networks
            None if self._forbidden is None else self._forbidden.index_select(0, rows),
            None if self._memory is None else self._memory.index_select(0, sequences),
            Actions(*(part.index_select(0, rows) for part in self.actions)),
            self.length,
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
