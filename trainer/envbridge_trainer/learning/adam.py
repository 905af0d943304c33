"""Adam over one flat vector."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_ABOVE_ZERO = 1e-36  # MKL's square root is ten times slower on a vector that has zeros


def flatten(parameters: Sequence[nn.Parameter], flat: Tensor | None = None) -> Tensor:
    """Makes the parameters views of one vector, in order, and returns it."""
    if flat is None:
        flat = parameters[0].new_empty(sum(p.numel() for p in parameters))
        if flat.is_cuda:  # cuDNN then copies an LSTM's weights for each call, and says so
            warnings.filterwarnings("ignore", "RNN module weights are not part of single")
    for parameter, view in zip(parameters, _views(flat, parameters), strict=True):
        parameter.data = view.copy_(parameter.detach())
        parameter.grad = None  # which tells an optimiser that it no longer has them
    return flat


def _views(flat: Tensor, parameters: Sequence[nn.Parameter]) -> list[Tensor]:
    offsets = itertools.accumulate((p.numel() for p in parameters), initial=0)
    pairs = zip(parameters, offsets, strict=False)
    return [flat.as_strided(p.shape, p.stride(), offset) for p, offset in pairs]


class Adam:
    """`torch.optim.Adam` with its defaults, in seven operations however many layers there are.

    On small minibatches torch's own spends more time in Python than the backward pass takes, and
    making the first one imports the compiler, which takes over a second.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], max_norm: float | None = None) -> None:
        """Parameters must be on their device already. They become views of the flat `weights`.

        Optimisers may share parameters: each takes them back when its turn comes.
        """
        self._parameters = list(parameters)
        self._max_norm = max_norm
        self.weights = flatten(self._parameters)
        self._gradient, self._mean, self._square = (torch.zeros_like(self.weights) for _ in "123")
        self._vectors = self.weights, self._gradient, self._mean, self._square
        self._steps = 0
        self._gradients = _views(self._gradient, self._parameters)
        self._attach_gradients()

    def minimize(self, loss: Tensor, learning_rate: float) -> None:
        """One step down the gradient of `loss`. Other parameters gather no gradient."""
        self.prepare()
        torch.autograd.backward(loss, inputs=self._parameters)
        if self._max_norm is not None:
            self._gradient *= (self._max_norm / (self._gradient.norm() + 1e-6)).clamp(max=1.0)
        self._steps += 1
        _step(self._vectors, self._steps, learning_rate)

    def prepare(self) -> None:
        """Takes the parameters back if need be, and clears their gradients."""
        if any(p.grad is not own for p, own in zip(self._parameters, self._gradients, strict=True)):
            flatten(self._parameters, self.weights)
            self._attach_gradients()
        self._gradient.zero_()

    def next_step(self, learning_rate: float) -> Callable[[Tensor, slice], None]:
        """`minimize` in parts, each a loss and the only span of `weights` that it depends on.

        Call `prepare` before the first. Each span may go at its own pace, on its own thread.
        """
        assert self._max_norm is None, "the norm is of all spans together"
        number = self._steps = self._steps + 1

        def minimize(loss: Tensor, span: slice) -> None:
            self._gradient[span].zero_()
            torch.autograd.backward(loss)
            _step([vector[span] for vector in self._vectors], number, learning_rate)

        return minimize

    def state_dict(self) -> dict[str, Tensor]:
        return {"mean": self._mean, "square": self._square, "steps": torch.tensor(self._steps)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._mean.copy_(state["mean"])
        self._square.copy_(state["square"])
        self._steps = int(state["steps"])

    def _attach_gradients(self) -> None:
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient


def _step(vectors: Sequence[Tensor], number: int, learning_rate: float) -> None:
    weights, gradient, mean, square = vectors
    correction = math.sqrt(1 - _BETA2**number)
    mean.lerp_(gradient, 1 - _BETA1)
    square.mul_(_BETA2).addcmul_(gradient, gradient, value=1 - _BETA2)
    weights.addcdiv_(
        mean,
        square.add(_ABOVE_ZERO).sqrt_().add_(_EPSILON * correction),
        value=-learning_rate * correction / (1 - _BETA1**number),
    )
