"""Follows the kernels that torch runs, those of the backward pass too, into an ONNX graph."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from envbridge_trainer.graphs.tape.kernels import FILLS, KERNELS, KernelWriter, TapeGraph

_DRAWS = {"randn_like": Tensor.normal_, "rand_like": Tensor.uniform_}


class RecordedGraph(NamedTuple):
    model: bytes
    inputs: dict[str, Tensor]  # all that it reads: arguments, weights, and even constants
    noises: list[Callable[[], object]]  # each fills one input with new random numbers


class Unrecordable(Exception):
    """The work does something that a replay would not repeat."""


class KernelTracer(TorchDispatchMode):
    """Never changes the work's results. `finish` raises for any kernel that it cannot record."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._graph = TapeGraph()
        self._fault = ""
        # Autograd wraps a tensor anew at will, so it is known by its storage and its view of that.
        self._names: defaultdict[int, dict[object, str]] = defaultdict(dict)
        self._made: dict[int, Tensor] = {}  # by storage; kept, so that no address is used twice
        self._constants: set[str] = set()  # made of shapes and numbers alone
        self._noises: list[Callable[[], object]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes a second and 100 MB

    def __torch_dispatch__(
        self,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self._fault:
            try:
                self._follow(func, args, kwargs or {}, result)
            except Exception as error:  # such as a form of a kernel that the table does not know
                self._fault = f"{func}: {error}"
        return result

    def finish(self, results: Sequence[Tensor]) -> RecordedGraph:
        if self._fault:
            raise Unrecordable(self._fault)
        return RecordedGraph(*self._graph.finish(list(map(self._name, results))), self._noises)

    def _follow(
        self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> None:
        if isinstance(result, tuple) and (write := KERNELS.get(func.overloadpacket.__name__)):
            outputs = write(KernelWriter(self._graph, self._name, result[0]), *args, **kwargs)
            for part, name in zip(result, outputs, strict=False):
                if part is not None:  # a gradient that nothing needs
                    self._made[_storage(part)] = part
                    self._names[_storage(part)][_view(part)] = name
            return
        if not isinstance(result, Tensor):
            raise Unrecordable("its result is not one tensor")
        if not result.numel() and torch.Tag.dynamic_output_shape not in func.tags:
            return
        kernel = func.overloadpacket.__name__
        storage, view = _storage(result), _view(result)
        operands = [x for x in leaves([args, list(kwargs.values())]) if isinstance(x, Tensor)]
        names = {self._name(x) for x in operands if x.numel()}
        in_place = kernel.endswith("_")
        if in_place and storage not in self._made:
            raise Unrecordable("it changes a tensor that outlasts the work")
        if not in_place and view in self._names[storage]:
            return
        kernel = kernel.removesuffix("_")
        random = torch.Tag.nondeterministic_seeded in func.tags
        if kernel in _DRAWS:
            self._noises.append(partial(_DRAWS[kernel], noise := _copy(result)))
            name = self._graph.read(noise)
        elif kernel in FILLS or (names <= self._constants and not random):
            self._constants.add(name := self._graph.read(_copy(result)))
        elif kernel in KERNELS:
            writer = KernelWriter(self._graph, self._name, result)
            name = str(KERNELS[kernel](writer, *args, **kwargs))
        else:
            raise Unrecordable("it is not in the table")
        if in_place:  # other views of it are now out of date
            self._names[storage].clear()
        elif storage not in map(_storage, operands):
            self._made[storage] = result
        self._names[storage][view] = name

    def _name(self, tensor: Tensor) -> str:
        names, view = self._names[_storage(tensor)], _view(tensor)
        if view not in names:
            stored = as_stored(tensor)
            if _storage(tensor) in self._made or not stored.is_contiguous():
                raise Unrecordable("it reads a view that was not followed")
            names[view] = self._graph.read(stored)
            if not tensor.is_contiguous():
                back = [_memory_order(tensor).index(axis) for axis in range(tensor.ndim)]
                names[view] = self._graph.add("Transpose", names[view], perm=back)
        return names[view]


def leaves(tree: Any) -> list[Any]:
    """The values inside nested tuples, lists and dataclasses."""
    if is_dataclass(tree):
        tree = [getattr(tree, field.name) for field in fields(tree)]
    if isinstance(tree, tuple | list):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [tree]


def as_stored(tensor: Tensor) -> Tensor:
    """With its axes in the order of its memory, which is how a graph reads it."""
    tensor = tensor.detach()
    return tensor if tensor.is_contiguous() else tensor.permute(_memory_order(tensor))


def _memory_order(tensor: Tensor) -> list[int]:
    return sorted(range(tensor.ndim), key=tensor.stride, reverse=True)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _view(tensor: Tensor) -> object:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
