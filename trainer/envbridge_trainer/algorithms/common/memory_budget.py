"""Refuses settings that need more memory than there is.

The system hands out pages only as they are filled, so without a check the end would come hours in.
"""

import gc
import logging
import math
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.data.segments import Array
from envbridge_trainer.networks import Policy
from envbridge_trainer.util.memory import memory_limit

log = logging.getLogger(__name__)

_PROGRAM_BYTES = 500_000_000  # Python, torch and onnxruntime, in the run's two processes
# A weight and Adam's two moments, each in use, in the last snapshot and in the one being taken.
_COPIES_OF_A_WEIGHT = 9
# How torch on each system and device, and onnxruntime, say that an allocation failed.
_ALLOCATION_FAILED = re.compile(
    "can't allocate memory|not enough memory|out of memory|bad.alloc|failed to allocate", re.I
)


class Need(NamedTuple):
    """Memory for a `number` of things, which the setting `key` decides."""

    key: str
    what: str  # the subject of a sentence
    number: int
    bytes_each: float
    fix: str = ""  # by default, to lower `key`

    @property
    def bytes(self) -> float:
        return min(self.number, 10**30) * self.bytes_each  # a float cannot hold every int


# All behaviors learn in one process, so their needs add up. A collected owner frees its own.
_reserved: WeakKeyDictionary[object, dict[str, Need]] = WeakKeyDictionary()


def reserve(owner: object, need: Need) -> None:
    """Replaces the owner's earlier need of that key. Raises if all needs together do not fit."""
    own = _reserved.setdefault(owner, {})
    earlier = own.pop(need.key, None)
    try:
        if earlier is None or need.bytes > earlier.bytes:
            require(need)
        earlier = need
    finally:
        if earlier is not None:
            own[need.key] = earlier


def require(need: Need) -> None:
    """Raises unless `need` fits beside what is reserved. The error names the largest need."""
    limit, place = memory_limit()
    usable = limit - min(_PROGRAM_BYTES, limit // 4)
    if _total(_with_reserved(need)) > usable:
        gc.collect()  # a behavior that was refused may still hold its share
    needs = _with_reserved(need)
    if (total := _total(needs)) <= usable:
        return
    largest = need if need.bytes > usable else max(needs, key=lambda each: each.bytes)
    rest = _total(each for each in needs if each is not largest)
    fitting = max(1, int((usable - rest if rest < usable else usable) / 2 / largest.bytes_each))
    fix = largest.fix or f"Lower {largest.key} to about {fitting}, or make the sensors smaller."
    others = f" The rest of the run needs {_size(rest)}." if rest > total / 100 else ""
    raise EnvbridgeError(
        f"{largest.what} needs {_size(largest.bytes)} of memory, and {place} has {_size(limit)}. "
        f"{fix}{others}"
    )


def row_bytes(column: Array) -> int:
    return column.itemsize * math.prod(column.shape[1:])


def reserve_minibatch(policy: Policy, rows: int, bodies: int, key: str = "batch_size") -> None:
    """Reserves for a minibatch's backward pass through `bodies` copies of the policy's body."""
    weight = next(policy.parameters())
    if not weight.is_cpu:
        return
    weights = {each.untyped_storage().data_ptr() for each in policy.parameters()}
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            saved[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    # Measured on one row: what autograd keeps depends on every sensor and network setting.
    obs = [torch.zeros(1, *sensor.shape) for sensor in policy.spec.observation_specs]
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda kept: kept):
        policy.body.forward(obs)
    inputs = sum(column.nbytes for column in obs)  # the networks share them
    each = max(1, inputs + bodies * max(0, sum(saved.values()) - inputs))
    reserve(policy, Need(key, f"A minibatch of {rows:,} steps", rows, each))


@contextmanager
def checking_weights(device: torch.device) -> Iterator[list[Need]]:
    """Stops networks that are too large while they are built, before their weights are filled.

    Gives a list whose one entry is the need of those built so far.
    """
    fix = "Lower hidden_units, num_layers or memory_size, or make the sensors smaller."
    # With a GPU, only the snapshots are in main memory.
    copies = _COPIES_OF_A_WEIGHT if device.type == "cpu" else _COPIES_OF_A_WEIGHT * 2 // 3
    needs = [Need("network_settings", "Training the networks", 0, 4 * copies, fix)]
    thread = threading.get_ident()

    def count(_module: nn.Module, _name: str, weight: nn.Parameter | None) -> None:
        if weight is not None and threading.get_ident() == thread:
            total = needs[0].number + weight.numel()
            what = f"Training networks of {total:,} weights or more"
            needs[0] = needs[0]._replace(number=total, what=what)
            require(needs[0])

    with register_module_parameter_registration_hook(count):
        yield needs


@contextmanager
def explaining_memory_errors(doing: str) -> Iterator[None]:
    """Turns a failed allocation into an error with the fix. `doing` is as in "updating Walker"."""
    try:
        yield
    except EnvbridgeError:
        raise
    except Exception as error:
        if not (isinstance(error, MemoryError) or _ALLOCATION_FAILED.search(str(error))):
            raise
        log.debug("An allocation failed: %s", error)
        on_gpu = re.search("CUDA|MPS", str(error))
        other = "give --torch-device cpu" if on_gpu else "close other programs"
        raise EnvbridgeError(
            f"The {'GPU' if on_gpu else 'machine'} ran out of memory while {doing}. Lower "
            f"buffer_size, batch_size or hidden_units, make the sensors smaller, or {other}."
        ) from None


def _with_reserved(need: Need) -> list[Need]:
    return [need, *(each for own in list(_reserved.values()) for each in own.values())]


def _total(needs: Iterable[Need]) -> float:
    return sum(need.bytes for need in needs)


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e8 else f"{count / 1e6:.1f} MB"
