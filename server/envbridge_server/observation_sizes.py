"""Finds observations that are too large to learn from unscaled, for `doctor` and `train`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.specs import ObservationSpec

_LARGE = 10.0
# Larger values are sentinels, such as float.MaxValue for "nothing in range".
MARKERS_BEYOND = 1e12


class SizeWarning(NamedTuple):
    problem: str
    fix: str


class ObservationSizes:
    """The largest absolute value seen at each index of one sensor, ignoring sentinels and NaN."""

    def __init__(self, index: int, sensor: ObservationSpec) -> None:
        self._who, self._is_vector = name_sensor(index, sensor), len(sensor.shape) == 1
        self._sizes = np.zeros(math.prod(sensor.shape) if self._is_vector else 1, np.float32)

    def add(self, batch: NDArray[Any]) -> None:
        """A uint8 batch is skipped, since its bytes stand for values from 0 to 1."""
        if batch.dtype != np.uint8:
            sizes = np.abs(batch)
            axis = 0 if self._is_vector else None
            greatest = sizes.max(axis, where=sizes <= MARKERS_BEYOND, initial=0)
            self._sizes = np.maximum(self._sizes, greatest)

    def complaint(self) -> SizeWarning | None:
        if (greatest := self._sizes.max(initial=0)) <= _LARGE:
            return None
        problem = f"{self._who} reaches {greatest:.4g}"
        if not self._is_vector:
            return SizeWarning(f"{problem}.", "Scale it to about -1 to 1 in the game.")
        large = name_indices(np.flatnonzero(self._sizes > _LARGE).tolist())
        return SizeWarning(
            f"{problem}, with large values at {large}.",
            "Set `normalize: true` in network_settings, or scale them to about -1 to 1.",
        )


def name_sensor(index: int, sensor: ObservationSpec) -> str:
    return f"Sensor {index} {sensor.name!r}"


def name_indices(places: Sequence[int], most: int = 12) -> str:
    more = f" and {len(places) - most} more" if len(places) > most else ""
    return f"{'indices' if len(places) > 1 else 'index'} {', '.join(map(str, places[:most]))}{more}"
