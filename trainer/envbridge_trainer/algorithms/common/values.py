"""A critic's estimates for a whole rollout, with each agent's own memory."""

from collections import defaultdict
from collections.abc import Generator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from envbridge_trainer.algorithms.common.carry import Carry
from envbridge_trainer.algorithms.common.rollout import PASS_COST, Batch, Rollout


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
