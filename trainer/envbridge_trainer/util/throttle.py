"""Keeps a fault that recurs at every step from flooding the log."""

import math
import time


class Throttle:
    def __init__(self, seconds: float = 60.0) -> None:
        self._seconds = seconds
        self._last = -math.inf

    def due(self) -> bool:
        """True at the first call, and then at most once in each period."""
        now = time.monotonic()
        if now - self._last < self._seconds:
            return False
        self._last = now
        return True
