"""The score, the best checkpoint and the stopping rule."""

import numpy as np
import pytest
from pytest import approx

from benchmarks.stopping import CURVES, MAX_STEPS, is_wrong, stopping_step
from envbridge_client.mock import play as play_scene
from envbridge_trainer.metrics.score_history import SavedScores, ScoreHistory
from envbridge_trainer.metrics.scores import Estimate, Returns, pooled
from envbridge_trainer.results.results import Results
from envbridge_trainer.storage.checkpoint import read_info
from tests.reliability.support import AGENTS, Player, checkpoints_of, tiny
from tests.support import wait_until


def play(history, returns, length=10):
    """One agent's episodes, one after another."""
    for each in returns:
        history.add(length, [float(each)], [length])
    history.end_period()


def summary(history, returns, length=10):
    play(history, returns, length)
    history.game_has_changed()
    return history.take_new_best()


def test_pooled_stretches_give_the_figures_of_all_their_episodes():
    values = 1e9 + np.random.default_rng(0).normal(size=200)
    estimate = pooled(Returns.of(part.tolist()) for part in np.array_split(values, 7)).estimate()
    assert (estimate.count, estimate.basis) == (200, "200 episodes")
    assert estimate.mean - 1e9 == approx(values.mean() - 1e9, abs=1e-5)
    assert estimate.std == approx(values.std(ddof=1), rel=1e-5)
    assert estimate.margin == approx(1.972 * estimate.std / 200**0.5, rel=0.01)


def test_a_resume_goes_on_with_the_same_episodes():
    history = ScoreHistory()
    play(history, [0.94] * 500)
    saved = SavedScores.model_validate_json(history.saved().model_dump_json())
    for each in history, (resumed := ScoreHistory(saved=saved)):
        play(each, [-5])
    assert resumed.score == history.score
    assert resumed.score.count >= 100 and resumed.score.mean > 0.87


def test_the_score_of_an_old_checkpoint_stands_until_enough_episodes_have_ended():
    history = ScoreHistory(saved=SavedScores(score=Estimate(mean=0.94)))
    play(history, [-5])
    assert history.score.mean == 0.94
    play(history, [1] * 100)
    assert history.score.mean == 1


def test_the_score_follows_episodes_that_become_rare():
    history = ScoreHistory()
    play(history, [20] * 10_000, length=20)
    for _ in range(4):
        for _ in range(50):
            history.add(100, [], [])
        history.add(0, [5000.0], [5000])
    history.end_period()
    assert history.score.mean == 5000
    assert history.take_new_best() == history.score


@pytest.mark.parametrize("reward", [1.0, 0.0, -0.01])
def test_the_score_follows_episodes_that_stop_ending(reward):
    history = ScoreHistory()
    first = summary(history, [10, 30] * 5000, length=20)
    for length in range(100, 4001, 100):
        history.running = [(reward * length, length)] * 8
        history.add(800, [], [])
    history.end_period()
    assert history.score.mean == approx(4000 * reward)
    assert history.score.basis == "8 episodes, 8 unfinished"
    history.take_new_best()
    assert history.best == (history.score if reward == 1 else first)


def test_a_game_that_has_never_ended_an_episode_has_no_score():
    history = ScoreHistory()
    history.running = [(5.0, 5000)]
    history.add(5000, [], [])
    assert history.score is None


def test_short_episodes_that_end_first_do_not_outscore_the_whole():
    """Quick wins end all the time. The time-outs, of nine tenths of all steps, end together."""
    history, means = ScoreHistory(), []
    for _ in range(4):
        for length in range(1, 101):
            history.running = [(0.0, length)] * 900 + [(0.0, length % 10)] * 100
            history.add(1000, [1.0] * 10, [10] * 10)
            if length == 100:
                history.add(0, [-1.0] * 900, [100] * 900)
            if length % 10 == 0:
                history.take_new_best()
                means.append(history.score.mean)
    assert means[9:] == approx([0.05] * 31, abs=0.06)
    assert history.best.mean == approx(0.05, abs=0.06)


