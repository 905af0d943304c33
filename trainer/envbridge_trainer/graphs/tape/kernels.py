"""How each of torch's kernels is written for onnxruntime: those that our networks use."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import helper
from torch import Tensor

from envbridge_trainer.graphs.builder import OnnxGraph

Operand = Tensor | Sequence[int] | float | str | None
Kernel = Callable[..., str | list[str]]

_TO_CHANNELS_LAST = [0, 2, 3, 1]


class TapeGraph(OnnxGraph):
    """A graph whose inputs are tensors that the caller keeps. It holds no values but sizes."""

    def __init__(self) -> None:
        super().__init__(opset=18)
        self._tensors: dict[str, Tensor] = {}

    def read(self, tensor: Tensor) -> str:
        self._tensors[name := f"input_{len(self._tensors)}"] = tensor
        return name

    def finish(self, results: Sequence[str]) -> tuple[bytes, dict[str, Tensor]]:
        """The model, with only what these results need, and its inputs."""
        graph, outputs = self._graph, [self.add("Identity", name) for name in results]
        needed = set(outputs)
        for place, node in reversed(list(enumerate(graph.node))):
            if needed.intersection(node.output):
                needed.update(node.input)
            else:
                del graph.node[place]
        inputs = {name: tensor for name, tensor in self._tensors.items() if name in needed}
        for name, tensor in inputs.items():
            dtype = helper.np_dtype_to_tensor_dtype(tensor.numpy().dtype)
            graph.input.append(helper.make_tensor_value_info(name, dtype, [None] * tensor.ndim))
        for name in outputs:
            graph.output.add(name=name)
        return self.model().SerializeToString(), inputs


@dataclass(frozen=True)
class KernelWriter:
    """Writes one kernel, which gave `result`."""

    graph: TapeGraph
    name_of: Callable[[Tensor], str]
    result: Tensor

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        return self.graph.add(operator, *map(self._name, operands), **attributes)

    def _name(self, operand: Operand) -> str:
        if isinstance(operand, Tensor):
            return self.name_of(operand)
        if operand is None:
            return ""
        if isinstance(operand, str):
            return operand
        if isinstance(operand, int | float):
            return self.graph.read(torch.tensor(operand, dtype=torch.float32))
        return self.graph.constant(operand, "int64")


def _as(operator: str) -> Kernel:
    return lambda op, *operands: op(operator, *operands)


def _with_bounds(operator: str) -> Kernel:
    """Numbers take the type of the tensor that they are compared with."""

    def compare(op: KernelWriter, x: Tensor, *bounds: Tensor | float | None) -> str:
        typed = (
            op.graph.read(x.new_tensor(y)) if isinstance(y, int | float) else y for y in bounds
        )
        return op(operator, x, *typed)

    return compare


def _arithmetic(operator: str) -> Kernel:
    return lambda op, *operands: op(operator, *(_promoted(op, x) for x in operands))


def _promoted(op: KernelWriter, x: Operand) -> Operand:
    """ONNX does not convert an operand to the result's type by itself, as torch does."""
    return _cast(op, x) if isinstance(x, Tensor) and x.dtype != op.result.dtype else x


def _scaled(op: KernelWriter, x: Operand, factor: float) -> Operand:
    return x if factor == 1 else op("Mul", x, factor)


def _product(op: KernelWriter, a: Tensor, b: Tensor, bias: Tensor | None = None) -> str:
    """A transposed matrix uses Gemm's transpose flag, and is not copied."""
    flip_a, flip_b = (not x.is_contiguous() and x.t().is_contiguous() for x in (a, b))
    operands = a.t() if flip_a else a, b.t() if flip_b else b, *([] if bias is None else [bias])
    return op("Gemm", *operands, transA=int(flip_a), transB=int(flip_b))


def _times_vector(op: KernelWriter, matrix: Tensor, vector: Tensor) -> str:
    """Not MatMul, which onnxruntime fuses wrongly with a transpose when one side is a vector."""
    return op("ReduceSum", op("Mul", matrix, vector), [1], keepdims=0)


def _reduction(operator: str) -> Kernel:
    def reduce(
        op: KernelWriter, x: Tensor, axes: Sequence[int] | None = None, keep: bool = False
    ) -> str:
        return op(operator, _promoted(op, x), axes, keepdims=int(keep))

    return reduce


