"""Small encoders of cameras, grids, lists and boards, for learners that replay steps often."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from envbridge_protos.specs import ObservationSpec
from envbridge_trainer.networks.layers import join, layer_norm, normal_linear
from envbridge_trainer.networks.sensors import blank_encoding, check_sensors
from envbridge_trainer.networks.vision import widened

_IMAGE_FEATURES, _IMAGE_GAIN = 32, 0.3
_ENTITY_FEATURES = 32
_BOARD_FEATURES, _PATTERNS, _PATTERN_SIDE, _CELL_FEATURES = 64, 32, 5, 6


class SmallImageEncoder(nn.Module):
    """One linear layer. [N, C, H, W] to [N, output_size].

    It adds what the image's keypoints leave out. Its output is kept small, since a network can
    memorize a few steps by their pixels long before it can generalize from them.
    """

    output_size = _IMAGE_FEATURES

    def __init__(self, spec: ObservationSpec) -> None:
        super().__init__()
        self.dense = normal_linear(math.prod(spec.shape), self.output_size)

    def forward(self, image: Tensor) -> Tensor:
        return F.relu(layer_norm(self.dense.forward(widened(image).flatten(1)))) * _IMAGE_GAIN


class PooledEntityEncoder(nn.Module):
    """Two layers on each entity, then the maximum over those that are present.

    Rows come from `EntityMoments`, so their last column is 1 for an entity and 0 for padding.
    """

    output_size = _ENTITY_FEATURES

    def __init__(self, spec: ObservationSpec) -> None:
        super().__init__()
        self.columns = spec.shape[1]
        self.first = normal_linear(self.columns + 1, _ENTITY_FEATURES, gain=math.sqrt(2))
        self.second = normal_linear(_ENTITY_FEATURES, _ENTITY_FEATURES)

    def forward(self, rows: Tensor) -> Tensor:
        present = rows.narrow(2, self.columns, 1)
        x = layer_norm(self.second.forward(F.relu(self.first.forward(rows))))
        return (F.relu(x) * present).amax(1)


class BoardEncoder(nn.Module):
    """Convolutions and a linear layer, so that a pattern is learned for all places at once.

    The patterns are reduced to a few features for each cell, which the last layer cannot overfit.
    A vector is read as one long row, since its width is unknown. A board that was sent row by row
    then still has the same patterns everywhere. Its positive and its negative values each get a
    channel, since they are often the two players' pieces.
    """

    output_size = _BOARD_FEATURES

    def __init__(self, spec: ObservationSpec) -> None:
        super().__init__()
        self._is_vector = spec.kind == "vector"
        channels, *sides = (2, 1, *spec.shape) if self._is_vector else spec.shape
        kernel = (1, _PATTERN_SIDE**2) if self._is_vector else (_PATTERN_SIDE, _PATTERN_SIDE)
        self._shape = -1, channels, *sides
        self.patterns = nn.Conv2d(
            channels, _PATTERNS, kernel, padding=(kernel[0] // 2, kernel[1] // 2)
        )
        self.cells = nn.Conv2d(_PATTERNS, _CELL_FEATURES, 1)
        self.dense = normal_linear(_CELL_FEATURES * math.prod(sides), self.output_size)

    def forward(self, board: Tensor) -> Tensor:
        if self._is_vector:
            board = F.relu(torch.cat([board, board * -1.0], 1)).reshape(self._shape)
        found = F.relu(self.cells.forward(F.relu(self.patterns.forward(widened(board)))))
        return F.relu(layer_norm(self.dense.forward(found.flatten(1))))


class CompactEncoder(nn.Module):
    """A `SensorEncoder` that joins each sensor's encoding in order. Vectors pass through."""

    goal_size = 0  # a goal is read as any other sensor
    goals: Sequence[int] = ()

    def __init__(self, specs: Sequence[ObservationSpec], boards: Sequence[int] = ()) -> None:
        super().__init__()
        check_sensors(specs)
        self.widths: dict[int, int] = {}
        self.encoders = nn.ModuleDict()
        for i, spec in enumerate(specs):
            if i in boards:
                self.encoders[str(i)], self.widths[i] = BoardEncoder(spec), _BOARD_FEATURES
            elif spec.kind == "vector":
                self.widths[i] = spec.shape[0]
            elif spec.kind != "empty":
                encoder = (SmallImageEncoder if spec.kind == "image" else PooledEntityEncoder)(spec)
                self.encoders[str(i)], self.widths[i] = encoder, encoder.output_size
        self.output_size = max(1, sum(self.widths.values()))

    def forward(self, obs: Sequence[Tensor]) -> tuple[Tensor, None]:
        """From `Policy.inputs` to [N, output_size]."""
        parts = {i: obs[i] for i in self.widths}
        for key, encoder in self.encoders.items():
            parts[int(key)] = encoder(parts[int(key)])
        return join(list(parts.values())) if parts else blank_encoding(obs), None
