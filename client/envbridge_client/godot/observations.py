"""Each kind of observation: the sensor that it becomes, and how its values are read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envbridge_client.godot.frames import quote, whole_number
from envbridge_client.sensors import Sensor
from envbridge_protos.errors import ProtocolError
from envbridge_protos.godot import ONE_HOT
from envbridge_protos.limits import Limits

SCRIPT_ERROR = "Look for a script error in Godot's output."
_MOST_CHANNELS = 4
_MOST_DIMENSIONS = 8


@dataclass(frozen=True)
class BoxObservation:
    """Numbers in any arrangement, which become one vector."""

    name: str
    shape: tuple[int, ...]  # as the trainer gets it

    def sensor(self) -> Sensor:
        return Sensor.vector(*self.shape, name=self.name)

    def read(self, values: Sequence[Any]) -> NDArray[Any]:
        """From one value per agent to [agents, *shape]."""
        batch = numbers(values)
        if batch is not None and batch.size == len(values) * self.shape[0]:
            return batch.reshape(len(values), *self.shape)
        return np.stack([self._read_one(value) for value in values])

    def _read_one(self, value: Any) -> NDArray[Any]:
        if (row := numbers(value)) is None:
            raise self._wrong(value, "Send only numbers, such as a vector's x and y one by one.")
        if row.size != self.shape[0]:
            raise ProtocolError(
                f"The observation {self.name!r} has {row.size} values, but was declared with "
                f"{self.shape[0]}. Make get_obs return the same number every time."
            )
        return row.ravel()

    def _wrong(self, value: Any, fix: str) -> ProtocolError:
        return ProtocolError(f"The observation {self.name!r} is {quote(value)}. {fix}")


class DiscreteObservation(BoxObservation):
    """One of several cases. They have no order, so the network gets a one-hot vector."""

    def sensor(self) -> Sensor:
        return Sensor.vector(*self.shape, name=self.name + ONE_HOT)

    def read(self, values: Sequence[Any]) -> NDArray[Any]:
        batch = np.zeros((len(values), *self.shape), np.float32)
        for row, value in zip(batch, values, strict=True):
            case = numbers(value)
            if case is None or case.size != 1 or not 0 <= case.item() < len(row) or case.item() % 1:
                raise self._wrong(value, f"Send a whole number from 0 to {len(row) - 1}.")
            row[int(case.item())] = 1
        return batch


class RepeatedObservation(BoxObservation):
    """A list of things whose length varies, padded with zeros."""

    def sensor(self) -> Sensor:
        return Sensor.entities(*self.shape, name=self.name)

    def read(self, values: Sequence[Any]) -> NDArray[Any]:
        most, width = self.shape
        batch = np.zeros((len(values), most, width), np.float32)
        for padded, value in zip(batch, values, strict=True):
            rows = numbers(value) if isinstance(value, list) else None
            if rows is None or rows.size != len(rows) * width or len(rows) > most:
                raise self._wrong(value, f"Send up to {most} rows of {width} numbers each.")
            padded[: len(rows)] = rows.reshape(len(rows), width)
        return batch


class ImageObservation(BoxObservation):
    """Hex text. The bytes run height, width, channel, whatever order the shape is declared in."""

    def sensor(self) -> Sensor:
        return Sensor.image(*self.shape, name=self.name)

    def read(self, values: Sequence[Any]) -> NDArray[Any]:
        channels, height, width = self.shape
        pixels = np.frombuffer(b"".join(map(self._bytes, values)), np.uint8)
        return pixels.reshape(len(values), height, width, channels).transpose(0, 3, 1, 2)

    def _bytes(self, value: Any) -> bytes:
        try:
            data = bytes.fromhex(value)
        except (TypeError, ValueError):
            raise self._wrong(value, "An image must be its bytes as hex text.") from None
        if len(data) != math.prod(self.shape):
            raise ProtocolError(
                f"The image {self.name!r} has {len(data)} bytes, but was declared with channels, "
                f"height and width {self.shape}. Check the camera's size and transparency."
            )
        return data


def read_observation(name: str, space: dict[str, Any], limits: Limits) -> BoxObservation:
    """From one entry of an agent's observation space."""
    what, kind, size = f"the observation {name!r}", space.get("space"), space.get("size")
    sizes = size if isinstance(size, list) and 0 < len(size) <= _MOST_DIMENSIONS else [size]
    shape = [whole_number(each, f"The size of {what}", int(kind != "box")) for each in sizes]
    total = math.prod(shape)
    observation: BoxObservation
    if kind == "box" and "2d" in name and len(shape) == 3:
        observation = ImageObservation(name, _image_shape(name, shape))
    elif kind == "box":
        observation = BoxObservation(name, (total,))
    elif kind == "discrete":
        observation = DiscreteObservation(name, (total,))
    elif kind == "repeated":
        most = whole_number(space.get("max_length"), f"The max_length of {what}")
        observation = RepeatedObservation(name, (most, total))
    else:
        raise ProtocolError(
            f"The space of {what} is {quote(kind)}. Declare it as box, discrete or repeated."
        )
    limits.check("observation_size", math.prod(observation.shape), f"The size of {what}")
    return observation


def numbers(values: Any) -> NDArray[np.float32] | None:
    """Booleans count as 1 and 0, and null as NaN, which the trainer screens out."""
    try:
        with np.errstate(over="ignore"):
            return np.array(values, np.float32)
    except (TypeError, ValueError, OverflowError):
        return None


def _image_shape(name: str, declared: list[int]) -> tuple[int, ...]:
    """Godot 4 declares channels, height, width. Godot 3 declares width, height, channels."""
    for shape in (declared, declared[::-1]):
        if shape[0] <= _MOST_CHANNELS and all(shape):
            return tuple(shape)
    raise ProtocolError(
        f"The image {name!r} has the size {declared}. Declare channels (1 to 4), height and "
        "width, or take 2d out of its name if it is no image."
    )
