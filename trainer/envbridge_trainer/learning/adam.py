"""Adam over one flat vector."""

import math
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


class Adam:
    """`torch.optim.Adam` with its defaults, in six tensor operations however many layers there are.

    On small minibatches torch's own spends more time in Python than the backward pass takes, and
    making the first one imports the compiler, which takes over a second.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], max_norm: float | None = None) -> None:
        """Parameters must be on their device already. They become views of the flat vector."""
        self._parameters = list(parameters)
        self._max_norm = max_norm
        self._weights = self._parameters[0].new_empty(sum(p.numel() for p in self._parameters))
        self._gradient, self._mean, self._square = (torch.zeros_like(self._weights) for _ in "123")
        self._steps = 0
        offset = 0
        for parameter in self._parameters:
            layout = parameter.shape, parameter.stride(), offset
            parameter.data = self._weights.as_strided(*layout).copy_(parameter.detach())
            parameter.grad = self._gradient.as_strided(*layout)
            offset += parameter.numel()

    def minimize(self, loss: Tensor, learning_rate: float) -> None:
        """One step down the gradient of `loss`. Other parameters gather no gradient."""
        self._gradient.zero_()
        torch.autograd.backward(loss, inputs=self._parameters)
        if self._max_norm is not None:
            self._gradient *= (self._max_norm / (self._gradient.norm() + 1e-6)).clamp(max=1.0)
        self._steps += 1
        correction = math.sqrt(1 - _BETA2**self._steps)
        self._mean.lerp_(self._gradient, 1 - _BETA1)
        self._square.mul_(_BETA2).addcmul_(self._gradient, self._gradient, value=1 - _BETA2)
        self._weights.addcdiv_(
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
