"""The actions of a batch of agents."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envbridge_protos.errors import EnvbridgeError

_Scalar = TypeVar("_Scalar", bound=np.generic)


class ActionError(EnvbridgeError):
    """Actions that do not fit their behavior."""


class ActionBuffers:
    """`continuous` is float32 [agents, size] and `discrete` int32 [agents, branches].

    A part that was not given has width 0.
    """

    __slots__ = ("_continuous", "_discrete")

    def __init__(
        self, continuous: ArrayLike | None = None, discrete: ArrayLike | None = None
    ) -> None:
        self._continuous = None if continuous is None else _table(continuous, np.float32)
        self._discrete = None if discrete is None else _table(discrete, np.int32)

    @property
    def continuous(self) -> NDArray[np.float32]:
        if self._continuous is None:
            return np.zeros((_rows(self._discrete), 0), np.float32)
        return self._continuous

    @property
    def discrete(self) -> NDArray[np.int32]:
        if self._discrete is None:
            return np.zeros((_rows(self._continuous), 0), np.int32)
        return self._discrete

    @property
    def discrete_dtype(self) -> type[np.int32]:
        return np.int32

    def add_continuous(self, continuous: ArrayLike) -> None:
        """Replaces the continuous part."""
        self._continuous = _table(continuous, np.float32)

    def add_discrete(self, discrete: ArrayLike) -> None:
        """Replaces the discrete part."""
        self._discrete = _table(discrete, np.int32)

    def __repr__(self) -> str:
        return f"ActionBuffers(continuous={self.continuous!r}, discrete={self.discrete!r})"


ActionTuple = ActionBuffers


def _rows(part: NDArray[Any] | None) -> int:
    return 0 if part is None else len(part)


def _table(values: ArrayLike, dtype: type[_Scalar]) -> NDArray[_Scalar]:
    table = np.asarray(values, dtype)
    if table.ndim != 2:
        raise ActionError(
            f"Actions need two axes, (agents, size), but have shape {table.shape}; "
            "for one agent, use reshape(1, -1)."
        )
    return table
