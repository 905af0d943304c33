"""How much memory this process may use."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def memory_limit(root: Path = Path("/")) -> tuple[int, str]:
    """In bytes, and what sets it. Swap does not count, since an update reads its whole buffer."""
    limits = [(psutil.virtual_memory().total, "this machine")]
    limits += [(limit, "this container") for limit in _cgroup_limits(root)]
    if hasattr(psutil, "RLIMIT_AS"):
        soft, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        limits += [(soft, "this process, by its ulimit,")] if soft > 0 else []
    return min(limits)


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Docker, Kubernetes and systemd set these, on this process's group or on one above it."""
    try:
        lines = (root / "proc/self/cgroup").read_text("utf-8", "surrogateescape").splitlines()
    except OSError:  # not Linux
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        folder, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        group = Path(path.lstrip("/"))
        for each in (group, *group.parents):
            with suppress(OSError, ValueError):  # not mounted, or "max"
                yield int((root / "sys/fs/cgroup" / folder / each / name).read_bytes())
