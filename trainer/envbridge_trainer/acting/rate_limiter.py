"""Slows the games evenly while the learner is behind, so that they never freeze for an update."""

from envbridge_trainer.data.credits import Credits


class RateLimiter:
    """A token bucket that the learner's progress fills, and that counts only while it is behind."""

    def __init__(self, pace: Credits) -> None:
        self._pace = pace
        self._sent = 0
        self._spent = 0.0

    @property
    def may_act(self) -> bool:
        return not self._behind or self._spent < self._pace.earned + self._pace.batch

    def worth_sending(self, steps: int) -> bool:
        """Whether this many closed steps fill a message, or give an idle learner work."""
        completes = not self._behind and self._sent + steps > self._pace.wanted
        return completes or steps >= self._pace.batch

    def follow(self, pace: Credits) -> None:
        self._pace = pace
        if not self._behind:
            self._spent = pace.earned

    def acted(self, steps: int) -> None:
        if self._behind:
            self._spent += steps

    def sent(self, steps: int) -> None:
        self._sent += steps

    @property
    def _behind(self) -> bool:
        return self._sent > self._pace.wanted
