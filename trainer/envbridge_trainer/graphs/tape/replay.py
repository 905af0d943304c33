"""Replays recorded work in onnxruntime, on the very tensors that torch used.

In a minibatch of 64, most of torch's time is the fixed cost of some 160 calls. In larger ones,
onnxruntime's matrix products are up to twice as fast on AMD's processors. Networks and losses are
still written once, in torch, and autograd still derives the backward pass.
"""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from envbridge_trainer.graphs.runtime import BoundRun, open_session
from envbridge_trainer.graphs.tape.recording import KernelTracer, RecordedGraph, as_stored, leaves
from envbridge_trainer.networks.layers import HyperLayer, Memory
from envbridge_trainer.networks.vision import ImageEncoder

log = logging.getLogger(__name__)

Given = TypeVar("Given")
Work = Callable[[Given], Sequence[Tensor]]

# Weights times rows. Past the first, arithmetic takes longer than torch's overhead for each call.
# Past the second, the memory that a tape keeps is no longer worth its speed.
_SMALL, _LARGEST = 2e7, 4e9
_PER_THREAD = 1_500_000  # in the same unit: a thread with less to do is not worth waking
_PIECES = 8
_MOST_MISMATCHES = 20


def is_small(networks: Sequence[nn.Module], rows: int) -> bool:
    """Whether a minibatch of so many rows costs more in torch's calls than in arithmetic."""
    return _size(networks, rows) <= _SMALL


