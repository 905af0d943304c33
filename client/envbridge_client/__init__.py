"""The game's side: declare behaviors, send observations, get actions."""

from envbridge_client.behavior import Behavior
from envbridge_client.errors import (
    ConnectionLostError,
    RefusedError,
    ResetRequested,
    TrainingFinished,
    UsageError,
)
from envbridge_client.game import Game
from envbridge_client.recorder import Recorder
from envbridge_client.sensors import Sensor
from envbridge_client.transport import TLS

__all__ = [
    "TLS",
    "Behavior",
    "ConnectionLostError",
    "Game",
    "Recorder",
    "RefusedError",
    "ResetRequested",
    "Sensor",
    "TrainingFinished",
    "UsageError",
]
