"""DSAC's networks: layers with layer norm, and critics that predict a distribution of returns.

In shapes, N counts rows, K the critics, D the branches, M the choices valued in each, B the bins.
"""

from collections.abc import Iterable
from itertools import accumulate
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from envbridge_protos.specs import ActionSpec
from envbridge_trainer.networks.distributions import Actions
from envbridge_trainer.networks.twin_q import TwinLinear
from envbridge_trainer.settings import NetworkSettings

_BINS, LARGEST_VALUE = 51, 5.0


def _activate(x: Tensor) -> Tensor:
    return F.relu(F.layer_norm(x, (x.shape[-1],)))


class NormedLayers(nn.ModuleList):
    """Linear layers, each followed by layer norm and ReLU. Traces that are 0 may be left out."""

    def forward(self, x: Tensor) -> Tensor:
        for layer in cast(Iterable[nn.Linear], self):
            size = x.shape[-1]
            weight = layer.weight if size == layer.in_features else layer.weight[:, 0:size]
            x = _activate(F.linear(x, weight, layer.bias))
        return x


class Critics(nn.Module):
    """Networks from an encoded state and an action to logits over the bins of the return.

    Continuous actions get two, since their gradient would climb the errors of a single one. With
    choices alone one serves, at half the cost.
    """

    bins: Tensor
    branch_of: Tensor  # each choice's branch
    number_of: Tensor  # each choice's number within its branch
    first_input: Tensor  # [D, 1]: the input that stands for each branch's first choice

    def __init__(
        self, present: int, traces: int, actions: ActionSpec, settings: NetworkSettings
    ) -> None:
        """A state has `present` values, which `traces` more may follow."""
        super().__init__()
        continuous, branches = actions
        self.count, self._present, width = 2 if continuous else 1, present, settings.hidden_units
        self.inputs = present + continuous + sum(branches)
        sizes = [self.inputs] + [width] * (settings.num_layers - 1)
        self.layers = nn.ModuleList(TwinLinear(size, width, size, self.count) for size in sizes)
        self.traces = nn.Parameter(torch.zeros(self.count, traces, width)) if traces else None
        small = 100 * width  # a fan-in that makes the first distributions nearly uniform
        self.head = TwinLinear(width, _BINS, small, self.count)
        firsts = list(accumulate(branches, initial=present + continuous))[:-1]
        constants = {
            "bins": torch.linspace(-LARGEST_VALUE, LARGEST_VALUE, _BINS),
            "branch_of": torch.tensor([i for i, n in enumerate(branches) for _ in range(n)]).long(),
            "number_of": torch.tensor([k for size in branches for k in range(size)]).long(),
            "first_input": torch.tensor(firsts).long().unsqueeze(1),
        }
        for name, tensor in constants.items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, state: Tensor, actions: Actions) -> Tensor:
        """[K, N, B]."""
        return self._logits(self._first_layer(state, actions))

    def value(self, logits: Tensor) -> Tensor:
        """The mean of each distribution."""
        return (logits.softmax(-1) * self.bins).sum(-1)

    def choice_values(self, state: Tensor, actions: Actions, choices: Tensor) -> Tensor:
        """The value of each of `choices`, [N, D, M], with the rest of the action as it is."""

        def effect(of: Tensor) -> Tensor:
            inputs = (of + self.first_input).flatten()
            weight = self.get_parameter("layers.0.weight")
            return weight.index_select(1, inputs).view(self.count, *of.shape, -1)

        as_taken = self._first_layer(state, actions).view(self.count, len(state), 1, 1, -1)
        changed = as_taken - effect(actions.discrete.unsqueeze(2)) + effect(choices)
        return self.value(self._logits(changed.flatten(1, 3))).mean(0).view(choices.shape)

    def histogram(self, value: Tensor) -> Tensor:
        """[N] to [N, B]: a narrow Gaussian around each value (Farebrother et al., 2024)."""
        deviation = 0.75 * 2 * LARGEST_VALUE / (_BINS - 1)
        return (((self.bins - value.unsqueeze(1)) / deviation).square() * -0.5).softmax(1)

    def joined(self, state: Tensor, actions: Actions) -> Tensor:
        """[N, inputs]: the state without its traces, and the action with its choices one-hot."""
        one_hot = (actions.discrete.index_select(1, self.branch_of) == self.number_of).float()
        return torch.cat([state[:, 0 : self._present], actions.continuous, one_hot], 1)

    def _first_layer(self, state: Tensor, actions: Actions) -> Tensor:
        x: Tensor = self.layers[0](self.joined(state, actions).expand(self.count, -1, -1))
        if self.traces is None or state.shape[1] == self._present:
            return x
        traces = state[:, self._present : state.shape[1]]
        return torch.baddbmm(x, traces.expand(self.count, -1, -1), self.traces)

    def _logits(self, x: Tensor) -> Tensor:
        for layer in list(self.layers)[1:]:
            x = layer.forward(_activate(x))
        return self.head.forward(_activate(x))
