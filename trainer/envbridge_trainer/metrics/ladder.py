"""Self-play's ratings: one fit for the current policies, their kept snapshots and random play.

Random play is fixed at 0, and each snapshot has one rating for ever. The current policy's rating
is a random walk, and each side of the game has an advantage, which no player is credited with.
"""

import math
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel, FiniteFloat

from envbridge_trainer.acting.events import OpponentResult
from envbridge_trainer.data import LATEST
from envbridge_trainer.metrics.ratings import Ratings, Result, expected_share
from envbridge_trainer.metrics.scores import FEWEST_EPISODES, Estimate

# Standard deviations, in points, before any game.
_UNTRAINED, _TRAINED, _SIDE, _SNAPSHOT, _OLD_SNAPSHOT = 50.0, 800.0, 400.0, 30.0, 200.0
_DRIFT, _LEAST_DRIFT = 220.0, 25.0  # the first is for each e-fold of the steps
_EARLY_STEPS = 2000

_CERTAIN, _AS_EXPECTED = 0.98, 0.85  # shares of the points
_KEPT_AT_A_SNAPSHOT = 0.7  # of the weight of the recent results
_GAMES_BEFORE_A_GUESS = 4.0
_LEAST_MISFIT, _MISFIT_KEPT = 0.003, 0.97  # the second is of its sums, at each snapshot
_NO_GAIN, _LARGEST_HIDDEN_GAIN, _CLEAR_LOSS = 30.0, 100.0, 70.0  # points; 70 are a share of 40%


class Standing(NamedTuple):
    """What the ratings say of a behavior's current policy."""

    rating: Estimate
    lead: float = 0.0  # over random play, in standard errors
    beats_best: bool | None = False  # None if it is rated, but the best checkpoint is not
    late_gain: Estimate | None = None  # over about the last third of its steps
    beaten: tuple[int, float] | None = None  # by the snapshot of this step; the share that it takes

    def looks_level(self, has_waited: bool) -> bool:
        """It is not clearly rising and, unless it has waited long, no large gain could hide."""
        if (gain := self.late_gain) is None or gain.mean > max(gain.margin, _NO_GAIN):
            return False
        return has_waited or gain.mean + gain.margin < _LARGEST_HIDDEN_GAIN