def _sum(op: KernelWriter, x: Tensor, axes: Sequence[int] | None = None, keep: bool = False) -> str:
    """A bias's gradient is a sum over rows, which a product does faster than ReduceSum."""
    if x.ndim == 2 and axes == [0] and x.is_floating_point():
        return _reshape(op, op("Gemm", op.graph.read(torch.ones(1, len(x))), x))
    return str(_reduction("ReduceSum")(op, x, axes, keep))


def _reshape(op: KernelWriter, x: Operand, *_: object) -> str:
    return op("Reshape", x, op.result.shape)


def _transpose(op: KernelWriter, x: Tensor, first: int = 0, second: int = -1) -> str:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return op("Transpose", x, perm=order)


def _slice(op: KernelWriter, x: Tensor, axis: int, start: int, stop: int) -> str:
    return op("Slice", x, [start], [stop], [axis])


def _select(op: KernelWriter, x: Tensor, axis: int, index: int) -> str:
    index %= x.shape[axis]
    return _reshape(op, _slice(op, x, axis, index, index + 1))


def _index(op: KernelWriter, x: Tensor, indices: Sequence[Tensor]) -> str:
    (rows,) = indices
    if rows.dtype == torch.bool:
        raise TypeError("what a mask selects has no fixed shape")
    return op("Gather", x, rows)


def _scatter_add(op: KernelWriter, x: Tensor, axis: int, index: Operand, source: Tensor) -> str:
    return op("ScatterElements", x, index, source, axis=axis, reduction="add")


def _index_add(op: KernelWriter, x: Tensor, axis: int, index: Tensor, source: Tensor) -> str:
    along = [size if i == axis % x.ndim else 1 for i, size in enumerate(source.shape)]
    return _scatter_add(
        op, x, axis, op("Expand", op("Reshape", index, along), source.shape), source
    )


def _cast(op: KernelWriter, x: Tensor, **_: object) -> str:
    return op("Cast", x, to=helper.np_dtype_to_tensor_dtype(op.result.detach().numpy().dtype))


def _power(op: KernelWriter, x: Operand, exponent: float) -> str:
    return op("Mul", x, x) if exponent == 2 else op("Pow", x, exponent)


def _relu_backward(op: KernelWriter, slope: Tensor, y: Tensor, _: object) -> str:
    """A HardSigmoid this steep is a step, and onnxruntime's Sign is many times slower."""
    return op("Mul", slope, op("HardSigmoid", y, alpha=1e30, beta=0.0))


def _silu_backward(op: KernelWriter, slope: Tensor, x: Tensor) -> str:
    """s (1 + x (1 - s)), where s is the sigmoid."""
    s = op("Sigmoid", x)
    return op("Mul", op("Mul", slope, s), op("Add", op("Mul", x, op("Sub", 1, s)), 1))


def _softmax_backward(op: KernelWriter, slope: Tensor, y: Tensor, axis: int, _: object) -> str:
    return op("Mul", y, op("Sub", slope, op("ReduceSum", op("Mul", slope, y), [axis])))


def _layer_norm(
    op: KernelWriter, x: Tensor, shape: Sequence[int], weight: None, bias: None, epsilon: float
) -> list[str]:
    """The result, the mean and 1 / deviation, over the last axis and with no parameters."""
    assert len(shape) == 1 and weight is None and bias is None
    inputs = op.name_of(x), op.graph.read(torch.ones(shape[0]))
    return op.graph.add_many("LayerNormalization", inputs, 3, epsilon=epsilon)


def _layer_norm_backward(
    op: KernelWriter,
    slope: Tensor,
    x: Tensor,
    _shape: object,
    mean: Tensor,
    scale: Tensor,
    *_: object,
) -> list[str]:
    """(g - mean(g) - y mean(g y)) / deviation, where y is the result."""
    y = op("Mul", op("Sub", x, mean), scale)
    along = op("Mul", y, op("ReduceMean", op("Mul", slope, y), [-1]))
    return [op("Mul", op("Sub", op("Sub", slope, op("ReduceMean", slope, [-1])), along), scale)]


def _log_softmax_backward(op: KernelWriter, slope: Tensor, y: Tensor, axis: int, _: object) -> str:
    return op("Sub", slope, op("Mul", op("Exp", y), op("ReduceSum", slope, [axis])))


def _pad(op: KernelWriter, x: Operand, size: int, axis: int, start: int, stop: int) -> str:
    return op("Pad", x, [start, size - min(stop, size)], None, [axis])


