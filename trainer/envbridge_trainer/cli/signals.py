"""Turns Ctrl-C and a service manager's signal into a request to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_PRESSES_TO_ABORT = 3


@contextmanager
def stopping_on_signals(stop: Callable[[bool], None]) -> Iterator[None]:
    """Calls `stop(True)` at Ctrl-C and `stop(False)` at the others. A third Ctrl-C aborts."""
    presses = 0

    def handle(number: int, _frame: object) -> None:
        nonlocal presses
        presses += number == signal.SIGINT
        if presses >= _PRESSES_TO_ABORT:
            raise KeyboardInterrupt
        stop(number == signal.SIGINT)

    previous = {}
    if threading.current_thread() is threading.main_thread():
        for name in _NAMES:
            number = getattr(signal, name, None)
            under_nohup = name == "SIGHUP" and number and signal.getsignal(number) == signal.SIG_IGN
            if number and not under_nohup:
                previous[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
