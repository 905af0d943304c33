"""Each scene's target takes the very feature that the scene is about."""

import numpy as np
import pytest
import yaml

from envbridge_client.mock import SCENES, make_scene, rehearse
from envbridge_client.mock.rehearsal import expert
from envbridge_protos.actions import ActionBuffers
from envbridge_trainer.settings import parse_config

HYBRIDS = [n for n, s in SCENES.items() if s.actions.continuous_size and s.actions.discrete_size]
SENSING = ["camera", "grid", "buffer", "goal", "memory", "everything"]


def allowed(view, wishes, rng):
    """The wishes, with a random allowed choice in place of each masked one and each -1."""
    sizes = view.scene.actions.discrete_branches
    choices, start = np.zeros_like(wishes), 0
    for branch, size in enumerate(sizes):
        appeal = rng.random((len(wishes), size)) + (wishes[:, [branch]] == np.arange(size))
        if view.forbidden is not None:
            appeal[view.forbidden[:, start : start + size]] = -1
        choices[:, branch] = appeal.argmax(axis=1)
        start += size
    return choices


def spoiled(continuous=(), discrete=(), value=None, see=lambda view, rng: view):
    """The expert, with these action columns held at `value`, or random if that is None."""
    rng = np.random.default_rng(0)

    def policy(view):
        actions = expert(see(view, rng))
        aims, wishes = actions.continuous.copy(), actions.discrete.copy()
        for column in continuous:
            aims[:, column] = rng.uniform(-1, 1, len(aims)) if value is None else value
        for column in discrete:
            wishes[:, column] = -1 if value is None else value
        return ActionBuffers(aims, allowed(view, wishes, rng))

    return policy


def score(name, policy):
    return rehearse(make_scene(name, 200), policy)


@pytest.mark.parametrize("name", SCENES)
def test_the_expert_reaches_the_target_and_random_play_does_not(name):
    scene = SCENES[name]
    random = spoiled(range(scene.actions.continuous_size), range(scene.actions.discrete_size))
    if name == "sentry":  # one start in ten is too far from the post to earn the first step
        assert rehearse(name) == pytest.approx(0.99, abs=0.005)
    else:
        assert rehearse(name) > 0.99
    assert scene.target < 0.99
    assert score(name, random) < scene.target - 0.25


@pytest.mark.parametrize("name", HYBRIDS)
def test_every_part_of_a_hybrid_action_is_needed(name):
    scene = SCENES[name]
    for column in range(scene.actions.continuous_size):
        for value in (None, -0.6, 0.0, 0.6):
            assert score(name, spoiled(continuous=[column], value=value)) < scene.target
    for column, size in enumerate(scene.actions.discrete_branches):
        for value in (None, *range(size)):
            if (name, column, value) != ("lander", 1, 1):  # legs out as soon as the mask allows
                assert score(name, spoiled(discrete=[column], value=value)) < scene.target


@pytest.mark.parametrize("name", SENSING)
def test_every_sensor_is_needed(name):
    scene = make_scene(name)
    assert scene.forbidden() is not None
    for index, sensor in enumerate(scene.sensors):

        def see_a_strangers(view, rng, index=index):
            obs = list(view.obs)
            obs[index] = rng.permutation(obs[index])
            return view._replace(obs=obs)

        if sensor.spec.shape != (0,):
            assert score(name, spoiled(see=see_a_strangers)) < scene.target


@pytest.mark.parametrize("name", ["memory", "everything"])
def test_the_cue_to_remember_shows_at_the_first_decision_only(name):
    def policy(view):
        assert (view.obs[-1].any(axis=1) == view.first).all()
        return expert(view)

    assert score(name, policy) > SCENES[name].target


@pytest.mark.parametrize("encoder", ["simple", "nature_cnn", "resnet", "match3", "fully_connected"])
def test_the_camera_comes_in_a_size_for_every_encoder(encoder):
    scene = SCENES["camera"](encoder=encoder)
    assert scene.config["network_settings"]["vis_encode_type"] == encoder
    assert rehearse(scene) > scene.target


@pytest.mark.parametrize("name", SCENES)
def test_a_scene_can_be_drawn_at_any_moment(name):
    frames = set()

    def policy(view):
        frames.add(view.scene.draw())
        return expert(view)

    rehearse(make_scene(name, 40), policy)
    assert len(frames) > 1


def test_the_landers_picture_keeps_its_size_wherever_it_flies():
    scene, sizes = make_scene("lander", 1), set()
    for x in (-9, 0, 9):
        for y in (-1, 0, 0.5, 9):
            scene.x[0], scene.y[0], scene.tilt[0], scene.burning[0] = x, y, x, True
            sizes.add(tuple(map(len, scene.draw().splitlines())))
    assert sizes == {(62,) * 21}


@pytest.mark.parametrize("name", SCENES)
def test_the_trainer_takes_a_scenes_config_without_a_warning(name, caplog):
    scene = make_scene(name)
    settings = parse_config(yaml.safe_dump(scene.run_config()))
    assert list(settings.behaviors) == sorted({part.behavior for part in scene.parts()})
    assert not caplog.records
