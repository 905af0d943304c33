"""Decides whether a failed process is started again: a build, a worker, a learner or a run."""

import time

MOST_RESTARTS = 3
_STEADY_SECONDS = 600


class RestartPolicy:
    """Counts one process's failures against three limits. A limit of -1 is no limit.

    `in_a_row` limits restarts with less than ten minutes between them, `lifetime` all restarts,
    and `per_period` those within any `period_seconds`.
    """

    def __init__(
        self,
        in_a_row: int = MOST_RESTARTS,
        lifetime: int = -1,
        per_period: int = -1,
        period_seconds: float = 60,
    ) -> None:
        self.failures = 0  # in a row
        self.limit_reached = ""  # after a refusal, as a phrase that follows "it has reached"
        self._in_a_row, self._lifetime = in_a_row, lifetime
        self._per_period, self._period_seconds = per_period, period_seconds
        self._last_failure = time.monotonic()
        self._restart_times: list[float] = []

    @property
    def restarts(self) -> int:
        return len(self._restart_times)

    def allows_restart(self) -> bool:
        """Counts a failure and, if it returns True, a restart."""
        now = time.monotonic()
        self.failures = 1 if now - self._last_failure > _STEADY_SECONDS else self.failures + 1
        self._last_failure = now
        self.limit_reached = self._first_limit_reached(now)
        if not self.limit_reached:
            self._restart_times.append(now)
        return not self.limit_reached

    def reset(self) -> None:
        """The process has proved healthy, so its next failure is the first in a row."""
        self.failures = 0

    def _first_limit_reached(self, now: float) -> str:
        if 0 <= self._lifetime <= self.restarts:
            return f"--max-lifetime-restarts {self._lifetime} (-1 lifts the limit)"
        recent = sum(now - moment < self._period_seconds for moment in self._restart_times)
        if 0 <= self._per_period <= recent:
            rate = f"{self._per_period} within {self._period_seconds:g} s"
            return f"--restarts-rate-limit-n {rate} (-1 lifts the limit)"
        if 0 <= self._in_a_row < self.failures:
            return f"{self._in_a_row} restarts in a row"
        return ""
