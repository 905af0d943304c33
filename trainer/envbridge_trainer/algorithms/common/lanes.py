"""Lets a policy and a critic that share no weights work side by side.

Spreading each operation over more threads gains little while a game wants the same cores, since
all wait for the one that was pushed aside. One lane may fall a minibatch behind the other.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import reduce
from itertools import starmap
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from envbridge_trainer.algorithms.common.adam import Adam
from envbridge_trainer.algorithms.common.on_policy import Round
from envbridge_trainer.algorithms.common.rollout import Batch
from envbridge_trainer.algorithms.common.tape import taped
from envbridge_trainer.util.cores import keep_to

First = TypeVar("First")
Second = TypeVar("Second")
Learned = tuple[Tensor, list[Tensor]]  # a minibatch's sequences and losses


class Term(NamedTuple):
    """A part of what is minimised, and the losses in it that are reported."""

    value: Tensor
    losses: list[Tensor]

    def plus(self, other: "Term") -> "Term":
        return Term(self.value + other.value, self.losses + other.losses)


class Body(NamedTuple):
    """A network's term for a batch, and where its parameters lie among the optimiser's."""

    term: Callable[[Batch], Term]
    span: slice

    def learn(self, batch: Batch, minimize: Callable[[Tensor, slice], None]) -> list[Tensor]:
        term = self.term(batch)
        minimize(term.value, self.span)
        return term.losses


class Lanes:
    """With one lane, the second piece of work follows the first."""

    def __init__(self, two: bool) -> None:
        self._helper = ThreadPoolExecutor(1, "second lane", _set_up_thread) if two else None

    def descend(self, this: Round, bodies: Sequence[Body], optimizer: Adam) -> Iterator[Learned]:
        """Takes a gradient step on each minibatch."""
        optimizer.claim()
        if self._helper is None:
            return _in_one_lane(this, bodies, optimizer)
        return _in_two_lanes(this, bodies, optimizer, self._helper)

    def both_passes(
        self, first: Generator[int, None, First], second: Generator[int, None, Second]
    ) -> Generator[int, None, tuple[First, Second]]:
        """Advances two passes over a rollout in step, and yields the rows that they have done."""
        results: dict[object, Any] = {}

        def advance(walk: Generator[int, None, object]) -> int:
            try:
                return 0 if walk in results else next(walk)
            except StopIteration as done:
                results[walk] = done.value
                return 0

        while len(results) < 2:
            pending = self._helper and self._helper.submit(advance, second)
            yield advance(first) + (pending.result() if pending else advance(second))
        return results[first], results[second]


def _in_one_lane(this: Round, bodies: Sequence[Body], optimizer: Adam) -> Iterator[Learned]:
    def differentiate(sequences: Tensor) -> list[Tensor]:
        batch = this.rollout.batch(sequences)
        total = reduce(Term.plus, [body.term(batch) for body in bodies])
        return [optimizer.gradient(total.value), *total.losses]

    work = taped(differentiate, [optimizer.weights], this.batch_size)
    for sequences in this.minibatches():
        gradient, *losses = work(sequences)
        optimizer.step(gradient, this.rates.learning_rate)
        yield sequences, losses


def _in_two_lanes(
    this: Round, bodies: Sequence[Body], optimizer: Adam, helper: Executor
) -> Iterator[Learned]:
    first, second = bodies
    under_way: deque[tuple[Tensor, list[Tensor], Future[list[Tensor]]]] = deque()
    for batch in map(this.rollout.batch, this.minibatches()):
        minimize = optimizer.next_step(this.rates.learning_rate)
        pending = helper.submit(second.learn, batch, minimize)
        under_way.append((batch.sequences, first.learn(batch, minimize), pending))
        if len(under_way) > 1:
            yield _finished(*under_way.popleft())
    yield from starmap(_finished, under_way)


def _finished(sequences: Tensor, losses: list[Tensor], pending: "Future[list[Tensor]]") -> Learned:
    return sequences, losses + pending.result()


def _set_up_thread() -> None:
    keep_to(None)
    torch.set_flush_denormal(True)  # as in the learner's own
    torch.get_num_threads()  # a new thread takes up torch's count only when asked for it
