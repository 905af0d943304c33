"""What an actor has to tell its run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from envbridge_trainer.acting.episodes import Outcome
from envbridge_trainer.data import Array, BehaviorFound, Seating, Segments


@dataclass(frozen=True)
class FirstGameJoined:
    """A game has joined an actor that had none."""


@dataclass(frozen=True)
class SideChannelData:
    game: int
    data: bytes


class StepsTaken(NamedTuple):
    """What a behavior's agents have done since the last such event."""

    behavior: str
    steps: int  # as in ML-Agents, a recorded step counts when its segment closes
    outcomes: list[Outcome]
    segments: Segments | None  # None until enough have closed to fill a batch
    team_steps: Mapping[int, int] = {}  # in self-play, every side's decisions
    # Which environment parameters the games had. None means the run's current ones.
    parameters_version: int | None = None
    played: int = 0  # steps, counted as they are taken
    running: Sequence[tuple[float, int]] | None = None  # `AgentTracker.running`, now and then


class Rivalry(NamedTuple):
    """What play has shown of a behavior's sides. Until the first such event, it has only one."""

    behavior: str
    competes: bool | None  # None while it is too early to tell
    seating: Seating = Seating()


class OpponentResult(NamedTuple):
    """One episode of an opponent, as a result of the current policy that played against it."""

    behavior: str
    side: int
    opponent_behavior: str
    opponent_side: int
    opponent: int  # as in `TeamPolicies`
    points: float  # `games` for a win, and half of that for a draw
    games: float  # 1, or a groupmate's share of that, times the game's relative stake


class GamesJudged(NamedTuple):
    results: list[OpponentResult]


class SampledAgent(NamedTuple):
    game: int
    id: int
    episode: int  # a serial number


class DecisionsSampled(NamedTuple):
    """A few of a behavior's latest decisions, N in all. N is 0 if all had bad values."""

    behavior: str
    obs: list[Array]  # per sensor, [N, ...]; for an image, only the rows of `image_agents`
    continuous: Array  # [N, c], as the game got them
    discrete: Array  # [N, b]
    decisions: list[int]  # in each agent's episode so far
    returns: list[float]  # of each agent's episode so far, with its group's
    agents: list[SampledAgent]
    image_agents: list[SampledAgent]
    fault: str = ""  # describes a NaN or other bad value that came since the last sample


ActorEvent = (
    FirstGameJoined
    | BehaviorFound
    | SideChannelData
    | StepsTaken
    | DecisionsSampled
    | Rivalry
    | GamesJudged
)
