"""What the Gymnasium adapter tells the trainer, so that a model can give the environment's actions.

The trainer's actions run from -1 to 1, and its choices count from 0. The environment's bounds
travel in a behavior's action descriptions. Each gives a kind, how many neighbouring actions are
alike, and their lowest and highest value: "gym continuous 6 -2.0 2.0".
"""

import math
import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envbridge_protos.specs import ActionSpec

_NUMBER = r"-?[0-9]{1,31}(?:\.[0-9]{1,31})?(?:e[-+][0-9]{1,3})?"
_DESCRIPTION = re.compile(
    rf"gym (continuous|integer|discrete) ([1-9][0-9]{{0,8}}) ({_NUMBER}) ({_NUMBER})"
)
_LARGEST_BOUND = 1e31  # so that a range fits a float32
_LARGEST_START = 2**62


class ActionBounds(NamedTuple):
    """The first three have an entry for each continuous action, and `start` for each branch."""

    low: list[float]
    high: list[float]
    integer: list[bool]
    start: list[int]

    @property
    def changes_actions(self) -> bool:
        ranges = set(zip(self.low, self.high, self.integer, strict=True))
        return any(self.start) or bool(ranges - {(-1, 1, False)})


def stretch(
    actions: NDArray[Any], low: ArrayLike, high: ArrayLike, integer: ArrayLike
) -> NDArray[np.float64]:
    """From -1..1 to low..high. Each integer gets an equal share of the range."""
    low, high = np.asarray(low, float), np.asarray(high, float)
    values = low + (actions + 1.0) / 2 * (high - low + np.asarray(integer))
    return np.asarray(np.where(integer, np.floor(values), values).clip(low, high))


def describe(bounds: ActionBounds, branches: Sequence[int]) -> list[str]:
    ranges: list[tuple[str, float, float]] = [
        ("integer" if integer else "continuous", low, high)
        for low, high, integer in zip(bounds.low, bounds.high, bounds.integer, strict=True)
    ]
    ranges += [
        ("discrete", s, s + size - 1) for s, size in zip(bounds.start, branches, strict=True)
    ]
    return [
        f"gym {kind} {len(list(alike))} {low} {high}"
        for (kind, low, high), alike in groupby(ranges)
    ]


def read_descriptions(descriptions: Sequence[str], spec: ActionSpec) -> ActionBounds | None:
    """None unless these are an adapter's, and add up to `spec`."""
    matches = list(filter(None, map(_DESCRIPTION.fullmatch, descriptions)))
    total = spec.continuous_size + spec.discrete_size
    if not matches or len(matches) < len(descriptions) or sum(int(m[2]) for m in matches) != total:
        return None
    bounds = ActionBounds([], [], [], [])
    for kind, count, lowest, highest in (match.groups() for match in matches):
        low, high = float(lowest), float(highest)
        if not -_LARGEST_BOUND < low <= high < _LARGEST_BOUND:
            return None
        if kind != "discrete":
            bounds.low.extend([low] * int(count))
            bounds.high.extend([high] * int(count))
            bounds.integer.extend([kind == "integer"] * int(count))
        elif abs(low) < _LARGEST_START:
            bounds.start.extend([math.floor(low)] * int(count))
    fits = len(bounds.low) == spec.continuous_size and len(bounds.start) == spec.discrete_size
    return bounds if fits else None
