import importlib
import sys

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from pettingzoo.test import api_test, parallel_api_test

from envbridge_client import Sensor
from envbridge_protos.errors import EnvbridgeError
from envbridge_server.envs.envs.unity_aec_env import UnityAECEnv
from envbridge_server.envs.envs.unity_gym_env import UnityGymException, UnityToGymWrapper
from envbridge_server.envs.envs.unity_parallel_env import UnityParallelEnv
from envbridge_server.envs.envs.unity_vector_env import UnityVectorEnv
from envbridge_server.envs.exception import UnityActionException

pytestmark = pytest.mark.filterwarnings("ignore:.*Box observation space m")

ONE = [Sensor.vector(1)]


def column(*values):
    return np.array(values, float)[:, None]


def idle(behavior, ids):
    while True:
        behavior.decide(np.full((len(ids), 1), 99.0), ids=ids)


@pytest.mark.parametrize(
    ("scene", "options"),
    [
        ("continuous", {}),
        ("hybrid-1+2", {}),
        ("everything", {"uint8_visual": True, "allow_multiple_obs": True}),
    ],
)
def test_passes_gymnasiums_check(mock_env, monkeypatch, scene, options):
    env = UnityToGymWrapper(mock_env(scene, 1), **options)
    # The mock game refuses masked actions, and the checker knows no masks.
    sample = env.action_space.sample
    monkeypatch.setattr(env.action_space, "sample", lambda: sample(env._info().get("action_mask")))
    check_env(env, skip_render_check=True, skip_close_check=True)
    env.close()
    env.close()


def test_single_tells_truncation_from_termination(scripted_env):
    endings = iter([False, False, True])  # The constructor's reset takes the first.

    def script(game, behavior):
        interrupted = next(endings)
        behavior.decide(column(1), ids=[0])
        behavior.decide(column(2), ids=[0], reward=0.5)
        behavior.end(column(3), ids=[0], reward=2, interrupted=interrupted)
        idle(behavior, [0])

    env = UnityToGymWrapper(scripted_env(script, ONE, branches=[2]))
    for interrupted in (False, True):
        assert env.reset()[0] == [1]
        assert env.step(0)[:4] == ([2], 0.5, False, False)
        assert env.step(0)[:4] == ([3], 2, not interrupted, interrupted)
        with pytest.raises(UnityGymException, match="reset"):
            env.step(0)


def test_an_ending_that_follows_its_decision_comes_a_step_later(scripted_env):
    def script(game, behavior):
        behavior.decide(column(1), ids=[0])
        behavior.request(column(2), ids=[0], reward=0.5)
        behavior.end(column(3), ids=[0], reward=2)
        game.step()
        idle(behavior, [0])

    env = UnityToGymWrapper(scripted_env(script, ONE, branches=[2]))
    assert env.step(0)[:3] == ([2], 0.5, False)
    assert env.step(0)[:3] == ([3], 2, True)


def test_flattened_branches_and_their_masks(scripted_env):
    def script(game, behavior):
        seen = np.zeros((1, 2))
        while True:
            seen = behavior.decide(seen, forbidden=[[0, 0, 0, 1, 0]]).discrete

    game = scripted_env(script, [Sensor.vector(2)], branches=[2, 3])
    env = UnityToGymWrapper(game, flatten_branched=True)
    assert env.action_space == Discrete(6)
    observation, _, _, _, info = env.step(3)
    assert observation.tolist() == [1, 0]
    assert info["action_mask"].tolist() == env.action_masks().tolist() == [1, 0, 1, 1, 0, 1]
    for wrong in (6, -1, 0.5, [1, 2], None):
        with pytest.raises(UnityActionException, match="Discrete"):
            env.step(wrong)


def test_sensors_are_ordered_and_pixels_exact(scripted_env, caplog):
    pixels = np.arange(256, dtype=np.uint8).reshape(1, 1, 16, 16)
    sensors = [*ONE, Sensor.entities(2, 3), Sensor.image(1, 16, 16), Sensor.vector(2)]

    def script(game, behavior):
        while True:
            behavior.decide([column(1), np.ones((1, 2, 3)), pixels, [[2, 3]]])

    game = scripted_env(script, sensors, continuous=1)
    env = UnityToGymWrapper(game, uint8_visual=True, allow_multiple_obs=True)
    image, vector, entities = env.reset()[0]
    assert np.array_equal(image, pixels[0])
    assert (vector.tolist(), entities.shape) == ([1, 2, 3], (2, 3))
    assert np.array_equal(env.render()[:, :, 1], pixels[0, 0])
    assert UnityToGymWrapper(game).observation_space.shape == (1, 16, 16)
    assert "allow_multiple_obs" in caplog.text


