"""A run at one moment. It is returned to Python, piped to the service, and stored as JSON."""

import time
from collections import deque
from collections.abc import Mapping
from enum import Enum
from typing import Any

from pydantic import BaseModel, ConfigDict, computed_field, field_validator

from envbridge_server import GameState, GameStatus
from envbridge_trainer.metrics.scores import Estimate

_WINDOW_SECONDS = 10.0


class RunState(str, Enum):
    STARTING = "starting"
    WAITING = "waiting"
    TRAINING = "training"
    SERVING = "serving"
    PAUSED = "paused"
    SAVING = "saving"
    HUNG = "hung"
    RESTARTING = "restarting"  # by the service, after a crash
    FINISHED = "finished"
    STOPPED = "stopped"
    FAILED = "failed"
    KILLED = "killed"  # with no last save
    ENDED = "ended"  # its folder does not say how

    def __str__(self) -> str:
        return str(self.value)

    @property
    def label(self) -> str:
        return {"waiting": "waiting for a game", "hung": "not responding"}.get(self, self.value)

    @property
    def has_ended(self) -> bool:
        return self in (self.FINISHED, self.STOPPED, self.FAILED, self.KILLED, self.ENDED)


class _Model(BaseModel):
    # Building the models at first use spares a run's start-up.
    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="constants")


class Finding(_Model):
    """A likely reason why a run does not learn, or learns slowly."""

    kind: str  # the heading in docs/not-learning.md
    behavior: str  # empty if it concerns the whole run
    problem: str
    fix: str

    def __str__(self) -> str:
        subject = f"{self.behavior}: " if self.behavior else ""
        return f"{subject}{self.problem} Likely fix: {self.fix} ({self.kind})"


class SensorStatus(_Model):
    """The ranges are of each of the first values, or of all pixels of an image together."""

    name: str
    shape: list[int]
    low: list[float]
    high: list[float]
    latest: list[float]
    frame: str = ""  # the latest image, as a PNG in base64


def rating_fields(elo: float | None, error: float | None) -> dict[str, Any]:
    """Those of `Scored`, from a rating and its standard error."""
    known = elo is not None and error is not None
    return {"elo": elo, "elo_margin": Estimate(mean=0, error=error).margin if known else None}


def describe_rating(elo: float | None, margin: float | None) -> str:
    return "" if elo is None else f"ELO {elo:.0f}" + (f" ± {margin:.0f}" if margin else "")


class Scored(_Model):
    """Its JSON also has the score in the parts that the page and the control API show."""

    score: Estimate | None = None  # None for a behavior that competes, or may do
    elo: float | None = None  # its rating in self-play
    elo_margin: float | None = None  # half of the 95% interval

    @property
    def rating(self) -> str:
        """As in "ELO 1540 ± 38". Empty without self-play."""
        return describe_rating(self.elo, self.elo_margin)

    @field_validator("score", mode="before")
    @classmethod
    def _from_version_0_1(cls, score: Any) -> Any:
        return {"mean": score} if isinstance(score, int | float) else score

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mean_reward(self) -> float | None:
        return self.score.mean if self.score else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def score_margin(self) -> float | None:
        return self.score.margin if self.score and self.score.error is not None else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def score_basis(self) -> str:
        return self.score.basis if self.score else ""


class BehaviorStatus(Scored):
    name: str
    step: int = 0
    max_steps: int | None = None
    open_ended: bool = False  # it trains past max_steps while it improves
    trainer_type: str = ""
    training: bool = False
    episodes: int = 0
    steps_per_second: float = 0.0
    updates: int = 0
    gradient_steps: int = 0
    samples: int = 0
    lag: float = 0.0  # the mean age of the last update's experience, in updates
    dropped_steps: int = 0
    checkpoint_step: int | None = None  # of the last one saved or, in inference, the one in use
    rewards: tuple[float, ...] = ()  # the mean of each recent summary, or in self-play its rating
    early_scores: list[tuple[int, float, float]] = []  # step, seconds, score; before any summary
    # What its agents see and do. Only a detailed status has these.
    sensors: list[SensorStatus] = []
    continuous: list[list[float]] = []  # for each action, its shares of equal bins from -1 to 1
    discrete: list[list[float]] = []  # for each branch, the share of each choice

    @property
    def seconds_left(self) -> float | None:
        left = (self.max_steps or 0) - self.step
        moving = self.training and self.steps_per_second
        return left / self.steps_per_second if moving and left >= 0 else None


