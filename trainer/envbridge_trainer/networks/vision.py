"""Encoders of cameras and grids, one for each `vis_encode_type`."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.specs import ObservationSpec
from envbridge_trainer.networks.devices import cpu_has_bfloat16
from envbridge_trainer.networks.layers import normal_linear

_SMALLEST_SIDE = {"simple": 20, "nature_cnn": 36, "resnet": 15, "match3": 5, "fully_connected": 1}
# A minibatch of this many values gains more from bfloat16 than converting the weights costs.
_BFLOAT16_PIXELS = 2**20
_LIGHT_CELLS = 144  # up to so many, an encoder learns faster on a tape than in torch

# (channels, kernel, stride) of each convolution
_CONVOLUTIONS: dict[str, list[tuple[int, int, int]]] = {
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "match3": [(35, 3, 1), (144, 3, 1)],
    "fully_connected": [],
}


def widened(observations: Tensor) -> Tensor:
    """8-bit pixels as float32 in 0..1. Anything else is left as it is."""
    if observations.dtype == torch.uint8:
        return observations.float().div_(255)
    return observations


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second.forward(F.silu(self.first(F.silu(x))))


class ImageEncoder(nn.Module):
    """[N, C, H, W], float32 in 0..1 or uint8, to [N, output_size]."""

    def __init__(self, spec: ObservationSpec, kind: str, output_size: int) -> None:
        super().__init__()
        _check_size(spec, kind)
        channels = spec.shape[0]
        self.stack = _resnet(channels) if kind == "resnet" else _convolutions(channels, kind)
        with torch.no_grad():
            features = self.stack(torch.zeros(1, *spec.shape)).numel()
        self.dense = normal_linear(features, output_size, gain=1.41)
        self.activation = nn.ReLU() if kind == "resnet" else nn.LeakyReLU()
        # On the CPU it speeds up 3x3 convolutions. With the large strides of the other types, it
        # pays only if the pixels are reordered once for many passes, as a rollout does.
        self.channels_last = kind in ("resnet", "match3")
        self.is_light = kind != "resnet" and spec.shape[1] * spec.shape[2] <= _LIGHT_CELLS

    def forward(self, image: Tensor) -> Tensor:
        if self.channels_last and image.is_cpu:
            image = image.contiguous(memory_format=torch.channels_last)
        # Decisions stay exact, and so do exports, which are made from a frozen copy.
        learns = self.dense.weight.requires_grad and not torch.is_inference_mode_enabled()
        large = image.shape.numel() >= _BFLOAT16_PIXELS
        if learns and large and not self.is_light and image.is_cpu and cpu_has_bfloat16():
            with torch.autocast("cpu", torch.bfloat16):
                return self._encode(image).float()
        return self._encode(image)

    def _encode(self, image: Tensor) -> Tensor:
        encoding: Tensor = self.activation(self.dense(self.stack(widened(image)).flatten(1)))
        return encoding


def _convolutions(channels: int, kind: str) -> nn.Sequential:
    stack = nn.Sequential()
    for width, kernel, stride in _CONVOLUTIONS[kind]:
        stack.append(nn.Conv2d(channels, width, kernel, stride))
        stack.append(nn.LeakyReLU(inplace=True))
        channels = width
    return stack


def _resnet(channels: int) -> nn.Sequential:
    stack = nn.Sequential()
    for width in (16, 32, 32):
        stack.append(nn.Conv2d(channels, width, 3, padding=1))
        stack.append(nn.MaxPool2d(3, stride=2))
        stack.append(ResidualBlock(width))
        stack.append(ResidualBlock(width))
        channels = width
    return stack.append(nn.SiLU())


def _check_size(spec: ObservationSpec, kind: str) -> None:
    _, height, width = spec.shape
    fitting = [name for name, side in _SMALLEST_SIDE.items() if side <= min(height, width)]
    if kind not in fitting:
        raise EnvbridgeError(
            f"Sensor {spec.name!r} is {width} wide and {height} high, but vis_encode_type {kind} "
            f"needs at least {_SMALLEST_SIDE[kind]} each way. Enlarge the sensor, or set "
            f"vis_encode_type to one that fits: {', '.join(fitting)}."
        )
