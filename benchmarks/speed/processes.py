"""Work that is kept out of the game's process, where it would hold up the game's thread."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Event
from pkgutil import resolve_name
from typing import Any

import psutil

from benchmarks.harness import megabytes

SPAWN = multiprocessing.get_context("spawn")


class MemoryWatch:
    """Samples a process and its descendants once a second, and once more at the end."""

    def __init__(self, pid: int) -> None:
        self._peak = SPAWN.Value("d", 0.0)
        self._over = SPAWN.Event()
        self._watcher = SPAWN.Process(target=_watch, args=(pid, self._peak, self._over))

    @property
    def peak_megabytes(self) -> float:
        return float(self._peak.value)

    def __enter__(self) -> "MemoryWatch":
        self._watcher.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._over.set()
        self._watcher.join()


def _watch(pid: int, peak: Any, over: Event) -> None:
    process, last = psutil.Process(pid), False
    watcher = psutil.Process()
    while not last:
        last = over.wait(1)
        own_share = megabytes(watcher) if watcher.ppid() == pid else 0
        peak.value = max(peak.value, megabytes(process) - own_share)


def call_apart(function: str, *arguments: object) -> Any:
    """Calls `module:name` in a fresh process.

    Torch must stay out of this one: sharing its pages would shrink a trainer's measured memory.
    """
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(_call, function, *arguments).result()


def _call(name: str, *arguments: object) -> object:
    function: Callable[..., object] = resolve_name(name)
    return function(*arguments)
