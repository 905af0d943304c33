"""Steps from before a change of the game's rewards are not replayed."""

import numpy as np
import pytest

from envbridge_trainer.algorithms.reward_change import rewards_differ
from tests.trainer.algorithms.segments import make_segments
from tests.trainer.algorithms.test_dsac import SPEC, dsac, learn


def events(rng, coin=1.0, trap=-1.0, time=-0.01, coins=0.03, bonus=0.0):
    draws = rng.random(4000)
    paid = coin * (draws < coins) + trap * (draws > 0.98) + bonus * (abs(draws - 0.5) < 0.005)
    return (paid + time * (1 + 1e-6 * rng.normal(size=4000))).astype("f")


def shaped(rng, weight=1.0, offset=0.0):
    """Smooth, as a reward for speed is."""
    drift = np.convolve(rng.normal(size=4099), np.full(100, 0.05), "valid")
    return (weight * (1 + drift) + offset).astype("f")


@pytest.mark.parametrize(
    ("game", "change", "differs"),
    [
        (events, {}, False),
        (events, {"coins": 0.04}, False),  # it has learned a little
        (events, {"coin": 2}, True),
        (events, {"time": -0.002}, True),
        (events, {"trap": 0}, True),
        (events, {"bonus": 5}, True),
        (shaped, {}, False),
        (shaped, {"weight": 1.2}, False),
        (shaped, {"weight": 10}, True),
        (shaped, {"weight": -1}, True),
        (shaped, {"offset": -1.5}, True),
    ],
)
def test_a_change_is_told_from_chance(game, change, differs):
    rng = np.random.default_rng(0)
    found = [rewards_differ(game(rng), game(rng, **change)) for _ in range(50)]
    assert found == [differs] * 50


def steps(coin, game=1, seed=0):
    reward = events(np.random.default_rng(seed), coin)
    return make_segments(SPEC, [10] * 400, reward=reward, game=np.full(400, game), seed=seed)


@pytest.mark.parametrize("resumes", [False, True])
@pytest.mark.parametrize("coin", [1, -3])
def test_only_a_changed_game_loses_its_earlier_steps(resumes, coin, tmp_path):
    algorithm, new = dsac(buffer_size=10_000), steps(coin, 1 if resumes else 2, seed=1)
    algorithm.add(steps(1))
    if resumes:
        algorithm.save_experience(tmp_path / "replay")
        (algorithm := dsac(buffer_size=10_000)).load_experience(tmp_path / "replay")
    algorithm.add(new)
    assert np.isfinite(list(learn(algorithm, 1).metrics.values())).all()
    replay = algorithm.replay
    assert len(replay) == (8000 if coin == 1 else 4000)
    kept = replay.batch(replay.newest(4000), "cpu")
    np.testing.assert_array_equal(kept.reward, new.reward)
    np.testing.assert_array_equal(kept.next_obs[0][9::10], new.last_obs[0])
