"""Which checkpoint is the best."""

import numpy as np
import pytest
from pytest import approx

from envbridge_trainer.run.best import BestTracker, Score
from envbridge_trainer.storage.checkpoint import read_info
from tests.reliability.support import AGENTS, Player, checkpoints_of, tiny


def period(tracker, returns, length=10, steps=None):
    ended = length * len(returns)
    tracker.add(ended if steps is None else steps, ended, list(returns))
    tracker.rewards_changed()
    return tracker.end_period()


def test_a_few_episodes_are_not_scored_until_there_are_enough():
    tracker = BestTracker()
    assert [period(tracker, [5] * 12) for _ in range(3)] == [None, None, Score(mean=5)]


def test_one_lucky_episode_does_not_make_a_best():
    tracker = BestTracker()
    period(tracker, [1] * 100)
    assert period(tracker, [1] * 99 + [1000]) is None
    assert period(tracker, [1.1] * 100).mean == approx(1.1)


def test_a_lucky_summary_of_a_few_episodes_loses_to_a_better_policy():
    tracker, rng = BestTracker(), np.random.default_rng(0)
    for mean in [65] * 30 + [95] + [65] * 30 + [75] * 40:  # one summary is far above its policy
        if score := period(tracker, rng.normal(mean, 15, 3)):
            winner = mean, score.mean
    assert winner == (75, approx(75, abs=4))


def test_a_policy_that_has_just_collapsed_does_not_inherit_its_predecessors_score():
    tracker = BestTracker()
    for returns in ([-50] * 10, [10] * 90):
        period(tracker, returns)
    assert period(tracker, [0] * 10) is None  # although the mean of the last 100 has risen


def test_short_episodes_that_end_first_do_not_outscore_the_whole():
    """Quick wins end in every period. The time-outs, of nine tenths of all steps, end together."""
    tracker = BestTracker()
    for _ in range(3):
        for _ in range(9):
            period(tracker, [1] * 100, length=10, steps=10_000)
        tracker.add(0, 90_000, [-1] * 1000)
        period(tracker, [1] * 100, length=10, steps=10_000)
        assert tracker.best.fair
        assert tracker.best.mean == approx(0, abs=0.06)


def test_a_drop_is_a_change_of_rewards_only_across_a_restart_of_the_game():
    collapsed, restarted, unchanged = (BestTracker() for _ in range(3))
    for tracker in collapsed, restarted, unchanged:
        period(tracker, [90, 110] * 50)
    restarted.note_game_restart()
    unchanged.note_game_restart()
    assert period(collapsed, [0.9, 1.1] * 50) is None
    assert period(restarted, [0.9, 1.1] * 50).mean == approx(1)
    assert period(unchanged, [85, 105] * 50) is None


def test_in_self_play_the_rating_counts():
    tracker, bests = BestTracker(), []
    for returns, rating in ([1] * 50, 1200), ([0] * 50, 1300), ([1] * 50, 1250):
        tracker.add(500, 500, returns)
        bests.append(tracker.end_period(rating))
    assert bests == [Score(mean=1200), Score(mean=1300), None]


@pytest.mark.slow
def test_a_run_chooses_afresh_when_its_task_changes_and_keeps_the_former_best(live_trainer):
    def play(trainer, reward):
        with Player(trainer.port) as player:
            for _ in range(10):
                player.step(reward=0)
                player.agents.end(player.noise(), ids=range(AGENTS), reward=reward)

    def train(checkpoints, *rewards, level=1):
        config = tiny(checkpoints, summary_freq=40) | {"environment_parameters": {"level": level}}
        trainer = live_trainer(config)
        for reward in rewards:
            play(trainer, reward)
        trainer.stop()
        directory = checkpoints_of(trainer.folder)
        former = directory.folder / "Walker-previous-best.safetensors"
        return directory.best().info.reward, former.exists() and read_info(former).reward

    assert train({}, 1000) == (1000, False)
    assert train({"resume": True}, 900) == (1000, False)
    assert train({"resume": True}, 10) == (10, 1000)
    assert train({"resume": True}, 9, level=2) == (9, 10)
    # --force saves nothing before the first update, which takes the whole first game.
    assert train({"force": True}, 500, 500, 5) == (5, 500)