def _select_backward(
    op: KernelWriter, slope: Tensor, shape: Sequence[int], axis: int, index: int
) -> str:
    return _pad(op, op("Unsqueeze", slope, [axis]), shape[axis], axis, index, index + 1)


def _patches(op: KernelWriter, x: Tensor, weight: Tensor, stride: Any, padding: Any) -> str:
    """What each output cell reads, as [images * cells, kernel cells * channels].

    One product with these is several times faster than onnxruntime's Conv on small images.
    """
    images, channels = x.shape[:2]
    cells = op("Reshape", op("Transpose", x, perm=_TO_CHANNELS_LAST), [images, -1, channels])
    if weight.shape[2:].numel() * math.prod(stride) > 1 or any(padding):
        if any(padding):
            cells = op("Pad", cells, [0, 1], None, [1])
        cells = op("Gather", cells, _cells_read(x, weight, stride, padding).tolist(), axis=1)
    return op("Reshape", cells, [-1, weight.shape[1:].numel()])


def _cells_read(x: Tensor, weight: Tensor, stride: Any, padding: Any) -> NDArray[np.int64]:
    """For each place in the patches, its cell of the image. Padding is the one after the last."""
    count = x.shape[2:].numel()
    cells = np.arange(count).reshape(x.shape[2:])
    cells = np.pad(cells, [(each, each) for each in padding], constant_values=count)
    return sliding_window_view(cells, weight.shape[2:])[:: stride[0], :: stride[1]].ravel()


def _as_rows(op: KernelWriter, x: Tensor, width: int) -> str:
    return op("Reshape", op("Transpose", x, perm=_TO_CHANNELS_LAST), [-1, width])


def _as_images(op: KernelWriter, rows: str, like: Tensor) -> str:
    shape = [like.shape[axis] for axis in _TO_CHANNELS_LAST]
    return op("Transpose", op("Reshape", rows, shape), perm=[0, 3, 1, 2])


def _convolution(
    op: KernelWriter, x: Tensor, weight: Tensor, bias: Tensor, stride: Any, padding: Any, *_: Any
) -> str:
    patches = _patches(op, x, weight, stride, padding)
    filters = _as_rows(op, weight, weight.shape[1:].numel())
    return _as_images(op, op("Gemm", patches, filters, bias, transB=1), op.result)


def _convolution_backward(
    op: KernelWriter,
    slope: Tensor,
    x: Tensor,
    weight: Tensor,
    _sizes: Any,
    stride: Any,
    padding: Any,
    *_: Any,
) -> list[str]:
    """A gradient that nothing needs is dropped when the graph is finished."""
    rows, (images, channels) = _as_rows(op, slope, len(weight)), x.shape[:2]
    of_weight = op("Gemm", rows, _patches(op, x, weight, stride, padding), transA=1)
    of_patches = op("Gemm", rows, _as_rows(op, weight, weight.shape[1:].numel()))
    read = _cells_read(x, weight, stride, padding)
    if not np.array_equal(read, cells := np.arange(x.shape[2:].numel())):
        # Each cell sums the places that read it. A row of zeros makes their numbers equal.
        places = [np.flatnonzero(read == cell).tolist() for cell in cells]
        slots = list(zip_longest(*places, fillvalue=len(read)))
        padded = op("Pad", op("Reshape", of_patches, [images, -1, channels]), [0, 1], None, [1])
        of_patches = op("Sum", *(op("Gather", padded, slot, axis=1) for slot in slots))
    of_bias = op("ReduceSum", rows, [0], keepdims=0)
    return [_as_images(op, of_patches, x), _as_images(op, of_weight, weight), of_bias]


def _leaky_relu_backward(op: KernelWriter, slope: Tensor, y: Tensor, leak: float, _: bool) -> str:
    return op("Mul", slope, op("HardSigmoid", op("Relu", y), alpha=1e30, beta=leak))


# These make the same values each time, whatever they are given.
FILLS = {"empty_like", "new_zeros", "ones_like", "zeros_like"}


