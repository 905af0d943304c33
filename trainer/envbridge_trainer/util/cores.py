"""On a Linux machine of just two cores, one is for acting and the other for learning.

There a small game runs a little faster with the two kept apart. Other machines are left alone.
"""

import os
import socket
import sys
from contextlib import suppress
from functools import cache
from typing import NamedTuple

# A name with no file, which nothing connects to and which its process gives up however it ends.
_CLAIM = "\0envbridge-cores"


class Cores(NamedTuple):
    acting: int | None = None
    learning: int | None = None


@cache
def processors() -> frozenset[int]:
    """Those that this process was given."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def share_out() -> Cores:
    """For one process at a time. Any other roams, and so finds whichever core is idle."""
    if len(processors()) == 2 and _claim():
        return Cores(*sorted(processors()))
    return Cores()


def keep_to(core: int | None) -> None:
    """Keeps this thread, and those that it starts, to one core. None frees it."""
    if sys.platform == "linux":
        allowed = processors()  # which must be read before the first change
        with suppress(OSError):  # a sandbox may forbid it
            os.sched_setaffinity(0, allowed if core is None else {core})


@cache
def _claim() -> socket.socket | None:
    if sys.platform == "linux":
        with suppress(OSError), socket.socket(socket.AF_UNIX) as claim:
            claim.bind(_CLAIM)
            return claim.dup()
    return None
