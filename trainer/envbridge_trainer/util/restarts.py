"""Decides whether a process that has failed is started again."""

import time

MOST_RESTARTS = 3
_STEADY_SECONDS = 600


class RestartPolicy:
    """Allows `most` restarts in a row. Ten minutes with no failure start the count again."""

    def __init__(self, most: int = MOST_RESTARTS) -> None:
        self.failures = 0  # in a row
        self._most = most
        self._last_failure = time.monotonic()

    def allows_restart(self) -> bool:
        """Counts a failure."""
        now = time.monotonic()
        self.failures = 1 if now - self._last_failure > _STEADY_SECONDS else self.failures + 1
        self._last_failure = now
        return self.failures <= self._most

    def reset(self) -> None:
        self.failures = 0
