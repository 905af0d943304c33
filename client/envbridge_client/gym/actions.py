"""An action space as continuous actions and discrete branches, with its masks."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from envbridge_client.errors import UsageError
from envbridge_client.gym.spaces import assemble, leaves, pick
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.gym import ActionBounds, stretch

logger = logging.getLogger(__name__)

_NO_BOUND = 1e30  # some environments write the largest float32 for infinity


class _Range:
    """A Box. The trainer's -1 to 1 becomes its bounds."""

    def __init__(self, space: spaces.Box, first: int) -> None:
        low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
        has_low, has_high = low > -_NO_BOUND, high < _NO_BOUND
        if not (has_low & has_high).all():
            logger.warning("%s lacks bounds, so its actions span only 2. Give it bounds.", space)
        self.low = np.where(has_low, low, np.where(has_high, high - 2, -1))
        self.high = np.where(has_high, high, self.low + 2)
        self.integer = not np.issubdtype(space.dtype, np.floating)
        self._space = space
        self.columns = slice(first, first + low.size)

    def values(self, actions: ActionBuffers) -> list[Any]:
        values = stretch(actions.continuous[:, self.columns], self.low, self.high, self.integer)
        rows = values.astype(self._space.dtype)
        return [row.reshape(self._space.shape) for row in rows]


class _Choices:
    """A Discrete, MultiDiscrete or MultiBinary: a branch for each element."""

    def __init__(self, space: Space[Any], sizes: Any, first: int) -> None:
        self._space = space
        self.sizes: list[int] = np.ravel(sizes).tolist()
        starts = np.broadcast_to(getattr(space, "start", 0), np.shape(sizes))
        self.starts: list[int] = starts.ravel().tolist()
        self.columns = slice(first, first + len(self.sizes))

    def values(self, actions: ActionBuffers) -> list[Any]:
        space = self._space
        chosen = actions.discrete[:, self.columns].reshape(-1, *space.shape or ())
        rows = (chosen + getattr(space, "start", 0)).astype(space.dtype)
        return list(rows) if rows.ndim > 1 else rows.tolist()

    def allowed(self, mask: Any) -> NDArray[Any]:
        if mask is None:
            return np.ones(sum(self.sizes), bool)
        flat = _joined(mask)
        if isinstance(self._space, spaces.MultiBinary) and len(flat) == len(self.sizes):
            return np.column_stack([flat != 1, flat != 0]).ravel()  # 0 and 1 force, 2 is free
        return flat


class ActionLayout:
    def __init__(self, space: Space[Any]) -> None:
        self._space = space
        self._parts: list[_Range | _Choices] = []
        self.continuous = 0
        self.branches: list[int] = []
        for _, leaf in leaves(space):
            if isinstance(leaf, spaces.Box):
                self._parts.append(_Range(leaf, self.continuous))
                self.continuous = self._parts[-1].columns.stop
            else:
                self._parts.append(choices := _Choices(leaf, _sizes(leaf), len(self.branches)))
                self.branches += choices.sizes
        self._starts = np.cumsum([0, *self.branches])[:-1]

    def bounds(self) -> ActionBounds:
        """What `split` does to each column, for an exported model to do the same."""
        bounds = ActionBounds([], [], [], [])
        for part in self._parts:
            if isinstance(part, _Range):
                bounds.low.extend(part.low.tolist())
                bounds.high.extend(part.high.tolist())
                bounds.integer.extend([part.integer] * len(part.low))
            else:
                bounds.start.extend(part.starts)
        return bounds

    def split(self, actions: ActionBuffers) -> list[Any]:
        """A member of the space for each row."""
        columns = [part.values(actions) for part in self._parts]
        return [assemble(self._space, iter(row)) for row in zip(*columns, strict=True)]

    def forbidden(self, mask: Any) -> NDArray[np.bool_]:
        """From a mask in which 1 allows: as `space.sample` takes it, or all branches joined."""
        size = sum(self.branches)
        try:
            forbidden: NDArray[np.bool_] = self._allowed(mask) == 0
        except (LookupError, TypeError, ValueError):
            forbidden = np.zeros(0, bool)
        if len(forbidden) != size:
            raise UsageError(
                f"The action mask {mask!r:.200} does not fit {self._space}. Give a 0 or 1 for each "
                f"of its {size} choices, in one array or nested as space.sample(mask) takes them."
            )
        # With nothing allowed, take the first choice, as `space.sample` does.
        forbidden[self._starts[np.logical_and.reduceat(forbidden, self._starts)]] = False
        return forbidden

    def _allowed(self, mask: Any) -> NDArray[Any]:
        nested = isinstance(mask, Mapping) or (
            isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
        )
        if not nested and mask is not None and np.size(mask) == sum(self.branches):
            return np.ravel(mask)
        parts = zip(leaves(self._space), self._parts, strict=True)
        return np.concatenate(
            [p.allowed(pick(mask, path)) for (path, _), p in parts if isinstance(p, _Choices)]
        )


def _sizes(space: Space[Any]) -> Any:
    if isinstance(space, spaces.Discrete):
        return space.n
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, 2)
    raise UsageError(
        f"An action is a {type(space).__name__} space. Wrap the environment so that it is a Box, "
        "Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of those."
    )


def _joined(mask: Any) -> NDArray[Any]:
    if isinstance(mask, tuple | list):
        return np.concatenate([_joined(part) for part in mask])
    return np.ravel(mask)
