"""Gradient steps on a rollout's minibatches, taken in the way that is fastest for their size.

A small minibatch is mostly Python's overhead, so it is replayed from a tape. In a large one the
policy and a separate critic each get a thread. More threads for each operation would gain little,
since they all wait whenever a game takes one of their cores. All ways give the same result.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from envbridge_trainer.algorithms.common.adam import Adam, flat_gradient
from envbridge_trainer.algorithms.common.rollout import Batch, Rollout
from envbridge_trainer.algorithms.common.tape import is_small, taped
from envbridge_trainer.networks.devices import has_spare_core

First = TypeVar("First")
Second = TypeVar("Second")


class Loss(NamedTuple):
    total: Tensor  # what is minimized
    reported: list[Tensor]  # its parts that are logged


LossFunction = Callable[[Batch], Loss]


class GradientDescent:
    """Adam on all of `networks`."""

    def __init__(
        self, networks: Sequence[nn.Module], batch_size: int, max_grad_norm: float | None = None
    ) -> None:
        self._networks, self._batch_size = networks, batch_size
        self._parameters = [list(network.parameters()) for network in networks]
        self.optimizer = Adam([p for part in self._parameters for p in part], max_grad_norm)
        large = not is_small(networks, batch_size) and has_spare_core(self.optimizer.weights.device)
        self._thread = ThreadPoolExecutor(1, "critic", _set_up_thread) if large else None

    def steps(
        self, rollout: Rollout, losses: Sequence[LossFunction], learning_rate: float
    ) -> Iterator[tuple[Tensor, Sequence[Tensor]]]:
        """Minimizes the sum of the losses. Yields each minibatch's sequences and reported losses.

        Give one loss for all networks, or one for each network that depends on it alone.
        """

        def together(sequences: Tensor) -> list[Tensor]:
            batch = rollout.batch(sequences)
            first, *others = parts = [loss(batch) for loss in losses]
            total = sum((part.total for part in others), first.total)
            return [self.optimizer.gradient(total), *(x for part in parts for x in part.reported)]

        def apart(sequences: Tensor) -> list[Tensor]:
            assert self._thread is not None
            batch = rollout.batch(sequences)
            pending = self._thread.submit(_differentiate, losses[1], batch, self._parameters[1])
            first, second = _differentiate(losses[0], batch, self._parameters[0]), pending.result()
            return [torch.cat([first[0], second[0]]), *first[1:], *second[1:]]

        differentiate: Callable[[Tensor], Sequence[Tensor]] = apart
        if not (self._thread and len(losses) == 2):
            differentiate = taped(together, self._networks, self._batch_size)
        self.optimizer.claim()
        for sequences in rollout.minibatches():
            gradient, *reported = differentiate(sequences)
            self.optimizer.step(gradient, learning_rate)
            yield sequences, reported

    def both(
        self, first: Generator[float, None, First], second: Generator[float, None, Second]
    ) -> Generator[float, None, tuple[First, Second]]:
        """Runs two passes over a rollout, side by side if that pays, and yields their work."""
        results: dict[object, Any] = {}

        def advance(work: Generator[float, None, object]) -> float:
            try:
                return 0 if work in results else next(work)
            except StopIteration as done:
                results[work] = done.value
                return 0

        while len(results) < 2:
            pending = self._thread and self._thread.submit(advance, second)
            yield advance(first) + (pending.result() if pending else advance(second))
        return results[first], results[second]


def _differentiate(
    loss: LossFunction, batch: Batch, parameters: list[nn.Parameter]
) -> list[Tensor]:
    total, reported = loss(batch)
    return [flat_gradient(total, parameters), *reported]


def _set_up_thread() -> None:
    torch.set_flush_denormal(True)  # as in the learner's main thread
    torch.get_num_threads()  # a new thread takes up torch's thread count only when it asks for it
