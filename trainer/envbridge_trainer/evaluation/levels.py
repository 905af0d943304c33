"""Searches, by playing the game, for the weakness that each level of difficulty needs."""

import logging
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from envbridge_client.layout import Layout
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import widen
from envbridge_trainer.acting.policy import ActingPolicy, PolicyOutput
from envbridge_trainer.data import Array
from envbridge_trainer.evaluation.policies import EvalPolicy, PolicyMaker, policies_of
from envbridge_trainer.evaluation.scores import Tally
from envbridge_trainer.evaluation.tournament import Player, Round, Tournament
from envbridge_trainer.export.weakening import Situations, SkillRange
from envbridge_trainer.metrics.scores import Estimate, Returns
from envbridge_trainer.results.opponents import kept_opponents
from envbridge_trainer.storage.checkpoint import Checkpoint, read_checkpoint
from envbridge_trainer.storage.folder import RunFolder

log = logging.getLogger(__name__)

_MOST_TRIES = 10  # for one level
_NEAR_ENOUGH = 0.02  # to the wanted share
_SITUATIONS = 256  # for each behavior

# Plays so many games, and gives a share that falls as the player gets weaker.
Measure = Callable[[Player, int], Generator[Round, None, Estimate]]


@dataclass
class Level:
    name: str
    checkpoints: dict[str, Checkpoint]  # by behavior
    player: Player
    weakness: float = 0.0
    # In a game for two: its games against the level below or, for the lowest, against random play.
    against: str | None = None
    tally: Tally | None = None
    repeats: bool = False
    # In a game for one.
    score: Estimate | None = None
    share: Estimate | None = None  # of the way from the score of random play to the full one
    wanted: float | None = None  # of the tally's or the score's share

    @property
    def reached(self) -> float:
        """The share that is compared with `wanted`."""
        return self.share.mean if self.share else (self.tally or Tally()).share


class _Watched:
    """An `ActingPolicy` that keeps a few of the situations in which it has decided."""

    version = 0

    def __init__(self, policy: ActingPolicy, spec: BehaviorSpec) -> None:
        self._policy, self.memory_size = policy, policy.memory_size
        self._allowed = np.zeros(sum(spec.action_spec.discrete_branches), bool)
        self._rows: deque[list[Array]] = deque(maxlen=_SITUATIONS)
        self._rng = np.random.default_rng(0)

    def choose(
        self, obs: Sequence[Array], forbidden: Array | None, memory: Array | None
    ) -> PolicyOutput:
        row = self._rng.integers(len(obs[0]))
        mask = self._allowed if forbidden is None else forbidden[row]
        remembered = np.zeros(0) if memory is None else memory[row]
        self._rows.append([*(widen(x[row]).copy() for x in obs), mask.copy(), remembered.copy()])
        return self._policy.choose(obs, forbidden, memory)

    def situations(self) -> Situations | None:
        if not self._rows:
            return None
        *obs, forbidden, memory = map(np.array, zip(*self._rows, strict=True))
        return obs, forbidden, memory if self.memory_size else None