@pytest.mark.parametrize(("stuck", "best"), [(2, 0.9), (14, 0.5)])
def test_a_few_agents_that_are_stuck_do_not_keep_a_better_policy_from_being_best(stuck, best):
    history = ScoreHistory()
    summary(history, [0.5] * 1000)
    for length in range(10, 3001, 10):
        history.running = [(0.0, length)] * stuck + [(0.0, 5)] * (16 - stuck)
        history.add(160, [0.9] * (16 - stuck), [10] * (16 - stuck))
    history.take_new_best()
    assert history.best.mean == approx(best, abs=0.01)


def test_a_policy_that_no_longer_loses_becomes_the_best():
    history, bests = ScoreHistory(), []
    summary(history, [-1] * 1000)
    for length in range(100, 8001, 100):
        history.running = [(0.0, length)] * 8
        history.add(800, [], [])
        history.take_new_best()
        bests.append(history.best.mean)
    assert bests[49] < -0.9 and bests[-1] == 0  # at first, a time limit may still be to come


def test_a_few_episodes_make_no_best():
    history = ScoreHistory()
    assert [bool(summary(history, [5] * 12)) for _ in range(3)] == [False, False, True]


def test_one_lucky_episode_does_not_make_a_best():
    history = ScoreHistory()
    summary(history, [1] * 100)
    assert summary(history, [1] * 99 + [1000]) is None
    assert summary(history, [1.1] * 200).mean == approx(1.1)


def test_doing_nothing_does_not_beat_rare_wins():
    history = ScoreHistory()
    best = summary(history, [0] * 98 + [100] * 2)
    assert best.mean > 0 and summary(history, [0] * 300) is None


def test_a_lucky_summary_of_a_few_episodes_loses_to_a_better_policy():
    history, rng = ScoreHistory(), np.random.default_rng(0)
    for mean in [65] * 30 + [95] + [65] * 30 + [75] * 40:  # one summary is far above its policy
        if score := summary(history, rng.normal(mean, 15, 3)):
            winner = mean, score.mean
    assert winner == (75, approx(75, abs=4))


def test_a_policy_that_has_just_collapsed_does_not_inherit_its_predecessors_score():
    history = ScoreHistory()
    summary(history, [-50] * 1000)
    summary(history, [-50] * 20 + [10] * 90)
    assert summary(history, [history.best.mean - 1] * 20) is None
    assert history.score.mean > history.best.mean


def test_the_best_never_shows_a_lower_score_than_the_same_weights_do():
    history = ScoreHistory()
    summary(history, [1] * 100)
    play(history, [1] * 99 + [1000])
    assert history.take_new_best(same_weights=True) == history.score


