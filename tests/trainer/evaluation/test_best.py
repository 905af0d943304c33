"""Which checkpoint is the best, and that it is the one that is served."""

import numpy as np
import pytest

from envbridge_client import Game, Sensor
from envbridge_protos.side_channels import StatsAggregationMethod as Method
from envbridge_trainer.storage.folder import RunFolder

pytestmark = pytest.mark.slow

AGENTS, SUMMARY = 20, 100


def scripted(port, coins, method=Method.AVERAGE, first_reward=0):
    """The reward rises with each summary, and the coins of an episode are as given for each."""
    with Game(port, wait=120) as game:
        agents = game.add_behavior("A", [Sensor.vector(1)], branches=[2])
        seen = np.ones((AGENTS, 1))
        for reward, count in enumerate(np.repeat(coins, SUMMARY // AGENTS), first_reward):
            agents.decide(seen)
            for value in [1] * count * AGENTS if method is Method.SUM else [count] * AGENTS:
                game.stats.add("Coins", value, method)
            agents.end(seen, ids=range(AGENTS), reward=reward)
        game.step()


@pytest.fixture
def best_step(live_trainer):
    def train(key, coins, method=Method.AVERAGE, resume=False, first_reward=0):
        settings = {"best_by": key, "summary_freq": SUMMARY}
        config = {"run_id": "a", "resume": resume}
        trainer = live_trainer({"default_settings": settings, "checkpoint_settings": config})
        scripted(trainer.port, coins, method, first_reward)
        trainer.stop()
        directory = RunFolder(trainer.folder).checkpoints("A")
        assert directory.shipped() == (directory.best() or directory.find(None))
        return directory.best() and round(directory.best().info.step / SUMMARY)

    return train


@pytest.mark.parametrize(
    ("key", "method", "wanted"),
    [
        (None, Method.AVERAGE, 5),
        ("Coins", Method.AVERAGE, 2),
        ("Coins", Method.SUM, 2),
        ("-Coins", Method.AVERAGE, 4),
    ],
)
def test_the_best_can_be_chosen_by_a_statistic(best_step, key, method, wanted):
    assert best_step(key, [3, 9, 5, 1, 4], method) == wanted


def test_a_resume_keeps_the_record_unless_the_statistic_is_another(best_step):
    assert best_step("Coins", [3, 9, 5]) == 2
    assert best_step("Coins", [6, 7], resume=True, first_reward=15) == 2
    assert best_step("-Coins", [6, 7], resume=True, first_reward=25) == 6


def test_a_game_that_has_changed_starts_a_new_record(best_step):
    assert best_step("Coins", [3, 9, 5]) == 2
    assert best_step("Coins", [6, 7], resume=True, first_reward=-50) == 5


def test_a_statistic_that_never_comes_is_warned_of_once(best_step, caplog):
    assert best_step("coins", [3, 9, 5]) is None
    assert caplog.text.count("best_by names 'coins'") == 1


def test_inference_serves_the_checkpoint_that_eval_takes(
    best_step, live_trainer, tmp_path, command
):
    assert best_step("Coins", [3, 9, 5]) == 2

    def served(**chosen):
        trainer = live_trainer(
            {"checkpoint_settings": {"run_id": "a", "inference": True, **chosen}}
        )
        scripted(trainer.port, [1])
        return trainer.stop().behaviors[0].checkpoint_step

    report = command(lambda port: scripted(port, [1]), "eval", tmp_path / "results/a")[1]
    assert served() == report["behaviors"][0]["step"] == 2 * SUMMARY
    assert served(resume_from=3 * SUMMARY) == 3 * SUMMARY
