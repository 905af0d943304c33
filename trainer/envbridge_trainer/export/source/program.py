"""One decision as loops over flat arrays of floats, in a form that any language can print."""

import base64
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from string import Template
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

WORK, CONSTANTS = "w", "k"  # the arrays' names in the source
_ALIGNMENT = 4  # GDScript reads four values at a time


class View(NamedTuple):
    """A tensor in one of the two arrays. A stride of 0 repeats a value along that axis."""

    array: str
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshaped(self, shape: Sequence[int]) -> "View":
        """Only for a view without gaps."""
        return contiguous(self.array, self.start, shape)

    def broadcast(self, shape: Sequence[int]) -> "View":
        own = [0 if n == 1 else step for n, step in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=tuple(shape), strides=(0,) * (len(shape) - len(own)) + (*own,))

    def narrowed(self, axis: int, start: int, size: int) -> "View":
        shape = list(self.shape)
        shape[axis] = size
        return self._replace(start=self.start + start * self.strides[axis], shape=tuple(shape))

    def transposed(self, order: Sequence[int]) -> "View":
        shape, strides = (tuple(each[i] for i in order) for each in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)


def contiguous(array: str, start: int, shape: Sequence[int]) -> View:
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return View(array, start, tuple(shape), strides)


class Loop(NamedTuple):
    """Runs `formula` for each element of the views, which have one shape.

    In the formula, {0}, {1}... are the operands, and a name such as {exp} is a function.
    """

    formula: str
    operands: tuple[View | float, ...]


class Linear(NamedTuple):
    """result = x · weightᵀ + bias, for each row of x. Most of a decision's time goes here."""

    result: View
    x: View
    weight: Floats  # [outputs, inputs]
    bias: Floats


@dataclass
class Program:
    """The caller fills `observations`, `allowed`, `memory_in` and `noise`, and runs the steps."""

    steps: list[Loop | Linear] = field(default_factory=list)
    constants: Floats = field(default_factory=lambda: np.zeros(1, np.float32))  # never empty
    work_size: int = 0
    observations: list[View] = field(default_factory=list)
    allowed: View | None = None  # 1 or 0 for each choice
    memory_in: View | None = None
    noise: View | None = None  # a normal draw for each continuous action, or 0
    continuous: View | None = None
    logits: list[View] = field(default_factory=list)  # of each branch, masked
    memory_out: View | None = None

    def allocate(self, shape: Sequence[int]) -> View:
        view = contiguous(WORK, self.work_size, shape)
        self.work_size += -(-view.size // _ALIGNMENT) * _ALIGNMENT
        return view

    def store(self, values: Floats) -> View:
        view = contiguous(CONSTANTS, len(self.constants), values.shape)
        self.constants = np.concatenate([self.constants, values.ravel()])
        return view

    def places(self) -> dict[str, int]:
        """Where the caller's values start in the work array, and their sizes, for a template."""
        places = {"work_size": max(1, self.work_size)}
        for name in "allowed", "memory_in", "noise", "continuous", "memory_out":
            view = getattr(self, name) or contiguous(WORK, 0, [0])
            places |= {f"{name}_at": view.start, f"{name}_size": view.size}
        return places


class Syntax(NamedTuple):
    functions: Mapping[str, str]
    number: Callable[[float], str]
    header: str  # of a loop, with {i} and {count}
    indent: str
    ending: str  # of a statement


def write_loop(loop: Loop, syntax: Syntax) -> Iterator[str]:
    views = [operand for operand in loop.operands if isinstance(operand, View)]
    if not views[0].size:
        return
    axes = _merged_axes(views)
    for depth, (count, _) in enumerate(axes):
        yield syntax.indent * (depth + 1) + syntax.header.format(i=f"i{depth}", count=count)

    def element(view: View) -> str:
        steps = [strides[views.index(view)] for _, strides in axes]
        terms = [str(view.start)] if view.start else []
        terms += [f"i{d}" if n == 1 else f"{n} * i{d}" for d, n in enumerate(steps) if n]
        return f"{view.array}[{' + '.join(terms) or 0}]"

    operands = [element(x) if isinstance(x, View) else syntax.number(x) for x in loop.operands]
    statement = loop.formula.format(*operands, **syntax.functions)
    yield syntax.indent * (len(axes) + 1) + statement + syntax.ending


def pack(layer: Linear, block: int, input_multiple: int = 1) -> tuple[Floats, Floats]:
    """Weights as [blocks, inputs, block] and biases as [blocks, block], padded with zeros.

    A block of outputs is then summed side by side, which suits vector instructions.
    """
    outputs, inputs = layer.weight.shape
    weight = np.pad(layer.weight, [(0, -outputs % block), (0, -inputs % input_multiple)])
    bias = np.pad(layer.bias, (0, -outputs % block)).reshape(-1, block)
    return weight.reshape(len(bias), block, -1).transpose(0, 2, 1), bias


def double_literal(value: float) -> str:
    """For languages whose numbers are doubles."""
    return repr(float(np.float32(value)))


def as_base64(values: Floats) -> str:
    return base64.encodebytes(values.astype("<f4").tobytes()).decode().strip()


def fill_template(name: str, /, **values: object) -> bytes:
    text = files("envbridge_trainer.export.source").joinpath(name).read_text(encoding="utf-8")
    return Template(text).substitute(values).encode()


def _merged_axes(views: Sequence[View]) -> list[tuple[int, list[int]]]:
    """Each loop's count and each view's stride in it, with as few loops as will do."""
    axes: list[tuple[int, list[int]]] = []
    for axis, count in enumerate(views[0].shape):
        strides = [view.strides[axis] for view in views]
        if axes and axes[-1][1] == [count * stride for stride in strides]:
            axes[-1] = (axes[-1][0] * count, strides)
        elif count > 1:
            axes.append((count, strides))
    return axes
