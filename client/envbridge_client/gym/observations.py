"""An observation space as sensors: one for each leaf."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from envbridge_client.errors import UsageError
from envbridge_client.gym.spaces import Path, leaves, pick
from envbridge_client.sensors import Sensor

MASK_KEY = "action_mask"
_SMALLEST_SIDE = 20  # that the default image encoder takes; smaller boards are flattened
_VECTORS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)

_Convert = Callable[[Any], NDArray[Any]]


class ObservationLayout:
    def __init__(self, space: Space[Any]) -> None:
        self.sensors: list[Sensor] = []
        self._parts: list[tuple[Path, _Convert]] = []
        for path, leaf in leaves(space):
            if path[:1] != (MASK_KEY,):
                sensor, convert = _sensor(".".join(map(str, path)) or "observation", leaf)
                self.sensors.append(sensor)
                self._parts.append((path, convert))
        if not self.sensors:
            raise UsageError(f"The observation space {space} is empty. Add something to observe.")

    def batch(self, observations: Sequence[Any]) -> list[NDArray[Any]]:
        """An array per sensor, with a row per observation."""
        try:
            return [
                np.array([convert(pick(each, path)) for each in observations])
                for path, convert in self._parts
            ]
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(
                f"An observation does not fit the observation space ({error!r}). "
                "Change one or the other."
            ) from None


def _sensor(name: str, space: Space[Any]) -> tuple[Sensor, _Convert]:
    if not isinstance(space, _VECTORS):
        raise UsageError(
            f"The observation {name!r} is a {type(space).__name__} space. Wrap the environment so "
            "that it is a Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of those."
        )
    if not isinstance(space, spaces.Box):
        return Sensor.vector(spaces.flatdim(space), name=name), _one_hot(name, space)
    if 2 <= len(space.shape) <= 4 and space.low.min() >= 0:
        shape = _channels_first(space.low).shape
        is_bytes = space.dtype == np.uint8 and space.high.max() > 1
        if min(shape[1:]) >= _SMALLEST_SIDE and (is_bytes or space.high.max() <= 1):
            dtype = np.uint8 if is_bytes else np.float32
            sensor = Sensor.image(*shape, png=bool(is_bytes), name=name)
            return sensor, lambda value: _channels_first(np.asarray(value, dtype))
    size = spaces.flatdim(space)
    return Sensor.vector(size, name=name), lambda value: np.asarray(value, np.float32).reshape(size)


def _one_hot(name: str, space: Space[Any]) -> _Convert:
    flatten: _Convert = partial(spaces.flatten, space)  # type: ignore[assignment]
    start = getattr(space, "start", 0)

    def convert(value: Any) -> NDArray[Any]:
        if np.any(np.asarray(value) < start):  # it would wrap round to another value's place
            raise ValueError(f"{name} is {value}, outside {space}")
        return flatten(value)

    return convert


def _channels_first(image: NDArray[Any]) -> NDArray[Any]:
    """From (H, W), (H, W, C), (C, H, W), or a stack of such frames. The shorter end is C."""
    if image.ndim == 2:
        return image[None]
    if image.shape[-1] < image.shape[-3]:
        image = np.moveaxis(image, -1, -3)
    return image.reshape(-1, *image.shape[-2:])
