"""What an agent sees: each sensor's declaration, and the check of a batch against it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envbridge_client.errors import UsageError
from envbridge_protos.specs import DimensionProperty, ObservationSpec, ObservationType

_PLAIN = DimensionProperty.NONE
_SPATIAL = DimensionProperty.TRANSLATIONAL_EQUIVARIANCE
_VARIABLE = DimensionProperty.VARIABLE_SIZE


@dataclass(frozen=True)
class Sensor:
    """Make one with `vector`, `goal`, `entities` or `image`."""

    spec: ObservationSpec
    png: bool = False

    @staticmethod
    def vector(size: int, *, name: str = "vector") -> "Sensor":
        return Sensor(_spec(name, (size,), (_PLAIN,), smallest=0))

    @staticmethod
    def goal(size: int, *, name: str = "goal") -> "Sensor":
        """A vector that says which task the agent has now."""
        return Sensor(_spec(name, (size,), (_PLAIN,), ObservationType.GOAL_SIGNAL))

    @staticmethod
    def entities(most: int, size: int, *, name: str = "entities") -> "Sensor":
        """Up to `most` things in any order, a row of `size` values each. Unused rows are zero."""
        return Sensor(_spec(name, (most, size), (_VARIABLE, _PLAIN)))

    @staticmethod
    def image(
        channels: int, height: int, width: int, *, png: bool = True, name: str = "image"
    ) -> "Sensor":
        """Takes uint8, or floats from 0 to 1. With `png=False` any floats arrive unchanged."""
        return Sensor(_spec(name, (channels, height, width), (_PLAIN, _SPATIAL, _SPATIAL)), png)

    def prepare(self, batch: ArrayLike, behavior: str) -> NDArray[Any]:
        """The batch as the encoder takes it: [n, *shape], in bytes for PNG."""
        shape = self.spec.shape
        what = f"The sensor {self.spec.name!r} of {behavior!r}"
        array = as_numbers(batch, what)
        if array.ndim == 0 or array.shape[1:] != shape:
            hint = "Change the data or the sensor."
            if array.shape == shape:
                hint = "For a single agent, add the first axis with obs[None]."
            elif len(shape) == 3 and array.shape[1:] == (*shape[1:], shape[0]):
                hint = "Put the channels first, with obs.transpose(0, 3, 1, 2)."
            expected = ", ".join(map(str, shape))
            raise UsageError(f"{what} takes shape (agents, {expected}), not {array.shape}. {hint}")
        if array.dtype == np.uint8 and len(shape) == 3:
            return array if self.png else array / np.float32(255)
        if not self.png:
            return array
        if array.size and not 0 <= array.min() <= array.max() <= 1:
            raise UsageError(
                f"{what} is sent as PNG, and takes uint8 or values from 0 to 1, not "
                f"{array.min()} to {array.max()}. Scale them, or declare it with png=False."
            )
        pixels: NDArray[np.uint8] = np.rint(array * 255.0).astype(np.uint8)
        return pixels


def as_numbers(values: ArrayLike, what: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError:
        raise UsageError(f"{what} got rows of different lengths.") from None
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{what} takes numbers, not {array.dtype}.")
    return array


def whole_number(value: int, smallest: int, what: str) -> int:
    if not isinstance(value, int | np.integer) or value < smallest:
        raise UsageError(f"{what} must be a whole number from {smallest} up, not {value!r}.")
    return int(value)


def _spec(
    name: str,
    shape: tuple[int, ...],
    axes: tuple[DimensionProperty, ...],
    kind: ObservationType = ObservationType.DEFAULT,
    smallest: int = 1,
) -> ObservationSpec:
    sizes = tuple(whole_number(size, smallest, f"A size of the sensor {name!r}") for size in shape)
    return ObservationSpec(sizes, axes, kind, name)
