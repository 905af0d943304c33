"""Ends a command at Ctrl-C without a traceback, from its first import to its exit.

It is loaded before anything else, so it imports only light parts of the standard library.
"""

import _thread
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

INTERRUPTED = 130  # the status that shells give a program that Ctrl-C ended


def run_command(load: Callable[[], Callable[[], int]], owns_process: bool) -> int:
    """Calls `load`, which imports the command, and then the command. Returns its exit status.

    Signal handlers are changed only if the command `owns_process`, and then for good.
    """
    usual = (
        signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )  # a background job ignores it
    if not (owns_process and usual and threading.current_thread() is threading.main_thread()):
        try:
            return load()()
        except KeyboardInterrupt:
            return INTERRUPTED

    status, handler = INTERRUPTED, _InterruptHandler()
    _exit_at_ctrl_c(INTERRUPTED)  # while loading, there is nothing to clean up
    command = load()
    try:
        try:
            signal.signal(signal.SIGINT, handler)
            status = command()
        finally:
            _exit_at_ctrl_c(status)
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError, AttributeError):  # closed, or absent
                    stream.flush()
    except KeyboardInterrupt:
        _exit_at_ctrl_c(status)
    except Exception:
        if not handler.presses:  # or else a C extension has turned the interrupt into this
            raise
    return status


def _exit_at_ctrl_c(status: int) -> None:
    signal.signal(signal.SIGINT, lambda *_: os._exit(status))


class _InterruptHandler:
    """Raises KeyboardInterrupt, but at the first press waits for an import to finish.

    An extension that is interrupted while it loads may abort, or swallow the interrupt.
    """

    presses = 0

    def __call__(self, _number: int, frame: FrameType | None) -> None:
        self.presses += 1
        if self.presses > 1 or not _is_importing(frame):
            raise KeyboardInterrupt
        _thread.start_new_thread(self._interrupt_after_import, (threading.get_ident(),))

    def _interrupt_after_import(self, thread: int) -> None:
        while _is_importing(sys._current_frames().get(thread)):
            time.sleep(0.005)
        if self.presses == 1:  # a second press has raised already, and cleaning up has begun
            _thread.interrupt_main()


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None
