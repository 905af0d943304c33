"""Torch's Adam, over one flat vector of weights."""

import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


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
        self._steps = 0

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

    def step(self, gradient: Tensor, learning_rate: float) -> None:
        """Call `claim` first, if another optimizer shares the parameters."""
        if self._max_norm is not None:
            gradient = gradient * (self._max_norm / (gradient.norm() + 1e-6)).clamp(max=1.0)
        fused = self.weights.is_cpu or self.weights.is_cuda
        steps = torch.tensor(float(self._steps), device=self.weights.device if fused else None)
        adam(
            [self.weights],
            [gradient],
            [self._mean],
            [self._square],
            [],
            [steps],
            fused=fused,
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )
        self._steps += 1  # counted here, since torch's float32 count stops at 2^24

    def state_dict(self) -> dict[str, Tensor]:
        return {"mean": self._mean, "square": self._square, "steps": torch.tensor(self._steps)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._mean.copy_(state["mean"])
        self._square.copy_(state["square"])
        self._steps = int(state["steps"])


def flat_gradient(loss: Tensor, parameters: Sequence[nn.Parameter]) -> Tensor:
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return torch.cat(list(map(_in_memory_order, gradients, parameters)))


def _in_memory_order(gradient: Tensor, parameter: Tensor) -> Tensor:
    if not parameter.is_contiguous():
        gradient = gradient.permute(sorted(range(parameter.ndim), key=parameter.stride)[::-1])
    return gradient.to_dense().reshape(-1)
