"""Small building blocks."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import handle_torch_function, has_torch_function

# No network learns from an unscaled input beyond this. Every float32 above it is a whole number.
_HUGE = 2.0**23
_STAND_IN = 10.0  # beyond this, `train` and `doctor` ask for `normalize`, so it is otherwise unused
_WORTH_A_LOOK = 2**18  # values, which a look at their range may save from being copied


def normal_linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    """Weights from N(0, gain² / inputs), and no bias to begin with."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=gain / math.sqrt(inputs))
    nn.init.zeros_(layer.bias)
    return layer


def layer_norm(x: Tensor) -> Tensor:
    """Zero mean and unit variance over the last axis, with no parameters."""
    return F.layer_norm(x, (x.shape[-1],))


def without_huge(x: Tensor) -> Tensor:
    """±10 in place of values beyond ±2^23, such as float.MaxValue, and all others exactly.

    It is arithmetic, not `where`, so that every engine's model runtime can do it.
    """
    if x.dtype == torch.uint8:
        return x
    if not has_torch_function((x,)) and x.numel() >= _WORTH_A_LOOK:
        low, high = x.amin(), x.amax()
        if low >= -_HUGE and high <= _HUGE:
            return x
    bounded = x.clamp(-_HUGE, _HUGE)
    side = (x - bounded).clamp_(-1.0, 1.0)  # exactly -1, 0 or 1
    return side.mul_(_STAND_IN - _HUGE).add_(bounded)


def join(parts: list[Tensor], axis: int = 1) -> Tensor:
    """`torch.cat` that does not copy a lone tensor."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


class SwishLayers(nn.ModuleList):
    """`count` times (linear, Swish). With a count of 0 the input passes through."""

    def __init__(self, inputs: int, width: int, count: int, gain: float = 1.0) -> None:
        super().__init__(normal_linear(width if i else inputs, width, gain) for i in range(count))
        self.output_size = width if count else inputs

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = F.silu(layer.forward(x))
        return x


class HyperLayer(nn.Module):
    """A (linear, Swish) layer whose weights are computed from the goal, row by row."""

    def __init__(self, inputs: int, width: int, goal_size: int) -> None:
        super().__init__()
        self.inputs, self.width = inputs, width
        self.goal_layers = SwishLayers(goal_size, width, 2)
        self.generator = nn.Linear(width, inputs * width)
        bound = math.sqrt(1 / (width * inputs))
        nn.init.uniform_(self.generator.weight, -bound, bound)
        nn.init.zeros_(self.generator.bias)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, goal: Tensor) -> Tensor:
        weights = self.generator(layer_norm(self.goal_layers(goal)))
        product = x.unsqueeze(1) @ weights.reshape(-1, self.inputs, self.width)
        return F.silu(product.squeeze(1) + self.bias)


class Memory(nn.LSTM):
    """One LSTM layer whose state is a single tensor: h, then c."""

    def __init__(self, inputs: int, memory_size: int) -> None:
        super().__init__(inputs, memory_size // 2, batch_first=True)
        for name, parameter in self.named_parameters():
            gates = parameter.detach().chunk(4)  # input, forget, cell, output
            if name.startswith("weight"):
                for gate in gates:
                    nn.init.xavier_uniform_(gate)
            else:
                nn.init.zeros_(parameter)
                nn.init.ones_(gates[1])

    def advance(
        self, x: Tensor, memory: Tensor | None, sequence_length: int
    ) -> tuple[Tensor, Tensor]:
        """[B*T, inputs] and [B, M], or None for a fresh start, to [B*T, M/2] and [B, M]."""
        if has_torch_function((x,)):  # A tracer gets the whole step, to write as one LSTM node.
            step: tuple[Tensor, Tensor] = handle_torch_function(
                Memory.advance, (x,), self, x, memory, sequence_length
            )
            return step
        if memory is None:
            memory = x.new_zeros(len(x) // sequence_length, 2 * self.hidden_size)
        h, c = memory.flatten(1).chunk(2, 1)  # a model's memory is [B, 1, M]
        if sequence_length == 1:  # The cell has far less fixed cost than the sequence kernel.
            h, c = torch.lstm_cell(x, (h, c), *self.parameters())
            return h, torch.cat([h, c], 1)
        sequences = x.reshape(-1, sequence_length, self.input_size)
        output, (h, c) = self(sequences, (h[None].contiguous(), c[None].contiguous()))
        return output.reshape(-1, self.hidden_size), torch.cat([h[0], c[0]], 1)
