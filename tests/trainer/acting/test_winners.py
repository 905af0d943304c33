"""Who won, in games that pay their players in different ways."""

import numpy as np
import pytest

from envbridge_trainer.acting.episodes import Outcome
from envbridge_trainer.acting.winners import who_won

WIN, DRAW, LOSS = np.eye(3).tolist()


def episode(last, each_step=0.0, steps=10):
    return Outcome(last + each_step * steps, 0, steps, last + each_step)


@pytest.mark.parametrize("each_step", [0, -0.01, 0.3])
@pytest.mark.parametrize("pay", [(1, 0, -1), (1, 0, 0), (0, 0, -1), (1, 0.5, -1), (10, -1, -5)])
def test_the_totals_are_right_however_the_game_pays(pay, each_step):
    results = [0] * 5 + [1] * 3 + [2] * 2
    own = [episode(pay[r], each_step, 5 + i) for i, r in enumerate(results)]
    others = [episode(pay[2 - r], each_step, 6 + i) for i, r in enumerate(results)]
    assert who_won(own, others[::-1]).sum(0) == pytest.approx([5, 3, 2])


def test_sides_may_differ_in_size():
    own, others = [episode(1), episode(-1, steps=3)], [episode(1, steps=3), episode(-1)] * 3
    assert who_won(own, others).tolist() == [WIN, LOSS]


def test_a_game_of_fixed_length_is_won_on_points():
    ahead, behind = Outcome(3, 0, 50, final_reward=-1), Outcome(-3, 0, 50, final_reward=1)
    assert who_won([ahead], [behind]).tolist() == [WIN]


def test_against_the_games_own_opponent_the_sign_decides():
    own = [episode(last, -0.01, steps) for last, steps in [(1, 5), (0, 20), (-1, 9)]]
    assert who_won(own).tolist() == [WIN, DRAW, LOSS]
    assert who_won([]).shape == (0, 3)
