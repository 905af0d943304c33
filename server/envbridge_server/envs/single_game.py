"""The handler that passes one game's turns from the bridge's threads to the user's."""

import threading
import time
from collections.abc import Sequence
from queue import SimpleQueue

from envbridge_protos.errors import ProtocolError
from envbridge_server.games import Game
from envbridge_server.handler import Turn, Welcome


class SingleGameHandler:
    """Accepts the first game only.

    `arrivals` gets that game, its turns, and None when it leaves.
    """

    def __init__(self) -> None:
        self.game: Game | None = None
        self.arrivals: SimpleQueue[Game | Turn | None] = SimpleQueue()
        self._welcome = Welcome()
        self._welcomed = threading.Event()

    @property
    def welcomed(self) -> bool:
        return self._welcomed.is_set()

    def welcome(self, welcome: Welcome) -> None:
        if not self.welcomed:
            self._welcome = welcome
            self._welcomed.set()

    def joined(self, game: Game) -> Welcome:
        if self.game is not None:
            raise ProtocolError(
                "This script drives one game, and has had it. Start the script again, or give "
                "each game a UnityEnvironment with its own worker_id."
            )
        self.game = game
        # Scripts queue settings between the constructor and the first reset, and the game's first
        # episode must see them. So the handshake stays open until then.
        game.held = True
        self.arrivals.put(game)
        self._welcomed.wait()
        game.last_traffic, game.held = time.monotonic(), False
        return self._welcome

    def decide(self, turns: Sequence[Turn]) -> None:
        for turn in turns:
            self.arrivals.put(turn)

    def left(self, game: Game) -> None:
        if game is self.game:
            self.arrivals.put(None)
