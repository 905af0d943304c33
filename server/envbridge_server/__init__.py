"""The gRPC server that games connect to. Give a `Bridge` a `Handler` that answers them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from envbridge_server.bridge import Bridge
    from envbridge_server.games import Game, GameState, GameStatus
    from envbridge_server.handler import Handler, Turn, Welcome
    from envbridge_server.ports import PortInUseError
    from envbridge_server.security import Security
else:
    # Loaded on first use, since pytest imports this package in every project, for its fixtures.
    _MODULES = {
        "Bridge": "bridge",
        "Game": "games",
        "GameState": "games",
        "GameStatus": "games",
        "Handler": "handler",
        "Turn": "handler",
        "Welcome": "handler",
        "PortInUseError": "ports",
        "Security": "security",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return [*globals(), *_MODULES]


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
