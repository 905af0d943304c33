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
    offsets = itertools.accumulate((p.numel() for p in parameters), initial=0)
    for parameter, offset in zip(parameters, offsets, strict=False):
        view = flat.as_strided(parameter.shape, parameter.stride(), offset)
        parameter.data = view.copy_(parameter.detach())
    return flat


class Adam:
    """`torch.optim.Adam` with its defaults, in seven operations however many layers there are.

    On small minibatches torch's own spends more time in Python than the backward pass takes, and
    making the first one imports the compiler, which takes over a second.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], max_norm: float | None = None) -> None:
        """Parameters must be on their device already. They become views of the flat `weights`.

        Optimisers may share parameters: each takes them back when its turn comes.
        """
        self._parameters = list(dict.fromkeys(parameters))  # networks may have layers in common
        self._max_norm = max_norm
        self.weights = flatten(self._parameters)
        self._addresses = [parameter.data_ptr() for parameter in self._parameters]
        self._mean, self._square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self._steps = 0

    def minimize(self, loss: Tensor, learning_rate: float) -> None:
        """One step down the gradient of `loss`. No parameter's `grad` is touched."""
        self.claim()
        self.step(self.gradient(loss), learning_rate)

    def claim(self) -> None:
        """Takes the parameters back, if another optimiser has had its turn."""
        if [parameter.data_ptr() for parameter in self._parameters] != self._addresses:
            flatten(self._parameters, self.weights)

    def gradient(self, loss: Tensor) -> Tensor:
        """Laid out as `weights` is."""
        return _flat_gradient(loss, self._parameters)

    def step(self, gradient: Tensor, learning_rate: float) -> None:
        if self._max_norm is not None:
            gradient = gradient * (self._max_norm / (gradient.norm() + 1e-6)).clamp(max=1.0)
        self._steps += 1
        _step(self.weights, self._mean, self._square, gradient, self._steps, learning_rate)

    def next_step(self, learning_rate: float) -> Callable[[Tensor, slice], None]:
        """`minimize` in parts, each a loss and the only span of the parameters that it depends on.

        Call `claim` before the first. Each span may go at its own pace, on its own thread.
        """
        assert self._max_norm is None, "the norm is of all spans together"
        number = self._steps = self._steps + 1

        def minimize(loss: Tensor, span: slice) -> None:
            gradient = _flat_gradient(loss, self._parameters[span])
            start = int(self._parameters[span][0].storage_offset())
            weights, mean, square = (
                vector[start : start + len(gradient)]
                for vector in (self.weights, self._mean, self._square)
            )
            _step(weights, mean, square, gradient, number, learning_rate)

        return minimize

    def state_dict(self) -> dict[str, Tensor]:
        return {"mean": self._mean, "square": self._square, "steps": torch.tensor(self._steps)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._mean.copy_(state["mean"])
        self._square.copy_(state["square"])
        self._steps = int(state["steps"])


def _flat_gradient(loss: Tensor, parameters: Sequence[nn.Parameter]) -> Tensor:
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return torch.cat(list(map(_in_memory_order, gradients, parameters)))


def _in_memory_order(gradient: Tensor, parameter: Tensor) -> Tensor:
    if not parameter.is_contiguous():
        gradient = gradient.permute(sorted(range(parameter.ndim), key=parameter.stride)[::-1])
    return gradient.to_dense().reshape(-1)


def _step(
    weights: Tensor,
    mean: Tensor,
    square: Tensor,
    gradient: Tensor,
    number: int,
    learning_rate: float,
) -> None:
    correction = math.sqrt(1 - _BETA2**number)
    mean.lerp_(gradient, 1 - _BETA1)
    square.mul_(_BETA2).addcmul_(gradient, gradient, value=1 - _BETA2)
    weights.addcdiv_(
        mean,
        square.add(_ABOVE_ZERO).sqrt_().add_(_EPSILON * correction),
        value=-learning_rate * correction / (1 - _BETA1**number),
    )