class TimeShares(_Model):
    """Shares of the last ten seconds. They add up to 1 without `learning`, which overlaps them."""

    games: float = 0.0  # the games' own work, and the wire
    decoding: float = 0.0
    acting: float = 0.0
    held: float = 0.0  # games kept waiting for the learner, or by a pause
    learning: float = 0.0


class Process(_Model):
    host: str
    id: int
    created: float


class RunStatus(_Model):
    state: RunState
    run_id: str = ""
    reason: str = ""  # why it has ended, or what it waits for
    port: int | None = None
    time: float = 0.0  # Unix time
    started: float = 0.0
    elapsed: float = 0.0
    inference: bool = False
    realtime: bool = False
    restarts: int = 0  # by the service, after a crash
    replaces: bool = False  # the curves and checkpoints in its folder are still an earlier run's
    # The behaviors in its config, with any max_steps that it gives. "" stands for all others.
    expected: dict[str, int | None] = {}
    settings: dict[str, Any] = {}  # by dotted key, until its folder has them; only if detailed
    behaviors: tuple[BehaviorStatus, ...] = ()
    games: tuple[GameStatus, ...] = ()
    shares: TimeShares = TimeShares.model_construct()
    lessons: dict[str, str] = {}  # the current one of each parameter that has several
    parameters: dict[str, float] = {}  # that were pinned
    findings: tuple[Finding, ...] = ()  # the likely reasons why it does not learn
    page: str = ""  # the address of a page that controls it
    process: Process | None = None  # in live.json

    @field_validator("games", mode="before")
    @classmethod
    def _without_games_of_version_0_1(cls, games: Any) -> Any:
        """Its live.json has only a part of each."""
        if not isinstance(games, list):
            return games
        return [each for each in games if not isinstance(each, dict) or "peer" in each]

    @property
    def has_ended(self) -> bool:
        return self.state.has_ended

    @property
    def connected_games(self) -> int:
        return sum(game.state not in (GameState.LEFT, GameState.REFUSED) for game in self.games)

    def behavior(self, name: str) -> BehaviorStatus | None:
        return next((each for each in self.behaviors if each.name == name), None)

    def at_rest(self, state: RunState, reason: str) -> "RunStatus":
        """Without the figures that hold only while it plays."""
        still = tuple(each.model_copy(update={"steps_per_second": 0.0}) for each in self.behaviors)
        changes = {"state": state, "reason": reason, "behaviors": still}
        return self.model_copy(update={**changes, "games": (), "shares": TimeShares(), "page": ""})


class Rates:
    """How fast some totals have grown over the last ten seconds."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, Mapping[str, float]]] = deque()
        self._ends: tuple[tuple[float, Mapping[str, float]], ...] = ()

    def sample(self, totals: Mapping[str, float]) -> None:
        now = time.monotonic()
        self._samples.append((now, totals))
        while now - self._samples[0][0] > _WINDOW_SECONDS:
            self._samples.popleft()
        self._ends = self._samples[0], self._samples[-1]  # one assignment, for other threads

    def per_second(self, name: str) -> float:
        if not self._ends:
            return 0.0
        (began, before), (ended, after) = self._ends
        growth = after.get(name, 0.0) - before.get(name, 0.0)
        return max(0.0, growth / (ended - began)) if ended > began else 0.0
