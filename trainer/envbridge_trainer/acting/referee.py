"""Watches how episodes end, to tell whether a game's sides compete and who has won.

Sides compete if one does worse whenever the others do better. So the endings of a few messages
are averaged for each side, and compared with those of the last such stretch. A sequential test
(Wald, 1945) counts how often the two averages move apart, and how often together.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from envbridge_trainer.acting.episodes import Opponent, Outcome
from envbridge_trainer.acting.events import GamesJudged, OpponentResult, Rivalry
from envbridge_trainer.acting.winners import GameRules, merit, prize, who_won
from envbridge_trainer.data import Seating

# Both in messages. One game's endings may come a message or two apart, as its players are told.
_QUIET_MESSAGES, _STRETCH_MESSAGES = 2, 6
_JUDGED_TOGETHER = 128  # endings; of so many, few belong to a game that the batch cuts in two

# Log-likelihood ratios. Rivals move apart 3 times in 4 or more, and unrelated sides half the time.
_APART, _TOGETHER = math.log(0.75 / 0.5), math.log(0.25 / 0.5)
_STAKE = 0.75  # the ratio for opposite moves is 1 plus this, and for equal ones 1 minus it
_LIKELY, _UNLIKELY, _RULED_OUT = 8.0, -5.0, -10.0
_SURE_OF_A_GUESS = 16.0  # it takes more without team ids, since every game is tested for that
_PATIENCE, _MOST_GUESSED_STRETCHES = 60, 20_000  # stretches
_NOISE = 0.1  # a move under this share of the usual one is none, such as that of a time bonus
_LARGEST_GUESSED_SIDE = 5

_Merits = dict[tuple[str, int], list[float]]  # by behavior and side


class Ending(NamedTuple):
    behavior: str
    team: int
    agent: int
    group: int
    exchange: int
    outcome: Outcome
    opponent: Opponent | None


@dataclass
class _Evidence:
    """That one side of one behavior plays against the other sides."""

    total: float = 0.0
    swing: float = 0.0  # how far they have moved apart in all; the true seating's is the largest
    stretches: int = 0
    rewarded: int = 0  # stretches that could have told
    last: dict[int, tuple[float, float]] = field(default_factory=dict)  # by table
    usual_move: float = 0.0
    zero_sum: bool | None = None  # whether all rewards so far have about cancelled

    def add(self, table: int, own: float, others: float) -> None:
        before, self.last[table] = self.last.get(table, (own, others)), (own, others)
        moved = [own - before[0], others - before[1]]
        size = max(map(abs, moved))
        self.usual_move += (size - self.usual_move) / 10
        moved = [each * (abs(each) > _NOISE * max(size, self.usual_move, 1e-4)) for each in moved]
        self.rewarded += any(moved)
        if (own or others) and self.zero_sum is not False:
            self.zero_sum = math.isclose(own, -others, rel_tol=_NOISE)
        product = moved[0] * moved[1]
        # While one side wins every game nothing moves, but the rewards cancel.
        if not any(moved) and own and self.zero_sum:
            self.count(_APART)
        elif product:
            # From -1 to 1. Two moves tell most if they are of one size, and large.
            opposed = (
                -2 * product / (moved[0] ** 2 + moved[1] ** 2) * min(1, size / self.usual_move)
            )
            self.count(math.log1p(_STAKE * opposed))
            self.swing += abs(moved[0] - moved[1]) * (product < 0)

    def count(self, evidence: float) -> None:
        if evidence < 0:
            self.zero_sum = False
        self.total = max(_RULED_OUT, self.total + evidence)


@dataclass
class _Game:
    teams: set[int] = field(default_factory=set)
    behaviors: set[str] = field(default_factory=set)
    seatings: list[Seating] = field(default_factory=list)  # those that may be its sides
    stretch: list[Ending] = field(default_factory=list)
    unjudged: list[Ending] = field(default_factory=list)


class Referee:
    """For all games and behaviors of one actor, since rivals may have different behaviors."""

    def __init__(self) -> None:
        self.seating: Seating | None = None  # set once the run has self-play
        self._games: defaultdict[int, _Game] = defaultdict(_Game)
        self._rules = GameRules()
        self._evidence: defaultdict[tuple[Seating, str, int], _Evidence] = defaultdict(_Evidence)
        self._verdicts: dict[str, bool | None] = {}
        self._events: list[Rivalry | GamesJudged] = []
        self._stakes, self._staked_games = 0.0, 0

    def announce(self, game: int, behavior: str, team: int) -> None:
        """With no team ids, the sides may be the behaviors, or alternate among the agents' ids."""
        own = self._games[game]
        own.teams.add(team)
        own.behaviors.add(behavior)
        if len(own.teams) > 1:
            own.seatings = [Seating()]
        elif len(own.behaviors) > 1:
            own.seatings = [Seating(behaviors=tuple(sorted(own.behaviors)))]
        else:
            own.seatings = [Seating(block) for block in range(1, _LARGEST_GUESSED_SIDE + 1)]
        self._decide(own)

    def watches(self, game: int) -> bool:
        return self.seating is not None or bool(self._games[game].seatings)

    def add(self, game: int, ending: Ending) -> None:
        outcome = ending.outcome
        if not outcome.outlived:  # the result comes when the last of a group ends
            self._rules.add(outcome)
            self._games[game].stretch.append(ending)

    def advance(self, game: int, exchange: int) -> None:
        """Call it after each of the game's messages."""
        own = self._games[game]
        if own.stretch and (
            exchange - own.stretch[-1].exchange >= _QUIET_MESSAGES
            or exchange - own.stretch[0].exchange >= _STRETCH_MESSAGES - 1
        ):
            stretch, own.stretch = own.stretch, []
            self._weigh(own, stretch)
            if self.seating is None:
                return
            own.unjudged += stretch
        if own.unjudged and not own.stretch:
            quiet = exchange - own.unjudged[-1].exchange >= _QUIET_MESSAGES
            if quiet or len(own.unjudged) >= _JUDGED_TOGETHER:
                self._judge(own.unjudged)
                own.unjudged = []

    def forget(self, game: int) -> None:
        self._games.pop(game, None)

    def take_events(self) -> list[Rivalry | GamesJudged]:
        events, self._events = self._events, []
        return events

    def _weigh(self, game: _Game, stretch: Sequence[Ending]) -> None:
        if not game.seatings or all(map(self._verdicts.get, game.behaviors)):
            return
        on_points = self._rules.on_points
        # Where few games are won, those that ran out of time would drown them.
        told = [e for e in stretch if on_points or not e.outcome.interrupted or prize(e.outcome)]
        merits = [merit(each.outcome, on_points) for each in told]
        for seating in game.seatings:
            tables: defaultdict[int, _Merits] = defaultdict(lambda: defaultdict(list))
            for each, value in zip(told, merits, strict=True):
                # Only sides that alternate among the ids tell who plays whom.
                table = each.agent // (2 * seating.block) if seating.block else 0
                side = seating.side(each.behavior, each.team, each.agent)
                tables[table][each.behavior, side].append(value)
            for table, seated in tables.items():
                self._weigh_table(seating, table, seated)
        self._decide(game)

    def _weigh_table(self, seating: Seating, table: int, seated: _Merits) -> None:
        for (behavior, side), own in seated.items():
            evidence = self._evidence[seating, behavior, side]
            others = [value for key, values in seated.items() if key[1] != side for value in values]
            evidence.stretches += 1
            if seating.block and len(others) != len(own):  # rivals would end together
                evidence.count(_TOGETHER)
            elif others:
                evidence.add(table, fmean(own), fmean(others))
            else:
                evidence.rewarded += any(own)

    def _decide(self, game: _Game) -> None:
        for behavior in sorted(game.behaviors):
            known = self._verdicts.get(behavior, False)
            if not known and (found := self._rivalry(game, behavior)).competes is not known:
                self._verdicts[behavior] = found.competes
                self._events.append(found)
        if len(game.teams) == 1:
            game.seatings = [each for each in game.seatings if self._is_open(each)]

    def _is_open(self, guess: Seating) -> bool:
        own = [each for key, each in self._evidence.items() if key[0] == guess]
        return not own or any(
            each.total > _RULED_OUT and each.stretches < _MOST_GUESSED_STRETCHES for each in own
        )

    def _rivalry(self, game: _Game, behavior: str) -> Rivalry:
        own = [
            (seating, evidence)
            for (seating, name, _), evidence in self._evidence.items()
            if name == behavior and seating in game.seatings
        ]
        has_teams = len(game.teams) > 1
        if likely := [each for each in own if each[1].total >= _LIKELY]:
            seating, strongest = max(likely, key=lambda each: each[1].swing)
            sure = has_teams or strongest.total >= _SURE_OF_A_GUESS
            return Rivalry(behavior, True if sure else None, seating)
        cleared = any(e.total <= (0 if e.rewarded >= _PATIENCE else _UNLIKELY) for _, e in own)
        suspected = not cleared if has_teams else any(each.zero_sum for _, each in own)
        return Rivalry(behavior, None if suspected else False)

    def _judge(self, endings: Sequence[Ending]) -> None:
        assert self.seating is not None
        sides: defaultdict[int, list[Ending]] = defaultdict(list)
        for each in endings:
            sides[self.seating.side(each.behavior, each.team, each.agent)].append(each)
        results: list[OpponentResult] = []
        for side, own in sides.items():
            for learning in sorted({e.opponent.learning_side for e in own if e.opponent}):
                if learning != side and learning in sides:
                    results += self._results(side, own, learning, sides[learning])
        if results:
            self._events.append(GamesJudged(results))

    def _results(
        self, side: int, own: Sequence[Ending], learning: int, others: Sequence[Ending]
    ) -> list[OpponentResult]:
        on_points, rivals = self._rules.on_points, {each.behavior for each in others}
        verdicts = who_won([e.outcome for e in own], [e.outcome for e in others], on_points)
        paid = {-merit(each.outcome, on_points) for each in others} - {0}
        together = Counter((each.group, each.exchange) for each in own if each.group)
        results = []
        for each, (_, draw, loss) in zip(own, verdicts.tolist(), strict=True):
            if each.opponent is None or each.opponent.learning_side != learning:
                continue
            games = 1 / together.get((each.group, each.exchange), 1)
            if (value := merit(each.outcome, on_points)) in paid:
                games *= self._relative_stake(abs(value))
            rival = each.behavior if each.behavior in rivals else min(rivals)
            players = rival, learning, each.behavior, side, each.opponent.serial
            results.append(OpponentResult(*players, games * (loss + draw / 2), games))
        return results

    def _relative_stake(self, stake: float) -> float:
        """Where the loser pays the winner, as in poker, good play may win few but large pots."""
        self._stakes += stake
        self._staked_games += 1
        return stake * self._staked_games / self._stakes
