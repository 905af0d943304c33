"""Self-attention over a set of entities, for buffer sensors."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import has_torch_function

from envbridge_trainer.networks.layers import join, layer_norm, normal_linear

EMBEDDING_SIZE = 128
_HEADS = 4
_PADDING_BELOW = 0.01  # A row whose sum of squares is smaller is padding.


def embedding_linear(inputs: int, size: int) -> nn.Linear:
    """Weights from N(0, 0.125 / size), whatever the number of inputs."""
    return normal_linear(inputs, size, gain=math.sqrt(0.125 * inputs / size))


class Attention(nn.Module):
    """One residual self-attention block, then the mean over the entities that are present."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.head_size = size // _HEADS
        self.size = self.head_size * _HEADS
        self.query = embedding_linear(size, self.size)
        self.key = embedding_linear(size, self.size)
        self.value = embedding_linear(size, self.size)
        self.out = embedding_linear(self.size, size)

    def forward(self, entities: Tensor, absent: Tensor) -> Tensor:
        """[N, E, size] and [N, E], 1.0 where a row is padding, to [N, size]."""
        count = entities.shape[1]
        by_head = (-1, count, _HEADS, self.head_size)
        x = layer_norm(entities)
        query = self.query(x).reshape(by_head).permute(0, 2, 1, 3)
        key = self.key(x).reshape(by_head).permute(0, 2, 3, 1)
        value = self.value(x).reshape(by_head).permute(0, 2, 1, 3)
        # Spelled out: torch's fused attention has no second derivative for gradient penalties.
        scores = query @ key / math.sqrt(self.size) + absent.reshape(-1, 1, 1, count) * -1e6
        mixed = (scores.softmax(3) @ value).permute(0, 2, 1, 3).reshape(-1, count, self.size)
        x = layer_norm(self.out(mixed) + x)
        present = 1.0 - absent
        total: Tensor = (x * present.reshape(-1, count, 1)).sum(1)
        return total / (present.sum(1, keepdim=True) + 1e-7)


class EntityEncoder(nn.Module):
    """Embeds each row of each buffer sensor, together with what the other sensors see."""

    def __init__(self, row_sizes: Sequence[int], context_size: int) -> None:
        super().__init__()
        self.context = embedding_linear(context_size, EMBEDDING_SIZE) if context_size else None
        extra = EMBEDDING_SIZE if context_size else 0
        self.embeddings = nn.ModuleList(
            embedding_linear(extra + size, EMBEDDING_SIZE) for size in row_sizes
        )
        self.attention = Attention(EMBEDDING_SIZE)

    def forward(self, buffers: Sequence[Tensor], context: Tensor | None) -> Tensor:
        absent = [((rows * rows).sum(2) < _PADDING_BELOW).float() for rows in buffers]
        own = None if self.context is None else F.silu(self.context(context))
        entities = [
            F.silu(_embed(layer, own, rows))
            for layer, rows in zip(self.embeddings, buffers, strict=True)
        ]
        return self.attention.forward(join(entities), join(absent))


def _embed(layer: Any, own: Tensor | None, rows: Tensor) -> Tensor:
    """`layer` on each of `rows` [N, E, F], with its agent's `own` [N, size] in front of it."""
    embedded: Tensor
    if own is None:
        embedded = layer(rows)
    elif has_torch_function((rows,)):  # a traced graph cannot hold a part of a weight
        own = own.reshape(-1, 1, EMBEDDING_SIZE).expand(-1, rows.shape[1], -1)
        embedded = layer(torch.cat([own, rows], 2))
    else:  # the same, with one product for all of an agent's rows
        shared = F.linear(own, layer.weight[:, :EMBEDDING_SIZE], layer.bias)
        embedded = F.linear(rows, layer.weight[:, EMBEDDING_SIZE:]) + shared.unsqueeze(1)
    return embedded
