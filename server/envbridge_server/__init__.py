"""The gRPC server that games connect to. Give a `Bridge` a `Handler` that answers them."""

from envbridge_server.bridge import Bridge
from envbridge_server.games import Game, GameState, GameStatus
from envbridge_server.handler import Handler, Turn, Welcome
from envbridge_server.ports import PortInUseError
from envbridge_server.security import Security

__all__ = [
    "Bridge",
    "Game",
    "GameState",
    "GameStatus",
    "Handler",
    "PortInUseError",
    "Security",
    "Turn",
    "Welcome",
]
