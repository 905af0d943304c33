"""`--num-envs auto`: doubles the copies of a build for as long as that makes more steps."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from envbridge_protos.errors import EnvbridgeError
from envbridge_server import Bridge, GameState
from envbridge_server.builds import BuildOptions, Builds
from envbridge_server.builds.options import ArgumentList
from envbridge_trainer.util.memory import memory_limit

log = logging.getLogger(__name__)

_SETTLING_SECONDS, _MEASURING_SECONDS = 2.0, 5.0
_PLAYING = (GameState.PLAYING, GameState.HELD)
_SMALLEST_GAIN = 1.15
_MOST_MEMORY = 0.5  # of the machine's, for all copies; the learner's buffers are still growing


class ScalingBuilds(Builds):
    """Copies are alike, so their messages a second stand for their steps a second."""

    def __init__(
        self,
        bridge: Bridge,
        options: BuildOptions,
        listen: Callable[[int], int],
        most: int,
        arguments: ArgumentList,
    ) -> None:
        """`listen` opens the port for a worker's number."""
        super().__init__(bridge, options, [listen(0)], arguments=arguments)
        self._games, self._listen, self._most = bridge.games, listen, most
        self._kept, self._kept_rate = 0, 0.0
        self._settled = False
        self._mark: tuple[float, dict[int, int]] | None = None  # a time, and each game's messages
        self._measuring = False

    def poll(self) -> None:
        super().poll()
        if self._settled or not (rate := self._measure()):
            return
        if rate < _SMALLEST_GAIN * self._kept_rate:
            self._settle(f"{len(self)} were not clearly faster")
            return
        self._kept, self._kept_rate = len(self), rate
        fitting = self._copies_that_fit()
        wanted = min(2 * len(self), self._most, fitting)
        if wanted <= len(self):
            room = "fit in memory" if wanted == fitting else "be allowed by limits.games"
            self._settle(f"more would not {room}")
            return
        log.info("Trying %d copies of the game.", wanted)
        try:
            while len(self) < wanted:
                self.add(self._listen(len(self)))
        except EnvbridgeError as error:
            self._settle(str(error).rstrip("."))

    def _measure(self) -> float | None:
        """Messages a second, once the same games have played for long enough."""
        now = time.monotonic()
        playing = [game for game in self._games() if game.state in _PLAYING]
        counts = {game.id: game.exchanges for game in playing if game.worker is not None}
        # The first step waits for the learner to start.
        if len(counts) < self.running or min(counts.values(), default=0) <= 1:
            self._mark = None
        elif self._mark is None or counts.keys() != self._mark[1].keys():
            self._mark, self._measuring = (now, counts), False
        elif not self._measuring and now - self._mark[0] >= _SETTLING_SECONDS:
            self._mark, self._measuring = (now, counts), True
        elif self._measuring and now - self._mark[0] >= _MEASURING_SECONDS:
            (then, before), self._mark = self._mark, None
            return (sum(counts.values()) - sum(before.values())) / (now - then)
        return None

    def _copies_that_fit(self) -> int:
        each = max(1, *map(_resident_bytes, self.process_ids()))
        spare = len(self) + psutil.virtual_memory().available * _MOST_MEMORY / each
        return int(min(spare, memory_limit()[0] * _MOST_MEMORY / each))

    def _settle(self, reason: str) -> None:
        self._settled = True
        if self.running == len(self):  # or the first ones may be those that have failed for good
            self.keep_first(self._kept)
        log.info("Going on with --num-envs %d: %s.", self.running, reason)


def _resident_bytes(root: int) -> int:
    """With its descendants, since a build may be a script that starts the game."""
    total = 0
    with suppress(psutil.Error):
        process = psutil.Process(root)
        for each in [process, *process.children(recursive=True)]:
            total += each.memory_info().rss
    return total