def taped(work: Work[Given], networks: Sequence[nn.Module], rows: int) -> Work[Given]:
    """`work` on a `Tape`, if the networks that it trains are on the CPU and gain from one."""
    supported = not any(_stays_in_torch(part) for each in networks for part in each.modules())
    on_cpu = next(networks[0].parameters()).is_cpu
    if not (supported and on_cpu and _size(networks, rows) <= _LARGEST):
        return work
    return Tape(work, max(1, min(torch.get_num_threads(), _size(networks, rows) // _PER_THREAD)))


def _stays_in_torch(module: nn.Module) -> bool:
    """torch has single kernels for an LSTM's sequences and for large images, which are faster."""
    if isinstance(module, ImageEncoder):
        return not module.is_light
    return isinstance(module, HyperLayer | Memory)


def _size(networks: Sequence[nn.Module], rows: int) -> int:
    return rows * sum(p.numel() for network in networks for p in network.parameters())


class Tape(Generic[Given]):
    """`work`, which is recorded in one call and replayed in later ones of the same shapes.

    A replay sees the tensors that it is given, and changes made in place to others that `work`
    reads. It sees nothing else, so `work` must not look at values through `numpy` or `tolist`.
    Results hold until the next call. Work that cannot be replayed faithfully stays in torch.
    """

    def __init__(self, work: Work[Given], threads: int = 1) -> None:
        self._work, self._threads = work, threads
        self._replay: _Replay | None = None
        self._form: list[object] = []
        self._slots: list[Any] = []
        self._tables_form: list[object] = []
        self._given_up = False
        self._mismatches = 0

    def __call__(self, given: Given) -> Sequence[Tensor]:
        return self.prepare(given)()

    @contextmanager
    def reading(self, tables: object, work: Work[Given]) -> Iterator[None]:
        """Replays an earlier recording for `work`, which differs only in the `tables` it reads.

        Those are tensors of any number of rows, of which it selects some. They are not copied, and
        are let go of afterwards. Until the next `reading`, the tape then has no work.
        """
        parts = leaves(tables)
        tensors = [as_stored(x) for x in parts if isinstance(x, Tensor)]
        addresses = [x.data_ptr() for x in tensors]
        form = [
            (x.shape[1:], x.dtype, not x.numel()) if isinstance(x, Tensor) else x for x in parts
        ]
        form += [(x.shape[1:], addresses.index(x.data_ptr())) for x in tensors]
        if self._replay and form == self._tables_form and all(x.is_contiguous() for x in tensors):
            self._replay.bind(tensors)
        else:
            self._replay = None
        self._tables_form, self._work = form, work
        try:
            yield
        finally:
            del self._work
            if self._replay:
                self._replay.unbind(addresses)

    def prepare(self, given: Given) -> Callable[[], Sequence[Tensor]]:
        """Takes the arguments and draws the random numbers. Any thread may then do the rest."""
        if self._given_up:
            results = self._work(given)
            return lambda: results
        parts = leaves(given)
        form = [(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in parts]
        if self._replay is None or form != self._form:
            self._form = form
            results = self._record(copy.deepcopy(given))
            return lambda: results
        for slot, part in zip(self._slots, parts, strict=True):
            if isinstance(part, Tensor):
                slot.copy_(part)
        self._replay.draw()
        return self._replay.run

    def _record(self, slots: Given) -> Sequence[Tensor]:
        with KernelTracer() as recorder:
            results = self._work(slots)
        self._replay = None
        if not all(result.isfinite().all() for result in results):  # nothing to check a replay by
            return results
        try:
            self._replay = _Replay(recorder.finish(results), results, self._threads)
            self._slots = leaves(slots)
        except Mismatch:  # extreme values can round differently, so a later minibatch may agree
            self._mismatches += 1
            if self._mismatches == _MOST_MISMATCHES:
                self._give_up("a replay gave other results")
        except Exception as error:  # onnxruntime's have no class in common
            self._give_up(str(error))
        return results

    def _give_up(self, cause: str) -> None:
        self._given_up = True
        _warn(cause)


@lru_cache(maxsize=1)  # an algorithm has several tapes
def _warn(cause: str) -> None:
    log.warning(
        "Learning is correct but slower than it could be, since its minibatches cannot be "
        "replayed with torch %s: %s",
        *(torch.__version__, cause),
    )


class Mismatch(Exception):
    """A replay did not give the results that torch gave."""


class _Replay:
    def __init__(self, recording: RecordedGraph, expected: Sequence[Tensor], threads: int) -> None:
        """Raises unless a first run gives the `expected` results, for the recorded inputs."""
        self._noises = recording.noises
        self._results = [each.new_empty(each.shape) for each in expected]
        self._session = _session(recording.model, threads)
        self._inputs = dict(recording.inputs)
        self._table_of: dict[str, int] = {}  # by the name of an input
        self.bind([])
        self._bound.run()
        if not all(map(_agree, self._results, expected)):
            raise Mismatch

    def bind(self, tables: Sequence[Tensor]) -> None:
        self._inputs |= {name: tables[place] for name, place in self._table_of.items()}
        outputs = zip(self._session.get_outputs(), self._results, strict=True)
        self._bound = BoundRun(
            self._session,
            {name: tensor.numpy() for name, tensor in self._inputs.items()},
            {output.name: tensor.numpy() for output, tensor in outputs},
        )

    def unbind(self, addresses: list[int]) -> None:
        """Notes which inputs are the tables at these addresses, for the next `bind`."""
        del self._bound
        for name, tensor in list(self._inputs.items()):
            if tensor.data_ptr() in addresses:
                self._table_of[name] = addresses.index(self._inputs.pop(name).data_ptr())

    def draw(self) -> None:
        for draw in self._noises:
            draw()

    def run(self) -> Sequence[Tensor]:
        self._bound.run()
        return self._results


@lru_cache(maxsize=32)
def _session(model: bytes, threads: int) -> Any:
    """A model holds no values, so tapes of the same work share it, and it is optimized once."""
    return open_session(model, threads=threads)


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    """Up to rounding, and piece by piece, since a critic's gradient may dwarf its policy's."""
    pieces = zip(ours.flatten().chunk(_PIECES), theirs.flatten().chunk(_PIECES), strict=True)
    return all((a - b).abs().max() <= 1e-6 + 1e-3 * b.abs().max() for a, b in pieces)
