"""Running standardization of vector sensors, and a bound on huge values in all others."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from envbridge_protos.specs import ObservationSpec
from envbridge_server.observation_sizes import MARKERS_BEYOND
from envbridge_trainer.data import reduced_sensors
from envbridge_trainer.networks.layers import without_huge
from envbridge_trainer.networks.reduction import reduce

CLIP = 5.0
_SMALLEST_VARIANCE = 1e-20
_VALUES_AT_ONCE = 2**17  # so that the float64 copies stay in the cache
_LARGEST_KEYPOINT_SCALE = 1000.0

# For `RobustMoments`.
_OUTLIER_DEVIATIONS = 10.0
_YOUNG = 256  # below this count, an input's deviation is still a guess
_EVERY, _WINDOW, _WINDOWS = 7, 256, 3  # each 7th row is kept, for three windows of 256 rows
_LASTING_SHARE = 0.05  # of each window. Rarer values would be near `CLIP` on any scale.
_FAR_TOO_WIDE, _SMALLEST_RANGE = 1000.0, 0.01


class RunningMoments(nn.Module):
    """clip((x - mean) * scale, ±5), where scale is 1 / standard deviation.

    Each input has its own count, so that one added to a trained network adapts at once.
    """

    mean: Tensor
    scale: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("count", torch.ones(size, dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean).mul_(self.scale).clamp_(-CLIP, CLIP)

    def update(self, batch: Tensor) -> None:
        """Welford's update for a batch, in float64 and so on the CPU: MPS has no float64."""
        x, mean, scale = (t.detach().cpu().double() for t in (batch, self.mean, self.scale))
        count = self.count.cpu()
        counted = self._counted(x, mean, scale)
        offsets = (x - mean).masked_fill_(~counted, 0)
        total = count + counted.sum(0)
        shift = offsets.sum(0) / total
        variance = (count / scale.square() + offsets.square_().sum(0)) / total - shift.square()
        self.mean.copy_((mean + shift).float())
        self.scale.copy_(scale_for(variance))
        self.count.copy_(total)

    def _counted(self, x: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
        # Counting a marker such as float.MaxValue would flatten its input for the rest of the run.
        return x.abs() <= MARKERS_BEYOND


class RobustMoments(RunningMoments):
    """Leaves out outliers, such as the position of a body that the physics has flung away.

    Outliers that keep coming for thousands of steps are a change of scale, and that input then
    starts again from its recent values. So does one that has come to vary a thousand times less
    than it did. Lesser narrowing is left alone: a policy that improves sees fewer states, and
    would lose its skill if its inputs were stretched.
    """

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._recent = torch.zeros(0, size)
        self._to_skip = 0

    def update(self, batch: Tensor) -> None:
        if not len(batch):
            return
        super().update(batch)
        self._recent = torch.cat([self._recent, batch[self._to_skip :: _EVERY].detach().cpu()])
        self._to_skip = (self._to_skip - len(batch)) % _EVERY
        while len(self._recent) >= _WINDOWS * _WINDOW:
            self._follow_change(self._recent[: _WINDOWS * _WINDOW].double())
            self._recent = self._recent[_WINDOW:]

    def _counted(self, x: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
        distance, limit = (x - mean).abs(), _outlier_limit(scale)
        if (young := self.count.cpu() < _YOUNG).any():
            usual = distance.kthvalue(math.ceil(0.75 * len(x)), 0).values
            limit = limit.maximum(young * _OUTLIER_DEVIATIONS * usual)
        return (distance <= limit) & super()._counted(x, mean, scale)

    def _follow_change(self, recent: Tensor) -> None:
        mean, scale = self.mean.cpu().double(), self.scale.cpu().double()
        offsets = (recent - mean).masked_fill_(recent.abs() > MARKERS_BEYOND, 0)
        offsets = offsets.view(_WINDOWS, _WINDOW, -1)
        lasting = offsets.abs().topk(round(_LASTING_SHARE * _WINDOW), 1).values.amin((0, 1))
        extent = offsets.amax((0, 1)) - offsets.amin((0, 1))
        # An input that is constant, or only jitters, says nothing about its scale.
        narrower = (extent > _SMALLEST_RANGE) & (extent * _FAR_TOO_WIDE * scale < 1)
        if not (changed := (lasting > _outlier_limit(scale)) | narrower).any():
            return
        latest = offsets[-1].clamp(-3 * lasting, 3 * lasting)  # a glitch may be among them
        variance = latest.var(0) + 1 / _WINDOW  # as if it had started from a deviation of 1
        restarted = mean + latest.mean(0), scale_for(variance), torch.tensor(_WINDOW)
        for buffer, new in zip((self.mean, self.scale, self.count), restarted, strict=True):
            buffer.copy_(torch.where(changed, new.to(buffer.dtype), buffer.cpu()))


def _outlier_limit(scale: Tensor) -> Tensor:
    """At least 1, so that a flag that is rarely set still counts."""
    return (_OUTLIER_DEVIATIONS / scale).clamp(min=1.0)


class KeypointMoments(RobustMoments):
    """Keypoints are sums over many cells, whose rounding must not be stretched into a signal."""

    def update(self, batch: Tensor) -> None:
        super().update(batch)
        self.scale.clamp_(max=_LARGEST_KEYPOINT_SCALE)


class EntityMoments(RobustMoments):
    """Standardizes each column of an entity list, over the rows that are not padding.

    [N, E, F] to [N, E, F + 1]. The last column is 1 for an entity, and padding is all 0.
    """

    def forward(self, x: Tensor) -> Tensor:
        present = _present(x)
        return torch.cat([super().forward(x) * present, present], 2)

    def update(self, batch: Tensor) -> None:
        super().update(batch[_present(batch).squeeze(2).bool()])


def _present(rows: Tensor) -> Tensor:
    bounded = rows.clamp(-1.0, 1.0)
    return 1.0 - ((bounded * bounded).sum(2, keepdim=True) < 1e-20).float()


def scale_for(variance: Tensor) -> Tensor:
    return variance.clamp(min=_SMALLEST_VARIANCE).rsqrt().float()


class Normalizer(nn.Module):
    """Standardizes each vector sensor, if enabled. In any other, replaces only huge values.

    For a `compact` network it first `reduce`s the images, and it always standardizes their
    keypoints and the entity lists. `sensors` describes what `reduce` gives. The cells of `boards`
    are not standardized, since a piece must look the same on each.
    """

    def __init__(
        self,
        observation_specs: Sequence[ObservationSpec],
        enabled: bool,
        ignore_outliers: bool = False,
        compact: bool = False,
        boards: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self._raw, self._compact = observation_specs, compact
        self.sensors = reduced_sensors(self._raw) if compact else list(self._raw)
        self._moments: dict[int, RunningMoments] = {}
        self._unscaled = []
        for i, spec in enumerate(self.sensors):
            if i >= len(self._raw):
                self._moments[i] = KeypointMoments(spec.shape[0])
            elif spec.kind == "vector" and enabled and i not in boards:
                kind = RobustMoments if ignore_outliers or compact else RunningMoments
                self._moments[i] = kind(spec.shape[0])
            elif compact and spec.kind == "buffer":
                self._moments[i] = EntityMoments(spec.shape[1])
            elif spec.kind != "empty" and not (compact and spec.kind == "image"):
                self._unscaled.append(i)
        for i, moments in self._moments.items():
            self.add_module(str(i), moments)

    def reduce(self, obs: Sequence[Tensor]) -> list[Tensor]:
        """The part of `forward` that never changes. The other methods take its result, too."""
        return reduce(self._raw, obs) if self._compact else list(obs)

    def forward(self, obs: Sequence[Tensor]) -> list[Tensor]:
        normalized = self.reduce(obs)
        for i, moments in self._moments.items():
            normalized[i] = moments.forward(normalized[i])
        for i in self._unscaled:
            normalized[i] = without_huge(normalized[i])
        return normalized

    def scaled(self, sensor: int, difference: Tensor) -> Tensor:
        """A difference of two raw values of a vector sensor, in the units that `forward` gives."""
        return difference * self._moments[sensor].scale if sensor in self._moments else difference

    def update(self, obs: Sequence[Tensor]) -> None:
        obs = self.reduce(obs)
        for i, moments in self._moments.items():
            for piece in torch.split(
                obs[i], max(1, _VALUES_AT_ONCE // math.prod(obs[i].shape[1:]))
            ):
                moments.update(piece)

    def fit(self, obs: Sequence[Tensor]) -> None:
        """A first `update`, in which only the rarest hundredth of the values can be outliers.

        A good player keeps some inputs near one value most of the time.
        """
        obs = self.reduce(obs)
        for i, moments in self._moments.items():
            if isinstance(moments, RobustMoments):
                sizes = obs[i].flatten(0, -2).abs().nan_to_num(0.0, 0.0)
                sizes = sizes.masked_fill(sizes > MARKERS_BEYOND, 0)
                usual = sizes.kthvalue(math.ceil(0.99 * len(sizes)), 0).values
                moments.scale.copy_(1 / (usual / CLIP).clamp(min=1.0))
        self.update(obs)

    def count_as(self, steps: int) -> None:
        """Later updates move it as little as if it had seen so many steps."""
        for moments in self._moments.values():
            moments.count.clamp_(min=steps)