def test_games_that_do_not_fit_name_the_view_that_does(mock_env):
    game = mock_env("irregular", 16)
    with pytest.raises(UnityGymException, match="UnityParallelEnv"):
        vector = UnityVectorEnv(game)
        while True:
            vector.step(vector.action_space.sample())
    with pytest.raises(UnityGymException, match="UnityVectorEnv"):
        UnityToGymWrapper(game)


def test_vector_keeps_slots_through_endings_and_new_ids(scripted_env):
    def script(game, behavior):
        actions = behavior.decide(column(1, 2, 3), ids=[0, 1, 2])
        behavior.end(column(10), ids=[0], reward=5)
        game.step()
        behavior.end(column(20), ids=[1], reward=6, interrupted=True)
        seen = column(actions.continuous[2, 0] + actions.discrete[2, 0], 21, 11)
        behavior.decide(seen, ids=[2, 1, 8], reward=[7, 100, 100])
        behavior.decide(column(0, 0, 0), ids=[2, 9, 8])

    env = UnityVectorEnv(scripted_env(script, ONE, continuous=1, branches=[3]))
    actions = column(0, 0, 0.5), np.array([[0], [0], [2]])
    observations, rewards, terminated, truncated, infos = env.step(actions)
    assert observations.ravel().tolist() == [11, 21, 2.5]
    assert rewards.tolist() == [5, 6, 7]
    assert (terminated.tolist(), truncated.tolist()) == ([1, 0, 0], [0, 1, 0])
    assert list(infos["final_obs"]) == [10, 20, None]
    _, _, _, truncated, infos = env.step(actions)  # Agent 1 vanishes without an ending.
    assert (truncated.tolist(), infos["final_obs"][1]) == ([0, 1, 0], 21)


def test_vector_under_gymnasiums_wrapper_with_masks(mock_env):
    env = RecordEpisodeStatistics(UnityVectorEnv(mock_env("discrete", 4), action_space_seed=0))
    _, infos = env.reset(seed=0)
    for _ in range(24):
        actions = np.array([env.single_action_space.sample(mask) for mask in infos["action_mask"]])
        assert actions in env.action_space
        observations, _, _, _, infos = env.step(actions)
        assert observations in env.observation_space
    assert env.episode_count >= 12
    assert set(env.return_queue) == {0, 1}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scene", ["continuous", "irregular", "two-behaviors"])
def test_passes_pettingzoos_check(mock_env, scene):
    parallel_api_test(UnityParallelEnv(mock_env(scene, 4), seed=0), num_cycles=25)


def test_parallel_follows_agents_that_end_wait_and_join(scripted_env):
    a, b, c = (f"B?team=0?agent_id={i}" for i in range(3))

    def script(game, behavior):
        actions = behavior.decide(column(1, 2), ids=[0, 1], reward=1)
        behavior.end(column(actions.continuous[0, 1]), ids=[0], reward=5)
        behavior.decide(column(0, 3), ids=[0, 2], forbidden=[[1, 0], [0, 1]])
        assert behavior.actions.discrete.tolist() == [[1], [0]]  # The finished agent idles legally.
        behavior.end(column(4), ids=[1], reward=6, interrupted=True)
        game.step()
        behavior.end(column(5), ids=[2], reward=7)
        idle(behavior, [1, 2])

    env = UnityParallelEnv(scripted_env(script, ONE, continuous=2, branches=[2]))
    action = np.array([0.25, 0.75], np.float32), np.array([0])
    assert action in env.action_space(a)
    observations, rewards, terminations, _, infos = env.step({a: action, b: action})
    assert observations == {a: 0.75, b: 2, c: 3}
    assert (rewards, terminations) == ({a: 5, b: 0, c: 0}, {a: True, b: False, c: False})
    assert [infos[agent]["deciding"] for agent in env.agents] == [False, True]
    assert infos[c]["action_mask"][1][0].tolist() == [1, 0]
    assert env.action_space(c).sample(infos[c]["action_mask"])[1] == [0]
    with pytest.raises(UnityActionException, match="nobody"):
        env.step({"nobody": action})
    _, rewards, _, truncations, _ = env.step({c: action})
    assert (rewards, truncations) == ({b: 6, c: 7}, {b: True, c: False})
    assert (env.agents, env.possible_agents) == ([], [a, b, c])


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pettingzoo", None)
    monkeypatch.delitem(sys.modules, UnityParallelEnv.__module__)
    with pytest.raises(EnvbridgeError, match=r"`gym` extra.*pip install"):
        importlib.import_module(UnityParallelEnv.__module__)


@pytest.mark.filterwarnings("ignore:::pettingzoo.test.api_test")  # Its advice on names and bounds.
@pytest.mark.parametrize("scene", ["continuous", "hybrid-1+2", "irregular"])
def test_passes_pettingzoos_check_of_turns(mock_env, scene):
    api_test(UnityAECEnv(mock_env(scene, 4), seed=0), num_cycles=25)