# By the kernel's name in `torch.ops.aten`. Each covers the forms that the networks and losses use.
# Releases of torch differ in the kernels of a backward pass, so the plain ones are all here.
KERNELS: dict[str, Kernel] = {
    "_log_softmax": lambda op, x, axis, _: op("LogSoftmax", x, axis=axis),
    "_log_softmax_backward_data": _log_softmax_backward,
    "_softmax": lambda op, x, axis, _: op("Softmax", x, axis=axis),
    "_softmax_backward_data": _softmax_backward,
    "_to_copy": _cast,
    "_unsafe_view": _reshape,
    "abs": _as("Abs"),
    "add": _as("Add"),
    "addcmul": lambda op, x, a, b, value=1: op("Add", x, _scaled(op, op("Mul", a, b), value)),
    "addmm": lambda op, bias, a, b: _product(op, a, b, bias),
    "amax": _reduction("ReduceMax"),
    "amin": _reduction("ReduceMin"),
    "argmin": lambda op, x, axis: op("ArgMin", x, axis=axis, keepdims=0),
    "baddbmm": lambda op, bias, a, b: op("Add", bias, op("MatMul", a, b)),
    "bmm": _as("MatMul"),
    "cat": lambda op, parts, axis=0: op("Concat", *[x for x in parts if x.numel()], axis=axis),
    "clamp": _with_bounds("Clip"),
    "clamp_max": _with_bounds("Min"),
    "clamp_min": _with_bounds("Max"),
    "clone": lambda op, x, **_: op("Identity", x),
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "div": _arithmetic("Div"),
    "eq": _with_bounds("Equal"),
    "exp": _as("Exp"),
    "expand": lambda op, x, _: op("Expand", x, op.result.shape),
    "gather": lambda op, x, axis, index: op("GatherElements", x, index, axis=axis),
    "ge": _with_bounds("GreaterOrEqual"),
    "gt": _with_bounds("Greater"),
    "index": _index,
    "index_add": _index_add,
    "index_select": lambda op, x, axis, index: op("Gather", x, index, axis=axis),
    "leaky_relu": lambda op, x, leak=0.01: op("LeakyRelu", x, alpha=leak),
    "leaky_relu_backward": _leaky_relu_backward,
    "le": _with_bounds("LessOrEqual"),
    "log": _as("Log"),
    "logical_and": _as("And"),
    "logical_not": _as("Not"),
    "logical_or": _as("Or"),
    "lt": _with_bounds("Less"),
    "masked_fill": lambda op, x, mask, fill: op("Where", mask, fill, x),
    "maximum": _as("Max"),
    "mean": _reduction("ReduceMean"),
    "minimum": _as("Min"),
    "mm": _product,
    "mul": _arithmetic("Mul"),
    "mv": _times_vector,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "ne": lambda op, x, y: op("Not", op("Equal", x, y)),
    "neg": _as("Neg"),
    "permute": lambda op, x, order: op("Transpose", x, perm=[axis % x.ndim for axis in order]),
    "pow": _power,
    "reciprocal": _as("Reciprocal"),
    "relu": _as("Relu"),
    "repeat": lambda op, x, counts: op("Tile", x, counts),
    "rsub": lambda op, x, y: op("Sub", y, x),
    "scatter_add": _scatter_add,
    "select": _select,
    "select_backward": _select_backward,
    "sgn": _as("Sign"),
    "sigmoid": _as("Sigmoid"),
    "sigmoid_backward": lambda op, slope, y: op("Mul", slope, op("Mul", y, op("Sub", 1, y))),
    "silu": lambda op, x: op("Mul", x, op("Sigmoid", x)),
    "silu_backward": _silu_backward,
    "slice": _slice,
    "slice_backward": lambda op, slope, shape, axis, start, stop, _: _pad(
        op, slope, shape[axis], axis, start, stop
    ),
    "softplus": _as("Softplus"),
    "softplus_backward": lambda op, slope, x, *_: op("Mul", slope, op("Sigmoid", x)),
    "sqrt": _as("Sqrt"),
    "squeeze": _reshape,
    "stack": lambda op, parts, axis=0: op(
        "Concat", *[op("Unsqueeze", x, [axis]) for x in parts], axis=axis
    ),
    "sub": lambda op, x, y, alpha=1: op("Sub", x, _scaled(op, y, alpha)),
    "sum": _sum,
    "t": _transpose,
    "tanh": _as("Tanh"),
    "tanh_backward": lambda op, slope, y: op("Mul", slope, op("Sub", 1, op("Mul", y, y))),
    "threshold_backward": _relu_backward,
    "topk": lambda op, x, count, axis=-1: op.graph.add_many(
        "TopK", [op.name_of(x), op.graph.constant([count], "int64")], 2, axis=axis
    ),
    "transpose": _transpose,
    "unsqueeze": _reshape,
    "view": _reshape,
    "where": _as("Where"),
}
