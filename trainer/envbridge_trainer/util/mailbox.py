"""A queue between threads, in which a newer message can replace an outdated one."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

# A message replaces a waiting one that has the same key. The key None is never replaced.
Key = Callable[[Any], Hashable | None]


class Mailbox:
    """Keeps the order of messages. A replacement takes the place of the outdated one."""

    def __init__(self, key: Key = lambda _: None) -> None:
        self._key = key
        self._waiting: dict[Hashable, Any] = {}
        self._changed = threading.Condition()

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def put(self, *messages: object) -> None:
        with self._changed:
            for message in messages:
                self._waiting[self._key(message) or object()] = message
            self._changed.notify()

    def take(self, timeout: float | None = 0) -> list[Any]:
        """Every waiting message. The list is empty if none came within `timeout` seconds."""
        if timeout == 0 and not self._waiting:  # polled for every step, so this takes no lock
            return []
        with self._changed:
            self._changed.wait_for(lambda: self._waiting, timeout)
            waiting, self._waiting = self._waiting, {}
        return list(waiting.values())
