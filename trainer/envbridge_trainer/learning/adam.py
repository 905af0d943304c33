"""Adam over one flat vector."""

import itertools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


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
    """`torch.optim.Adam` with its defaults, in six tensor operations however many layers there are.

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
        self._steps = 0
        self._gradients = _views(self._gradient, self._parameters)
        self._attach_gradients()

    def minimize(self, loss: Tensor, learning_rate: float) -> None:
        """One step down the gradient of `loss`. Other parameters gather no gradient."""
        if any(p.grad is not own for p, own in zip(self._parameters, self._gradients, strict=True)):
            flatten(self._parameters, self.weights)
            self._attach_gradients()
        self._gradient.zero_()
        torch.autograd.backward(loss, inputs=self._parameters)
        if self._max_norm is not None:
            self._gradient *= (self._max_norm / (self._gradient.norm() + 1e-6)).clamp(max=1.0)
        self._steps += 1
        correction = math.sqrt(1 - _BETA2**self._steps)
        self._mean.lerp_(self._gradient, 1 - _BETA1)
        self._square.mul_(_BETA2).addcmul_(self._gradient, self._gradient, value=1 - _BETA2)
        self.weights.addcdiv_(
            self._mean,
            self._square.sqrt().add_(_EPSILON * correction),
            value=-learning_rate * correction / (1 - _BETA1**self._steps),
        )

    def state_dict(self) -> dict[str, Tensor]:
        return {"mean": self._mean, "square": self._square, "steps": torch.tensor(self._steps)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._mean.copy_(state["mean"])
        self._square.copy_(state["square"])
        self._steps = int(state["steps"])

    def _attach_gradients(self) -> None:
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient
