"""Games that stay connected while one run after another plays them."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from envbridge_server import Bridge, Game, Turn, Welcome
from envbridge_server.builds import Builds
from envbridge_trainer.engines.builds import prepare_builds
from envbridge_trainer.workers.config import WorkerConfig
from envbridge_trainer.workers.rollout_worker import RolloutWorker

log = logging.getLogger(__name__)


@dataclass
class _SharedGame:
    turn: Turn | None = None  # its latest
    opening: bytes | None = None  # if set, the game is due a reset with this side-channel data
    announced: set[str] = field(default_factory=set)  # to the current worker


class SharedGames:
    """A bridge's `Handler`, which owns the ports and builds and passes turns to the current worker.

    Between two workers the games wait. To the next one, each seems to have just joined.
    """

    def __init__(self, config: WorkerConfig) -> None:
        self.bridge = Bridge(self, config.settings.limits, config.image_order)
        self.ports: list[int] = []
        self.builds: Builds | None = None
        self._config = config
        self._lock = threading.RLock()
        self._games: dict[Game, _SharedGame] = {}
        self._worker: RolloutWorker | None = None

    def open(self) -> None:
        """Close it even on an error."""
        config, engine = self._config, self._config.engine
        if config.port is not None:
            self.ports = [engine.listen(self.bridge, config.port, config.host, config.security)]
            log.info("%s", engine.announcement(config.settings.env_settings, self.ports[0]))
        self.builds = prepare_builds(
            self.bridge, config.settings, engine, config.builds, config.seed, config.logs
        )
        if self.builds:
            self.builds.start()

    def close(self) -> None:
        """Tells the games to quit."""
        self.bridge.close()
        if self.builds:
            self.builds.close()
        self._config.engine.close()

    def lend_to(self, worker: RolloutWorker | None) -> None:
        with self._lock:
            self._worker = worker
            for game, record in self._games.items() if worker else ():
                assert worker is not None
                record.opening, record.announced = worker.joined(game).side_channel, set()
                if record.turn and not record.turn.answered:
                    _reset(record.turn, record)

    def joined(self, game: Game) -> Welcome:
        with self._lock:
            self._games[game] = _SharedGame()
            if self._worker:
                return self._worker.joined(game)
        config = self._config
        seed = config.seed + (game.id if game.worker is None else game.worker)
        return Welcome(seed % 2**31, config.settings.env_settings.num_areas)

    def decide(self, turns: Sequence[Turn]) -> None:
        with self._lock:
            passed = []
            for turn in turns:
                record = self._games[turn.game]
                record.turn = turn
                if self._worker and record.opening is not None:
                    _reset(turn, record)
                elif self._worker:
                    new = turn.step.behaviors.keys() - record.announced
                    turn.step.announced = {name: turn.game.decoder.specs[name] for name in new}
                    record.announced |= new
                    passed.append(turn)
            if self._worker and passed:
                self._worker.decide(passed)

    def left(self, game: Game) -> None:
        with self._lock:
            self._games.pop(game, None)
            if self._worker:
                self._worker.left(game)


def _reset(turn: Turn, record: _SharedGame) -> None:
    opening, record.opening = record.opening, None
    turn.reset(opening or b"")


class BorrowingWorker(RolloutWorker):
    """Plays shared games, and leaves them connected when it closes."""

    def __init__(
        self, config: WorkerConfig, notify: Callable[[], None], games: SharedGames
    ) -> None:
        super().__init__(config, notify)
        self._shared = games

    def open(self) -> list[int]:
        self._bridge, self._builds = self._shared.bridge, self._shared.builds
        return self._shared.ports

    def launch_builds(self) -> None:
        self._shared.lend_to(self)

    def close(self, finished: bool) -> None:
        self._shared.lend_to(None)