class LevelSearch:
    """Its `plan` fills `levels`, from the strongest, which is the agent as it is.

    In a game for two, each level is to take `win_rate` of the points from the one below. In a game
    for one, `shares` of the full score are for the weaker levels, from the weakest.
    """

    def __init__(
        self,
        agent: EvalPolicy,
        names: Sequence[str],
        win_rate: float,
        shares: Sequence[float] | None,
        games: int,
        deterministic: bool,
        seed: int,
        behavior: str | None = None,
    ) -> None:
        """`names` are from the weakest. With `behavior`, the others keep their full strength."""
        self._agent, self._names, self._win_rate, self._games = agent, names, win_rate, games
        self._shares = shares or np.linspace(0.4, 1, len(names))[:-1].round(2).tolist()
        self._deterministic, self._seed = deterministic, seed
        self._watched: dict[str, _Watched] = {}
        own = {n: c for n, c in agent.checkpoints.items() if behavior in (None, n)}
        self._ranges = {n: SkillRange(c, _earlier(c, agent.folder), seed) for n, c in own.items()}
        watching: dict[str, PolicyMaker] = {
            name: partial(self._watch, name) for name in agent.policies
        }
        self.levels = [Level(names[-1], own, Player(names[-1], replace(agent, policies=watching)))]
        self.random_score: Estimate | None = None

    def plan(self, tournament: Tournament) -> Iterator[Round]:
        yield from (self._for_two if tournament.seating else self._for_one)(tournament)

    def _for_two(self, tournament: Tournament) -> Iterator[Round]:
        def against(upper: Player, lower: Player, games: int) -> Generator[Round, None, Estimate]:
            tally = (yield from tournament.pairing(lower, upper, games)).tally
            return Estimate(mean=tally.share, error=float(np.ptp(tally.interval)) / 4)

        def record(level: Level, lower: Player, games: int) -> Generator[Round, None, Tally]:
            played = yield from tournament.pairing(level.player, lower, games)
            level.against, level.tally, level.repeats = lower.name, played.tally, played.repeats
            return played.tally

        tally = yield from record(self.levels[0], tournament.random, math.ceil(self._games / 4))
        if tally.interval[0] <= 0.5:
            raise EnvbridgeError(
                f"The agent does not clearly beat random play: it {tally}. Train it for longer."
            )
        for name in reversed(self._names[:-1]):
            upper = self.levels[-1]
            yield from self._add(name, partial(against, upper.player), 1 - self._win_rate)
            upper.wanted = self._win_rate
            yield from record(upper, self.levels[-1].player, self._games)
        yield from record(self.levels[-1], tournament.random, self._games)

    def _for_one(self, tournament: Tournament) -> Iterator[Round]:
        def score(player: Player, games: int) -> Generator[Round, None, Estimate]:
            yield (played := Round(player, player, games))
            return Returns.of([each.total for each in played.outcomes]).estimate()

        full = self.levels[0].score = yield from score(self.levels[0].player, self._games)
        floor = self.random_score = yield from score(tournament.random, self._games)
        if not full.exceeds(floor):
            raise EnvbridgeError(
                f"The agent's score of {full} is not clearly above the {floor} of random play. "
                "Train it for longer."
            )
        self.levels[0].share = Estimate(mean=1.0)

        def share(player: Player, games: int) -> Generator[Round, None, Estimate]:
            return _share((yield from score(player, games)), floor, full)

        for name, wanted in reversed(list(zip(self._names, self._shares, strict=False))):
            yield from self._add(name, share, wanted)
            level = self.levels[-1]
            level.score = own = yield from score(level.player, self._games)
            level.share, level.wanted = _share(own, floor, full), wanted

    def _add(self, name: str, measure: Measure, wanted: float) -> Iterator[Round]:
        """Bisects the weakness. The games that chose it flatter it, so measure it again."""
        low, high = self.levels[-1].weakness, 1.0
        tried: list[tuple[float, Level]] = []
        for _ in range(_MOST_TRIES):
            level = self._level(name, (low + high) / 2)
            found = yield from measure(level.player, math.ceil(self._games / 4))
            if may_fit := abs(found.mean - wanted) <= max(found.margin, _NEAR_ENOUGH):
                found = yield from measure(level.player, self._games)
            miss, error = abs(found.mean - wanted), found.error or 0.0
            log.info(
                "%s: at weakness %.3f its share is %.0f%%, and %.0f%% is wanted.",
                *(name, level.weakness, 100 * found.mean, 100 * wanted),
            )
            tried.append((miss + error, level))
            if may_fit and miss <= max(error, _NEAR_ENOUGH):
                break
            low, high = (level.weakness, high) if found.mean > wanted else (low, level.weakness)
        self.levels.append(min(tried, key=lambda each: each[0])[1])

    def _level(self, name: str, weakness: float) -> Level:
        checkpoints = {}
        for behavior, skill in self._ranges.items():
            if behavior in self._watched and (situations := self._watched[behavior].situations()):
                checkpoints[behavior] = skill.at(weakness, situations)
        policies = policies_of(checkpoints, self._deterministic, self._seed + len(self.levels))
        source = replace(self._agent, policies=self._agent.policies | policies)
        return Level(name, checkpoints, Player(name, source), weakness)

    def _watch(self, name: str, spec: BehaviorSpec, layout: Layout | None) -> ActingPolicy:
        self._watched[name] = _Watched(self._agent.policies[name](spec, layout), spec)
        return self._watched[name]


def _share(own: Estimate, floor: Estimate, full: Estimate) -> Estimate:
    span = full.mean - floor.mean
    share = (own.mean - floor.mean) / span
    weighted = (own, 1), (full, share), (floor, 1 - share)
    error = math.hypot(*((each.error or 0.0) * weight for each, weight in weighted)) / span
    return Estimate(mean=share, error=error)


def _earlier(full: Checkpoint, folder: RunFolder | None) -> list[Checkpoint]:
    """The run's self-play snapshots or else its checkpoints, back in time and ever weaker."""
    if folder is None:
        return []
    name, step = full.info.behavior, full.info.step
    # The ratings of version 0.1.0 have no error, and say nothing of strength.
    rated = [
        (each.step, each.step if each.rating.error is None else each.rating.mean, each.path)
        for each in kept_opponents(folder, name)
    ]
    kept = folder.checkpoints(name).kept()
    found, weakest = [], math.inf
    for at, strength, path in sorted(
        rated or [(each.info.step, each.info.step, each.path) for each in kept], reverse=True
    ):
        if at < step and strength < weakest:
            try:
                found.append(read_checkpoint(path))
                weakest = strength
            except EnvbridgeError as error:  # a run that is training may just have removed it
                log.warning("%s It is passed over.", error)
    return found
