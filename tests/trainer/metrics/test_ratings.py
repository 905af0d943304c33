"""The rating fit, on simulated players of known strength."""

from itertools import combinations

import numpy as np
from pytest import approx

from envbridge_trainer.metrics.ratings import expected_share, fit_ratings


def test_four_hundred_points_are_odds_of_ten_to_one():
    assert expected_share(400) == approx(10 / 11)
    assert fit_ratings({("a", "b"): (9500, 1000, 500)}, "b")["a"].mean == approx(1600, abs=1)


def test_the_intervals_hold_the_true_ratings_19_times_in_20():
    rng, true = np.random.default_rng(0), {"random": 1200, "a": 1350, "b": 1500, "c": 1900}
    held, margins = [], []
    for _ in range(100):
        table = {}
        for first, second in combinations(true, 2):
            wins = rng.binomial(200, expected_share(true[first] - true[second]))
            table[first, second] = wins, 0, 200 - wins
        fitted = fit_ratings(table, "random")
        held += [abs(fitted[name].mean - true[name]) < fitted[name].margin for name in "abc"]
        margins.append(fitted["b"].margin)
    assert 0.92 < np.mean(held) < 0.99 and np.mean(margins) < 55


def test_a_circle_of_three_is_rated_level_and_unsure():
    circle = fit_ratings(dict.fromkeys(["ab", "bc", "ca"], (900, 0, 100)), "a")
    even = fit_ratings(dict.fromkeys(["ab", "bc", "ca"], (500, 0, 500)), "a")
    assert [each.mean for each in circle.values()] == approx([1200] * 3)
    assert circle["b"].error > 10 * even["b"].error


def test_a_player_that_never_lost_has_a_finite_rating():
    fitted = fit_ratings({("a", "b"): (50, 0, 0), ("b", "c"): (0, 0, 0)}, "b")
    assert 1700 < fitted["a"].mean < 2400 and fitted["c"].error == approx(1000)
