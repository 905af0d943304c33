"""Adam over one flat vector of weights, and its steps on a rollout's minibatches."""

import itertools
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from envbridge_trainer.algorithms.batch import Batch
from envbridge_trainer.algorithms.rollout import Rollout
from envbridge_trainer.graphs.tape import Tape, is_small, taped
from envbridge_trainer.networks.devices import has_spare_core

Given = TypeVar("Given")
First = TypeVar("First")
Second = TypeVar("Second")


def flatten(parameters: Sequence[nn.Parameter], flat: Tensor | None = None) -> Tensor:
    """Makes the parameters views of one vector, in order, and returns it."""
    if flat is None:
        flat = parameters[0].new_empty(sum(p.numel() for p in parameters))
        if flat.is_cuda:  # cuDNN then copies an LSTM's weights for each call, and says so
            warnings.filterwarnings("ignore", "RNN module weights are not part of single")
    offsets = itertools.accumulate((p.numel() for p in parameters), initial=0)
    for parameter, offset in zip(parameters, offsets, strict=False):
        view = flat.as_strided(parameter.shape, parameter.stride(), offset)
        parameter.data = view.copy_(parameter.detach())
    return flat


class Adam:
    """Adam with torch's defaults, and a state of fixed shapes that a checkpoint can hold.

    It calls torch's functional form, since the first `torch.optim.Adam` imports torch's compiler,
    which takes over a second.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], max_norm: float | None = None) -> None:
        """Parameters must be on their device already. They become views of the flat `weights`.

        Several optimizers may share parameters. `max_norm` clips the norm of the gradient.
        """
        self._parameters = list(dict.fromkeys(parameters))  # networks may have layers in common
        self._max_norm = max_norm
        self.weights = flatten(self._parameters)
        self._addresses = [parameter.data_ptr() for parameter in self._parameters]
        self._mean, self._square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.steps = 0

    def minimize(self, loss: Tensor, learning_rate: float) -> None:
        """One step down the gradient of `loss`. No parameter's `grad` is touched."""
        self.claim()
        self.step(self.gradient(loss), learning_rate)

    def gradient(self, loss: Tensor) -> Tensor:
        """Laid out as `weights` is. Use it to take several gradients before any step."""
        return flat_gradient(loss, self._parameters)

    def claim(self) -> None:
        """Makes the parameters views of `weights` again, if another optimizer has had them."""
        if [parameter.data_ptr() for parameter in self._parameters] != self._addresses:
            flatten(self._parameters, self.weights)

    def step(self, gradient: Tensor | Sequence[Tensor], learning_rate: float) -> None:
        """The gradient may come in parts. Call `claim` first, if the parameters are shared."""
        parts = [gradient] if isinstance(gradient, Tensor) else list(gradient)
        if self._max_norm is not None:
            norm = torch.stack([part.norm() for part in parts]).norm()
            parts = [part * (self._max_norm / (norm + 1e-6)).clamp(max=1.0) for part in parts]
        state = self.weights, self._mean, self._square
        weights, mean, square = (
            [x] if len(parts) == 1 else list(torch.split(x, list(map(len, parts)))) for x in state
        )
        fused = self.weights.is_cpu or self.weights.is_cuda
        device = self.weights.device if fused else None
        adam(
            weights,
            parts,
            mean,
            square,
            [],
            [torch.tensor(float(self.steps), device=device) for _ in parts],
            fused=fused,
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )
        self.steps += 1  # counted here, since torch's float32 count stops at 2^24

    def state_dict(self) -> dict[str, Tensor]:
        return {"mean": self._mean, "square": self._square, "steps": torch.tensor(self.steps)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._mean.copy_(state["mean"])
        self._square.copy_(state["square"])
        self.steps = int(state["steps"])


def flat_gradient(loss: Tensor, parameters: Sequence[nn.Parameter]) -> Tensor:
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return torch.cat(list(map(_in_memory_order, gradients, parameters)))


def _in_memory_order(gradient: Tensor, parameter: Tensor) -> Tensor:
    if not parameter.is_contiguous():
        gradient = gradient.permute(sorted(range(parameter.ndim), key=parameter.stride)[::-1])
    return gradient.to_dense().reshape(-1)


class Loss(NamedTuple):
    total: Tensor  # what is minimized
    reported: list[Tensor]  # its parts that are logged


LossFunction = Callable[[Batch], Loss]


class GradientDescent:
    """Adam on all of `networks`, in the way that is fastest for the minibatches' size.

    Gradients are replayed from tapes where the networks allow. A large minibatch is shared by two
    threads. More threads for each operation would gain little, since they all wait whenever a game
    takes one of their cores.
    """

    def __init__(
        self, networks: Sequence[nn.Module], batch_size: int, max_grad_norm: float | None = None
    ) -> None:
        self._networks, self._batch_size = networks, batch_size
        self._parameters = [list(network.parameters()) for network in networks]
        self.optimizer = Adam([p for part in self._parameters for p in part], max_grad_norm)
        large = not is_small(networks, batch_size) and has_spare_core(self.optimizer.weights.device)
        self._thread = ThreadPoolExecutor(1, "critic", _set_up_thread) if large else None
        self._tapes: dict[tuple[str, int], Tape[Any]] = {}

    def steps(
        self,
        rollout: Rollout,
        losses: Sequence[LossFunction],
        learning_rate: float,
        by_rows: bool = False,
        reads: object = None,
    ) -> Iterator[tuple[Tensor, Sequence[Tensor]]]:
        """Minimizes the sum of the losses. Yields each minibatch's sequences and reported losses.

        Give one loss for all networks, or one for each network that depends on it alone.
        `by_rows` says that each is a mean of what the rows give alone, so a minibatch may be split.
        `reads` holds all else that the losses read and that differs from the last update, in tuples
        of tensors. With it, tapes are kept from one update to the next.
        """

        def together(sequences: Tensor) -> list[Tensor]:
            batch = rollout.batch(sequences)
            first, *others = parts = [loss(batch) for loss in losses]
            total = sum((part.total for part in others), first.total)
            return [self.optimizer.gradient(total), *(x for part in parts for x in part.reported)]

        def alone(network: int, batch: Batch | Tensor) -> list[Tensor]:
            batch = rollout.batch(batch) if isinstance(batch, Tensor) else batch
            total, reported = losses[network](batch)
            return [flat_gradient(total, self._parameters[network]), *reported]

        def by_network(sequences: Tensor) -> tuple[list[Tensor], list[Tensor]]:
            # A tape selects its own rows, with no call into torch.
            batch = sequences if isinstance(works[0], Tape) else rollout.batch(sequences)
            first, second = self._side_by_side(works, batch, batch)
            return [first[0], second[0]], [*first[1:], *second[1:]]

        def by_halves(sequences: Tensor) -> tuple[list[Tensor], list[Tensor]]:
            halves = sequences.chunk(2)
            first, second = self._side_by_side(works, *halves)
            share = len(halves[1]) / len(sequences)
            gradient, *reported = (a.lerp(b, share) for a, b in zip(first, second, strict=True))
            return [gradient], reported

        def whole(sequences: Tensor) -> tuple[list[Tensor], list[Tensor]]:
            gradient, *reported = works[0](sequences)
            return [gradient], reported

        splits = by_rows and rollout.length == 1 < min(len(rollout), self._batch_size)
        shares: list[Callable[[Any], Sequence[Tensor]]]
        if self._thread and len(losses) == 2:
            differentiate, shares = by_network, [partial(alone, 0), partial(alone, 1)]
        elif self._thread and splits:
            differentiate, shares = by_halves, [together, together]
        else:
            differentiate, shares = whole, [together]
        works = [taped(each, self._networks, self._batch_size) for each in shares]
        self.optimizer.claim()
        with ExitStack() as stack:
            for place, work in enumerate(works):
                if reads is not None and isinstance(work, Tape):
                    works[place] = tape = self._tapes.setdefault(
                        (differentiate.__name__, place), work
                    )
                    stack.enter_context(tape.reading((rollout.columns, reads), shares[place]))
            for sequences in rollout.minibatches():
                gradient, reported = differentiate(sequences)
                self.optimizer.step(gradient, learning_rate)
                yield sequences, reported

    def _side_by_side(
        self, works: Sequence[Callable[[Given], Sequence[Tensor]]], first: Given, second: Given
    ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        assert self._thread is not None
        pending = self._thread.submit(works[1], second)
        return works[0](first), pending.result()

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


class SideWork(Generic[Given]):
    """Replays a tape on a spare core. Any other work is done at once, with the same results."""

    def __init__(self, work: Callable[[Given], Sequence[Tensor]], device: torch.device) -> None:
        self.work = work
        self._thread = (
            ThreadPoolExecutor(1, "side", _set_up_thread) if has_spare_core(device) else None
        )

    def start(self, given: Given) -> Callable[[], Sequence[Tensor]]:
        """Returns what waits for the results. Until then, change nothing that the work reads."""
        if self._thread and isinstance(self.work, Tape):
            return self._thread.submit(self.work.prepare(given)).result
        results = self.work(given)
        return lambda: results


def _set_up_thread() -> None:
    torch.set_flush_denormal(True)  # as in the learner's main thread
    torch.get_num_threads()  # a new thread takes up torch's thread count only when it asks for it
