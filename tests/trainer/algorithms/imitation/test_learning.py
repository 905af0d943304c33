"""Each method solves a scene that is out of reach without it."""

from functools import partial

import pytest

from envbridge_client.mock import play
from envbridge_client.mock.scenes.exploring import Maze, maze_config
from envbridge_client.mock.scenes.imitating import (
    Sentry,
    cloning_config,
    gail_config,
    unrewarded_config,
)

STEPS = 40_000


def train(live_trainer, scene, config, steps=STEPS):
    trainer = live_trainer({"behaviors": {scene.behavior: config}})
    return play(scene, trainer.port, target=scene.target, steps=steps, stream=True)


@pytest.mark.parametrize("signal", ["curiosity", "rnd"])
@pytest.mark.slow
def test_exploring_finds_the_end_of_the_maze(live_trainer, signal):
    assert train(live_trainer, Maze(), maze_config(signal)).reached


@pytest.mark.slow
def test_plain_ppo_never_finds_it(live_trainer):
    assert train(live_trainer, Maze(), maze_config(None)).score == 0


@pytest.mark.parametrize(
    "config",
    [cloning_config, gail_config, partial(gail_config, use_vail=True, use_actions=True)],
    ids=["cloning", "gail", "vail with actions"],
)
@pytest.mark.slow
def test_a_recording_takes_the_place_of_the_reward(live_trainer, demo, config):
    assert train(live_trainer, Sentry(), config(demo)).reached


@pytest.mark.slow
def test_nothing_is_learned_with_neither(live_trainer):
    assert train(live_trainer, Sentry(), unrewarded_config(), steps=10_000).score < 0.4
