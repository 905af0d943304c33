"""Lets the user name another folder when a run's last save finds no room."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from envbridge_trainer.run.run import Run

log = logging.getLogger(__name__)


@contextmanager
def asking_for_room(run: Run, before_asking: Callable[[], None]) -> Iterator[None]:
    """Reads standard input only once the run is waiting."""
    over = threading.Event()

    def ask() -> None:
        while not run.needs_room:
            if over.wait(0.2):
                return
        before_asking()
        if _is_in_background():  # reading the terminal would suspend the process, and its retries
            return
        log.info("Or type a folder on another disk and press Enter. Ctrl-C three times gives up.")
        # Unbuffered, since Python cannot exit while a thread waits in a buffered read.
        with suppress(OSError, AttributeError):
            for line in sys.stdin.buffer.raw:  # type: ignore[union-attr]
                if place := line.decode(errors="replace").strip().strip("\"'"):
                    run.save_elsewhere(Path(os.path.expanduser(place)).absolute())  # noqa: PTH111

    threading.Thread(target=ask, name="full disk", daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _is_in_background() -> bool:
    with suppress(OSError, AttributeError):  # no terminal, or Windows
        return os.tcgetpgrp(0) != os.getpgrp()
    return False
