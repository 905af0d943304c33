"""What a run tells its actors, and what they report. The same wherever an actor works."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from envbridge_protos.specs import BehaviorSpec
from envbridge_server import GameStatus
from envbridge_trainer.acting.behavior_actor import Progress, Recording
from envbridge_trainer.data.credits import Credits
from envbridge_trainer.data.weights import Lineup, Weights


@dataclass(frozen=True)
class Assign:
    """Gives a behavior that was found its policy."""

    behavior: str
    spec: BehaviorSpec
    weights: Weights
    graph: bytes | None  # what onnxruntime runs the weights in; None if torch does, on a GPU
    deterministic: bool
    follows_groups: bool
    recording: Recording | None
    lineup: Lineup | None


@dataclass(frozen=True)
class Reject:
    """Refuses the games that brought a behavior."""

    behavior: str
    message: str


@dataclass(frozen=True)
class StopRecording:
    behavior: str


@dataclass(frozen=True)
class Greeting:
    """The side-channel data for games that join from now on."""

    side_channel: bytes
    number: int = 0  # grows with each change of the parameters


@dataclass(frozen=True)
class Broadcast:
    """Goes with every game's next reply."""

    side_channel: bytes
    reset: bool = False


@dataclass(frozen=True)
class Pause:
    """Games are held. In real time they play on, and nothing is learned from them."""

    paused: bool


Command = (
    Assign | Reject | Weights | Credits | Lineup | StopRecording | Greeting | Broadcast | Pause
)


@dataclass(frozen=True)
class Found:
    """A game has brought a behavior. The run answers, now or later, with `Assign` or `Reject`."""

    behavior: str
    spec: BehaviorSpec
    team: int
    model_format: dict[str, Any]


@dataclass(frozen=True)
class Tally:
    """The games of some actors, and their totals so far."""

    games: tuple[GameStatus, ...] = ()
    seconds: Mapping[str, float] = field(default_factory=dict)  # of one actor, on average
    transitions: Mapping[str, int] = field(default_factory=dict)  # by behavior
    dropped_steps: Mapping[str, int] = field(default_factory=dict)


class Listener(Protocol):
    """Takes the actors' reports, one at a time and with their lock held."""

    def first_game_joined(self) -> None:
        """A game has joined an actor that had none."""

    def found(self, found: Found) -> None: ...

    def side_channel(self, data: bytes) -> None:
        """Raises `ProtocolError` if it is malformed."""

    def progressed(self, name: str, progress: Progress) -> None: ...
