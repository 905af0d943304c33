"""Lets the user name another folder when a run's last save finds no room."""

import logging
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
        log.info("Or type a folder on another disk and press Enter. Ctrl-C three times gives up.")
        # Unbuffered, since Python cannot exit while a thread waits in a buffered read.
        with suppress(OSError, AttributeError, RuntimeError):
            for line in sys.stdin.buffer.raw:  # type: ignore[union-attr]
                if place := line.decode(errors="replace").strip().strip("\"'"):
                    run.save_elsewhere(Path(place).expanduser().absolute())

    threading.Thread(target=ask, name="full disk", daemon=True).start()
    try:
        yield
    finally:
        over.set()