@pytest.mark.parametrize(
    ("restart", "first", "later", "gradient_steps", "changed"),
    [
        (True, 1, 1, 0, True),
        (False, 1, 1, 0, False),  # a collapse
        (True, 95, 95, 0, False),
        (True, 100, 1, 0, False),  # a collapse soon after the restart
        (True, 1, 100, 0, False),  # a bad start
        (True, 1, 1, 500, False),  # the policy is another by then
    ],
)
def test_only_a_lasting_drop_of_the_same_policy_is_the_games_doing(
    restart, first, later, gradient_steps, changed
):
    history = ScoreHistory()
    history.trend.gradient_steps = 1000
    best = summary(history, [90, 110] * 500)
    if restart:
        history.note_game_restart()
    history.trend.gradient_steps += gradient_steps
    summary(history, [first] * 20)
    for _ in range(10):
        summary(history, [later] * 20)
    assert history.best.mean == approx(1 if changed else best.mean, abs=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("name", CURVES)
def test_no_simulated_curve_is_stopped_while_it_still_rises(name):
    assert not is_wrong(CURVES[name], stopping_step(CURVES[name], seed=0))


@pytest.mark.parametrize("name", ["flat: 100% wins from 100k", "falling: after a peak at 200k"])
def test_a_curve_that_has_stopped_rising_ends_at_max_steps(name):
    assert MAX_STEPS < stopping_step(CURVES[name], seed=0) <= MAX_STEPS + 10_000


@pytest.mark.parametrize(("rate", "level"), [(lambda step: step / 1e6, False), (lambda _: 1, True)])
def test_with_no_endings_the_reward_for_each_step_decides(rate, level):
    history, rng = ScoreHistory(), np.random.default_rng(0)
    history.trend.gradient_steps = 10**6
    for step in range(0, 600_000, 1000):
        history.add_step_rewards(1000 * (rate(step) * (step > 20_000) + rng.normal(0, 0.01)), 1000)
        history.add(1000, [], [])
        if step % 10_000 == 0:
            history.trend.judge(None, MAX_STEPS)
    assert history.trend.level is level


def test_a_trend_is_not_level_before_the_learner_has_had_time():
    history = ScoreHistory()
    for returns in [[0] * 50] + [[1] * 50] * 59:
        play(history, returns, length=200)
        history.trend.judge(None, MAX_STEPS)
    assert not history.trend.level
    history.trend.gradient_steps = 5000
    history.trend.judge(None, MAX_STEPS)
    assert history.trend.level


def play_episodes(trainer, reward, rounds=15):
    with Player(trainer.port) as player:
        for _ in range(rounds):
            player.step(reward=0)
            player.agents.end(player.noise(), ids=range(AGENTS), reward=reward)


@pytest.mark.slow
def test_a_run_chooses_afresh_when_its_task_changes_and_keeps_the_former_best(live_trainer):
    def train(checkpoints, *rewards, level=1):
        config = tiny(checkpoints, summary_freq=40) | {"environment_parameters": {"level": level}}
        trainer = live_trainer(config)
        for reward in rewards:
            play_episodes(trainer, reward)
        trainer.stop()
        directory = checkpoints_of(trainer.folder)
        former = directory.folder / "Walker-previous-best.safetensors"
        return directory.best().info.reward, former.exists() and read_info(former).reward

    assert train({}, 1000, 1000, 1000) == (1000, False)
    assert train({"resume": True}, 900) == (1000, False)
    assert train({"resume": True}, 10) == (10, 1000)
    assert train({"resume": True}, 9, level=2) == (9, 10)
    # --force saves nothing before the first update, which takes the whole first game.
    assert train({"force": True}, 500, 500, 500, 5) == (5, 500)


@pytest.mark.slow
@pytest.mark.parametrize("trainer_type", ["auto", "ppo"])
def test_under_auto_the_model_for_the_game_is_the_best_one(live_trainer, trainer_type):
    sizes = {"batch_size": 32, "buffer_size": 2000 if trainer_type == "auto" else 64}
    settings = {"trainer_type": trainer_type, "hyperparameters": sizes, "summary_freq": 200}
    trainer = live_trainer({"default_settings": settings | {"network_settings": {"num_layers": 1}}})
    with Player(trainer.port) as player:
        for reward in [5] * 50 + [1] * 100:
            player.step(reward=0)
            player.agents.end(player.noise(), ids=range(AGENTS), reward=reward)
    trainer.stop()
    directory = checkpoints_of(trainer.folder)
    best, latest = directory.best(), directory.find(None)
    assert (best.info.reward, latest.info.reward) == (5, 1)
    assert best.read_model() != latest.read_model()
    assert directory.shipped() == (best if trainer_type == "auto" else latest)
    assert directory.model.read_bytes() == directory.shipped().read_model()


@pytest.mark.slow
def test_a_first_best_that_comes_at_the_very_end_is_shipped(live_trainer):
    trainer = live_trainer({"default_settings": {"max_steps": 400}})
    play_scene("hybrid", trainer.port, steps=10_000)
    trainer.wait()
    directory = checkpoints_of(trainer.folder, "Hybrid")
    assert directory.shipped() == directory.best() is not None


@pytest.mark.slow
def test_a_resume_keeps_the_score_and_the_curve_of_a_run_with_no_summary(live_trainer):
    first = live_trainer(tiny())
    play_episodes(first, 0.94)
    wait_until(lambda: first.status().behaviors[0].early_scores)
    first.stop()
    (before,) = first.status().behaviors
    second = live_trainer(tiny({"resume": True}))
    (waiting,) = Results(second.folder, "").status(second.status()).behaviors  # no game has joined
    assert waiting.score == before.score and waiting.early_scores[0] == before.early_scores[0]
    with Player(second.port) as player:
        player.agents.decide(player.noise(1))
        player.agents.end(player.noise(1), ids=[0], reward=-5)
    (after,) = second.stop().behaviors
    assert after.score.count >= 30 and 0.8 < after.score.mean < 0.94
    points = second.status().behaviors[0].early_scores
    assert points[: len(before.early_scores)] == before.early_scores