class Ladder(BaseModel):
    """Snapshots are known by their behavior and serial. `LATEST` is the current policy."""

    earlier: Ratings = Ratings()  # from all results up to the last snapshot
    results: list[Result] = []  # since then
    steps: dict[str, int] = {}  # of each behavior, at the last snapshot
    misfit: tuple[FiniteFloat, FiniteFloat] = 0.0, 0.0  # see `_discounted`; a ratio of two sums
    # The current policies' points and games, by opponent and by their own side.
    recent: dict[str, dict[int, tuple[FiniteFloat, FiniteFloat]]] = {}

    @property
    def games(self) -> float:
        """Since the last snapshot."""
        return sum(each.games for each in self.results)

    def enter(self, behavior: str, step: int, snapshots: Iterable[int], untrained: bool) -> None:
        """Adds those of a behavior's players that are new. `snapshots` are from the oldest."""
        newer = _name(behavior, LATEST)
        self.steps.setdefault(behavior, step)
        if newer not in self.earlier.names:
            self.earlier = self.earlier.with_player(newer, _UNTRAINED if untrained else _TRAINED)
        for name in reversed([_name(behavior, serial) for serial in snapshots]):
            if name not in self.earlier.names:
                self.earlier = self.earlier.with_player(name, _OLD_SNAPSHOT, like=newer)
            newer = name

    def add(self, played: Iterable[OpponentResult]) -> None:
        results = {(each.first, each.second): each for each in self.results}
        for each in played:
            opponent = _name(each.opponent_behavior, each.opponent)
            if each.opponent > 0 and opponent not in self.earlier.names:
                continue  # it was let go during the game
            sides = [f"side {side}" for side in (each.side, each.opponent_side)]
            for side in sides:
                if side not in self.earlier.names:
                    self.earlier = self.earlier.with_player(side, _SIDE)
            pair = (_name(each.behavior, LATEST), sides[0]), (opponent, sides[1])
            points, games = results[pair][2:] if pair in results else (0.0, 0.0)
            results[pair] = Result(*pair, points + each.points, games + each.games)
            points, games = self.recent.setdefault(opponent, {}).get(each.side, (0.0, 0.0))
            self.recent[opponent][each.side] = points + each.points, games + each.games
        self.results = list(results.values())

    def fit(self, steps: Mapping[str, int]) -> Ratings:
        """`steps` are those of each behavior by now."""
        prior = self.earlier
        for behavior, step in steps.items():
            growth = (step + _EARLY_STEPS) / (self.steps[behavior] + _EARLY_STEPS)
            if growth > 1:
                drift = math.hypot(_DRIFT * math.sqrt(math.log(growth)), _LEAST_DRIFT)
                name = _name(behavior, LATEST)
                prior = prior.with_player(name, drift, like=name)
        results = [each for each in self.results if not _is_foregone(each, prior)]
        return prior.given(map(self._discounted, results))

    def add_snapshot(self, behavior: str, serial: int, steps: Mapping[str, int]) -> None:
        name, current = _name(behavior, serial), _name(behavior, LATEST)
        fitted = self.fit(steps)
        self._note_misfit(fitted)
        self.earlier = fitted.with_player(name, _SNAPSHOT, like=current)
        self.results, self.steps = [], self.steps | dict(steps)
        kept = _KEPT_AT_A_SNAPSHOT ** (1 / len(steps))
        self.recent = {
            opponent: {side: (kept * won, kept * games) for side, (won, games) in sides.items()}
            for opponent, sides in self.recent.items()
        }

    def remove(self, behavior: str, serial: int) -> None:
        name = _name(behavior, serial)
        self.earlier = self.earlier.without(name)
        self.results = [each for each in self.results if name not in each.second]
        self.recent.pop(name, None)

    def recent_games(self, behavior: str, serial: int) -> float:
        return sum(games for _, games in self.recent.get(_name(behavior, serial), {}).values())

    def share_against(self, fitted: Ratings, behavior: str, serial: int) -> float:
        """The current policy's, lately. In a circle, the ratings alone would not show it."""
        guess = expected_share(lead_of(fitted, behavior, LATEST, serial).mean)
        sides = self.recent.get(_name(behavior, serial), {}).values() or [(0.0, 0.0)]
        weight = _GAMES_BEFORE_A_GUESS
        return fmean((points + weight * guess) / (games + weight) for points, games in sides)

    def beaten_by(self, fitted: Ratings, behavior: str, serial: int) -> float | None:
        """The current policy's share of the points, if it clearly loses to that snapshot."""
        lead = lead_of(fitted, behavior, LATEST, serial)
        if lead.mean < -max(_CLEAR_LOSS, 4 * (lead.error or 0.0)):
            return expected_share(lead.mean)
        sides = self.recent.get(_name(behavior, serial), {}).values()
        if len(sides) < 2 or min(games for _, games in sides) < FEWEST_EPISODES / 2:
            return None  # one side may have the advantage
        share = fmean(points / games for points, games in sides)
        error = math.sqrt(sum(0.25 / games for _, games in sides)) / len(sides)
        return share if share < min(expected_share(-_CLEAR_LOSS), 0.5 - 3.5 * error) else None

    def _discounted(self, result: Result) -> Result:
        """Where the ratings predict badly, as in a circle, many games with one opponent say little.

        The ratings would otherwise climb with each win over the latest snapshot, which is played
        most. So the results are beta-binomial, and n games count as n / (1 + misfit n).
        """
        excess, variance = self.misfit
        misfit = min(max(excess / (variance + 1), _LEAST_MISFIT), 1.0)
        share = 1 / (1 + misfit * result.games)
        return result._replace(points=share * result.points, games=share * result.games)

    def _note_misfit(self, fitted: Ratings) -> None:
        excess, variance = (_MISFIT_KEPT * each for each in self.misfit)
        for each in self.results:
            expected, weight = fitted.expected(each), min(1.0, each.games / FEWEST_EPISODES)
            spread = expected * (1 - expected)
            excess += weight * ((each.points / each.games - expected) ** 2 - spread / each.games)
            variance += weight * spread
        self.misfit = excess, variance


def rating_of(fitted: Ratings, behavior: str, serial: int, of_random_play: float) -> Estimate:
    return fitted.lead([_name(behavior, serial)], offset=of_random_play)


def lead_of(fitted: Ratings, behavior: str, serial: int, other: int) -> Estimate:
    return fitted.lead([_name(behavior, serial)], [_name(behavior, other)])


def late_gain(
    fitted: Ratings, behavior: str, step: int, snapshots: Mapping[int, int]
) -> Estimate | None:
    """From the snapshots at about two thirds of the steps to the newest. They map to steps."""
    newest = [LATEST, *(serial for serial, at in snapshots.items() if at >= 0.85 * step)]
    old = [serial for serial, at in snapshots.items() if at <= 0.72 * step]
    middle = [serial for serial in old if snapshots[serial] >= 0.58 * step] or old[-1:]
    later, earlier = ([_name(behavior, serial) for serial in part] for part in (newest, middle))
    return fitted.lead(later, earlier) if earlier else None


def _name(behavior: str, serial: int) -> str:
    return f"{behavior}/{serial}"


def _is_foregone(result: Result, prior: Ratings) -> bool:
    """Beating a hopeless opponent yet again is no progress, but would raise the fit for ever."""
    expected, share = prior.expected(result), result.points / result.games
    if expected < 0.5:
        expected, share = 1 - expected, 1 - share
    return expected > _CERTAIN and share > _AS_EXPECTED
