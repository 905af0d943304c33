"""Preallocated columns that hold agents' entries until their segments are handed over."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from envbridge_protos.steps import widen
from envbridge_trainer.data.segments import Array

_FIRST_CAPACITY = 64
# Between two messages numpy drops out of the cache, so several are written at one go.
_ROWS_PER_WRITING = 256


class Rows:
    """A table whose rows are reused, and which doubles when none is free."""

    def __init__(self, blanks: Mapping[str, Array]) -> None:
        """`blanks` gives each column's type and shape, as an array of no rows."""
        self._columns = dict(blanks)
        self._capacity = 0
        self._free: list[int] = []
        self._unwritten: list[tuple[list[int], Mapping[str, Array | int]]] = []
        self._unwritten_rows = 0

    @property
    def row_bytes(self) -> int:
        return sum(c.itemsize * math.prod(c.shape[1:]) for c in self._columns.values())

    def add(self, count: int, values: Mapping[str, Array | int]) -> list[int]:
        """Returns the new rows' numbers. `values` must not change. Other columns hold anything."""
        if len(self._free) < count:
            self._grow(count)
        rows = self._free[-count:]
        del self._free[-count:]
        self._unwritten.append((rows, values))
        self._unwritten_rows += count
        if self._unwritten_rows >= _ROWS_PER_WRITING:
            self._write()
        return rows

    def read(self, name: str, rows: Array) -> Array:
        self._write()
        return self._columns[name].take(rows, axis=0)

    def release(self, rows: Sequence[int]) -> None:
        self._free += rows

    def _write(self) -> None:
        for rows, values in self._unwritten:
            index = np.array(rows)
            for name, value in values.items():
                column = self._columns[name]
                if (
                    column.ndim == 4
                    and isinstance(value, np.ndarray)
                    and value.dtype != column.dtype
                ):
                    # A sensor may stop being exact in 8 bits at any step.
                    column, value = widen(column), widen(value)
                    self._columns[name] = column
                column[index] = value
        self._unwritten, self._unwritten_rows = [], 0

    def _grow(self, count: int) -> None:
        capacity = max(_FIRST_CAPACITY, 2 * self._capacity, self._capacity + count)
        for name, column in self._columns.items():
            self._columns[name] = np.zeros((capacity, *column.shape[1:]), column.dtype)
            self._columns[name][: self._capacity] = column
        self._free += range(self._capacity, capacity)
        self._capacity = capacity
