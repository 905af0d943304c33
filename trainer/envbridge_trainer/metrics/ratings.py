"""Fits ratings to the results of games: the Bradley-Terry model, on Elo's scale."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, PlainSerializer, PlainValidator, model_validator

from envbridge_trainer.data import Array
from envbridge_trainer.metrics.scores import Estimate

_SLOPE = math.log(10) / 400  # of the log-odds, for each point
_UNKNOWN_SPREAD = 1000.0  # keeps the rating of a player that never lost finite
_MOST_STEPS, _LARGEST_STEP = 100, 400.0  # of Newton's method, which overshoots from afar

_Numbers = Annotated[
    Array, PlainValidator(lambda x: np.array(x, float)), PlainSerializer(np.ndarray.tolist)
]


class Result(NamedTuple):
    """Games between two sides. A side's strength is the sum of the ratings that it names."""

    first: tuple[str, ...]
    second: tuple[str, ...]
    points: float  # the first side's: 1 for a win, and 0.5 for a draw
    games: float


def expected_share(lead: float) -> float:
    """Of the points, for a player that is rated so much higher: 1 / (1 + 10^(-lead / 400))."""
    return 0.5 + 0.5 * math.tanh(_SLOPE * lead / 2)


def fit_ratings(
    table: Mapping[tuple[str, str], Sequence[float]], anchor: str, anchor_rating: float = 1200.0
) -> dict[str, Estimate]:
    """`table` has the wins, draws and losses of the first of each pair against the second.

    Each error is that of the distance from `anchor`, whose rating is fixed.
    """
    players = dict.fromkeys(name for pair in table for name in pair)
    prior = Ratings()
    for name in sorted(players.keys() - {anchor}):
        prior = prior.with_player(name, _UNKNOWN_SPREAD)
    fitted = prior.given(
        Result((first,), (second,), wins + draws / 2, wins + draws + losses)
        for (first, second), (wins, draws, losses) in table.items()
    )
    return {name: fitted.lead([name], offset=anchor_rating) for name in players}


class Ratings(BaseModel, frozen=True):
    """A normal distribution over some players' ratings. Any other name is fixed at 0.

    It sums up all results so far, so a fit can go on from it without them.
    """

    names: list[str] = []
    means: _Numbers = Field(default_factory=lambda: np.zeros(0))
    covariance: _Numbers = Field(default_factory=lambda: np.zeros((0, 0)))

    @model_validator(mode="after")
    def _is_sound(self) -> "Ratings":
        size = len(self.names)
        if (self.means.shape, self.covariance.shape) != ((size,), (size, size)):
            raise ValueError("its parts differ in size")
        if not np.isfinite(self.means + self.covariance).all():
            raise ValueError("it is not finite")
        return self

    def lead(self, first: Sequence[str], second: Sequence[str] = (), offset: float = 0) -> Estimate:
        """The mean rating of the first players, less that of the second."""
        weights = self._count(first) / len(first) - self._count(second) / max(1, len(second))
        variance = max(0.0, float(weights @ self.covariance @ weights))
        return Estimate(mean=offset + float(weights @ self.means), error=math.sqrt(variance))

    def expected(self, result: Result) -> float:
        """The first side's share of the points."""
        return expected_share(float(self._row(result) @ self.means))

    def with_player(self, name: str, spread: float, like: str = "") -> "Ratings":
        """Adds a player that is rated as `like` is, give or take `spread`. It may be `like`."""
        others = [each for each in self.names if each != name]
        mixing = np.array([self._count([each]) for each in (*others, like)])
        covariance = mixing @ self.covariance @ mixing.T
        covariance[-1, -1] += spread**2
        return Ratings(names=[*others, name], means=mixing @ self.means, covariance=covariance)

    def without(self, name: str) -> "Ratings":
        """What its games have shown of the others stays."""
        kept = [index for index, each in enumerate(self.names) if each != name]
        names, covariance = [self.names[i] for i in kept], self.covariance[np.ix_(kept, kept)]
        return Ratings(names=names, means=self.means[kept], covariance=covariance)

    def given(self, results: Iterable[Result]) -> "Ratings":
        """The likeliest ratings after these games too, with Laplace's approximation as errors.

        Results that no ratings explain, as in a circle of three, leave the errors wider.
        """
        played = [each for each in results if each.games > 0]
        if not (played and self.names):
            return self
        design = np.array([self._row(each) for each in played])
        games = np.array([each.games for each in played])
        shares = np.array([each.points for each in played]) / games
        precision = np.linalg.inv(self.covariance)
        means = self._likeliest(precision, design, shares, games)
        expected = 0.5 + 0.5 * np.tanh(_SLOPE * design @ means / 2)
        variances = games * expected * (1 - expected)
        information = _SLOPE**2 * design.T * variances @ design
        fitted = np.trace(np.linalg.solve(precision + information, information))
        # The 1 keeps a single upset, where hardly any was expected, from counting as a misfit.
        misfit = ((games * (shares - expected)) ** 2 / (variances + 1)).sum()
        dispersion = max(1.0, misfit / max(1.0, len(played) - fitted))
        covariance = np.linalg.inv(precision + information / dispersion)
        return Ratings(names=self.names, means=means, covariance=covariance)

    def _likeliest(self, precision: Array, design: Array, shares: Array, games: Array) -> Array:
        start = self.means

        def cost(means: Array) -> float:
            odds, moved = _SLOPE * design @ means, means - start
            surprise = games @ (np.logaddexp(0, odds) - shares * odds)
            return float(surprise + moved @ precision @ moved / 2)

        means = start
        for _ in range(_MOST_STEPS):
            expected = 0.5 + 0.5 * np.tanh(_SLOPE * design @ means / 2)
            slope = _SLOPE * design.T @ (games * (shares - expected)) - precision @ (means - start)
            weights = _SLOPE**2 * games * expected * (1 - expected)
            curvature = precision + design.T * weights @ design
            step = np.linalg.solve(curvature, slope)
            if (size := np.abs(step).max()) < 0.01:
                break
            step *= min(1.0, _LARGEST_STEP / size)
            while cost(means + step) > cost(means) and np.abs(step).max() > 0.01:
                step /= 2
            means = means + step
        return means

    def _row(self, result: Result) -> Array:
        return self._count(result.first) - self._count(result.second)

    def _count(self, names: Sequence[str]) -> Array:
        counts = np.zeros(len(self.names))
        for name in names:
            if name in self.names:
                counts[self.names.index(name)] += 1
        return counts
