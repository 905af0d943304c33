"""Replays recorded work in onnxruntime, on the very tensors that torch used.

In a minibatch of 64, most of torch's time is the fixed cost of some 160 calls. Networks and losses
are still written once, in torch, and autograd still derives the backward pass.
"""

import copy
import logging
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

import onnxruntime
import torch
from torch import Tensor

from envbridge_trainer.algorithms.common.tape.recording import (
    Recorder,
    Recording,
    Unrecordable,
    leaves,
)
from envbridge_trainer.export.weighted import BoundRun, one_thread_options

log = logging.getLogger(__name__)

Given = TypeVar("Given")
Work = Callable[[Given], Sequence[Tensor]]

# Weights times rows. Past this the arithmetic outweighs the calls.
_LARGEST = 2e7
_PIECES = 8


def taped(work: Work[Given], weights: Sequence[Tensor], rows: int) -> Work[Given]:
    """`work` on a `Tape`, if its weights are on the CPU and few enough for that to pay."""
    small = sum(map(len, weights)) * rows <= _LARGEST / torch.get_num_threads()  # a replay has one
    return Tape(work) if small and weights[0].is_cpu else work


class Tape(Generic[Given]):
    """`work`, which is recorded in one call and replayed in later ones of the same shapes.

    A replay sees the tensors that it is given, and changes made in place to others that `work`
    reads. It sees nothing else, so `work` must not look at values through `numpy` or `tolist`.
    Results hold until the next call. Work that cannot be replayed faithfully stays in torch.
    """

    def __init__(self, work: Work[Given]) -> None:
        self._work = work
        self._replay: _Replay | None = None
        self._form: list[object] = []
        self._slots: list[Any] = []
        self._given_up = False

    def __call__(self, given: Given) -> Sequence[Tensor]:
        if self._given_up:
            return self._work(given)
        parts = leaves(given)
        form = [(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in parts]
        if self._replay is None or form != self._form:
            self._form = form
            return self._record(copy.deepcopy(given))
        for slot, part in zip(self._slots, parts, strict=True):
            if isinstance(part, Tensor):
                slot.copy_(part)
        return self._replay.run()

    def _record(self, slots: Given) -> Sequence[Tensor]:
        with Recorder() as recorder:
            results = self._work(slots)
        self._replay = None
        if not all(result.isfinite().all() for result in results):  # nothing to check a replay by
            return results
        try:
            self._replay, self._slots = _Replay(recorder.finish(results), results), leaves(slots)
        except Exception as error:  # onnxruntime's have no class in common
            log.debug("Gradients stay in torch: %s", str(error))
            self._given_up = True
        return results


class _Replay:
    def __init__(self, recording: Recording, expected: Sequence[Tensor]) -> None:
        """Raises unless a first run gives the `expected` results. It sees one side of each clip."""
        self._noises = recording.noises
        self._results = [each.new_empty(each.shape) for each in expected]
        session = _session(recording.model)
        outputs = zip(session.get_outputs(), self._results, strict=True)
        self._bound = BoundRun(
            session,
            {name: tensor.numpy() for name, tensor in recording.inputs.items()},
            {output.name: tensor.numpy() for output, tensor in outputs},
        )
        self._bound.run()
        if not all(map(_agree, self._results, expected)):
            raise Unrecordable("a replay gave other results")

    def run(self) -> Sequence[Tensor]:
        for noise in self._noises:
            noise.normal_()
        self._bound.run()
        return self._results


@lru_cache(maxsize=32)
def _session(model: bytes) -> Any:
    """A model holds no values, so each update's is the same, and is optimised only once."""
    options = one_thread_options()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    """Up to rounding, and piece by piece, since a critic's gradient may dwarf its policy's."""
    pieces = zip(ours.flatten().chunk(_PIECES), theirs.flatten().chunk(_PIECES), strict=True)
    return all((a - b).abs().max() <= 1e-6 + 1e-3 * b.abs().max() for a, b in pieces)
