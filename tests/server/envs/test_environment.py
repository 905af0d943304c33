import logging
import socket
import subprocess
import sys
import threading
from uuid import UUID

import numpy as np
import psutil
import pytest

from envbridge_client import Game, RefusedError, Sensor
from envbridge_client.mock import write_launcher
from envbridge_protos.side_channels.channel import SendOnlyChannel
from envbridge_server.envs import exception, logging_util
from envbridge_server.envs.base_env import ActionTuple
from envbridge_server.envs.environment import UnityEnvironment
from envbridge_server.envs.side_channel.engine_configuration_channel import (
    EngineConfigurationChannel,
)
from envbridge_server.envs.side_channel.environment_parameters_channel import (
    EnvironmentParametersChannel,
)
from envbridge_server.envs.side_channel.raw_bytes_channel import RawBytesChannel
from envbridge_server.envs.side_channel.stats_side_channel import StatsSideChannel
from tests.server.builds.wrapper import is_gone, write_build
from tests.support import free_port

NAME = "B?team=0"
PAIR = [Sensor.vector(2)]


def echo(game, behavior):
    """Agents 7 and 3 observe their last action."""
    seen = np.full((2, 2), -1.0)
    while True:
        actions = behavior.decide(seen, ids=[7, 3])
        seen = np.hstack([actions.continuous, actions.discrete])


@pytest.fixture
def env(scripted_env):
    return scripted_env(echo, PAIR, continuous=1, branches=[3])


def seen(env):
    return env.get_steps(NAME)[0].obs[0].tolist()


def test_actions_reach_their_agents_and_last_one_step(env):
    specs = env.behavior_specs
    assert not specs
    env.step()
    assert list(specs) == [NAME]
    assert env.get_steps(NAME)[0] is env.get_steps(NAME)[0]
    env.set_actions(NAME, ActionTuple(np.array([[0.5], [4.0]]), np.array([[1], [2]])))
    env.step()
    assert seen(env) == [[0.5, 1], [4, 2]]
    env.set_action_for_agent(NAME, 3, ActionTuple(np.array([[0.25]]), np.array([[1]])))
    env.step()
    assert seen(env) == [[0, 0], [0.25, 1]]
    env.step()
    assert seen(env) == [[0, 0], [0, 0]]
    env.reset()
    assert seen(env) == [[-1, -1], [-1, -1]]


def test_mistakes_raise_ml_agents_exceptions(env):
    env.reset()
    one = env.behavior_specs[NAME].action_spec.empty_action(1)
    with pytest.raises(exception.UnityActionException, match=r"B\?team=0"):
        env.get_steps("B")
    with pytest.raises(exception.UnityActionException, match="shape"):
        env.set_actions(NAME, one)
    with pytest.raises(exception.UnityActionException, match="ActionTuple"):
        env.set_actions(NAME, np.zeros((2, 1)))
    with pytest.raises(IndexError):
        env.set_action_for_agent(NAME, 0, one)
    env.close()
    for use in (env.step, env.reset, env.close):
        with pytest.raises(exception.UnityEnvironmentException, match="closed"):
            use()


def test_the_first_episode_sees_what_was_queued_after_the_constructor(scripted_env):
    starts = []

    def script(game, behavior):
        starts.append((game.seed, game.parameters.get("mass", 0), game.engine.time_scale))
        game.stats.add("height", 2.0)
        echo(game, behavior)

    channels = EnvironmentParametersChannel(), EngineConfigurationChannel(), StatsSideChannel()
    parameters, engine, stats = channels
    env = scripted_env(script, PAIR, continuous=2, side_channels=list(channels), seed=9)
    parameters.set_float_parameter("mass", 3)
    engine.set_configuration_parameters(time_scale=20)
    env.reset()
    assert stats.get_and_reset_stats()["height"][0][0] == 2
    parameters.set_float_parameter("mass", 4)
    env.reset()
    assert starts == [(9, 3, 20), (9, 4, 20)]


def test_a_message_on_a_send_only_channel_raises(scripted_env):
    wrong = RawBytesChannel(UUID(int=1))
    wrong.send_raw_data(b"")
    ours = SendOnlyChannel(wrong.channel_id)
    env = scripted_env(echo, PAIR, continuous=2, game_channels=[wrong], side_channels=[ours])
    with pytest.raises(exception.UnityCommunicationException):
        env.reset()


def test_a_late_behavior_appears_in_the_specs(mock_env):
    env = mock_env("two-behaviors", 1)
    env.reset()
    assert list(env.behavior_specs) == ["Early?team=0"]
    for _ in range(12):
        env.step()
    assert list(env.behavior_specs) == ["Early?team=0", "Late?team=0"]


def test_a_game_that_quits_stops_every_later_step(scripted_env):
    env = scripted_env(lambda game, behavior: behavior.decide(np.ones((1, 2))), PAIR, continuous=1)
    env.reset()
    for _ in range(2):
        with pytest.raises(exception.UnityCommunicatorStoppedException):
            env.step()


def test_a_paused_game_times_out_and_can_go_on(scripted_env):
    resume = threading.Event()

    def script(game, behavior):
        behavior.decide(np.ones((1, 2)))
        resume.wait()
        echo(game, behavior)

    env = scripted_env(script, PAIR, continuous=2)
    env.reset()
    env._connection._timeout_s = 0.05  # Only now, or a slow handshake would be what times out.
    try:
        with pytest.raises(exception.UnityTimeOutException, match="no decision"):
            env.step()
    finally:
        env._connection._timeout_s = 60
        resume.set()
    env.step()
    assert list(env.get_steps(NAME)[0]) == [7, 3]


def test_nan_is_a_runtime_error_that_names_the_agent(scripted_env):
    def script(game, behavior):
        behavior.decide(np.array([[0, 0], [0, np.nan]]), ids=[4, 5])

    with pytest.raises(RuntimeError, match=r"Agent 5 .* observation 0"):
        scripted_env(script, PAIR, continuous=1).reset()


def test_a_second_game_is_turned_away(env):
    env.reset()
    with pytest.raises(RefusedError, match="one game"):
        Game(env._connection._port)
    env.step()
    assert seen(env) == [[0, 0], [0, 0]]


def test_failures_to_start(tmp_path):
    with pytest.raises(exception.UnityTimeOutException, match="Press Play"):
        UnityEnvironment(base_port=free_port(), timeout_wait=0.01)
    with pytest.raises(exception.UnityEnvironmentException, match="worker_id"):
        UnityEnvironment(base_port=free_port(), worker_id=1)
    with pytest.raises(exception.UnityEnvironmentException, match="Found no"):
        UnityEnvironment(tmp_path / "absent", base_port=free_port())
    with pytest.raises(exception.UnityEnvironmentException, match="Two side channels"):
        UnityEnvironment(base_port=free_port(), side_channels=[StatsSideChannel()] * 2)
    with pytest.raises(exception.UnityEnvironmentException, match=r"status 3.*Player-0\.log"):
        crashing = write_build(tmp_path, "raise SystemExit(3)")
        UnityEnvironment(crashing, base_port=free_port(), log_folder=tmp_path)
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(exception.UnityWorkerInUseException),
    ):
        UnityEnvironment(base_port=taken.getsockname()[1])


SCRIPT_THAT_NEVER_CLOSES = """
import sys
from envbridge_server.envs.environment import UnityEnvironment
build, port, logs = sys.argv[1:]
env = UnityEnvironment(build, 2, int(port) - 2, no_graphics=True, log_folder=logs)
env.reset()
print(*env.behavior_specs, flush=True)
input()
"""


@pytest.mark.slow
def test_a_script_that_never_closes_exits_and_its_build_quits(tmp_path):
    arguments = map(str, [write_launcher(tmp_path, "discrete"), free_port(), tmp_path])
    command = [sys.executable, "-c", SCRIPT_THAT_NEVER_CLOSES, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as script:
        try:
            assert script.stdout.readline().strip() == b"Walker?team=0"
            family = [child.pid for child in psutil.Process(script.pid).children(recursive=True)]
            script.communicate(b"\n", timeout=120)
        finally:
            script.kill()
    assert script.returncode == 0
    assert family and all(map(is_gone, family))
    assert "trainer finished" in (tmp_path / "Player-2.log").read_text(encoding="utf-8")


def test_set_log_level_reaches_our_loggers_and_the_scripts():
    own = logging_util.get_logger("a_script")
    try:
        logging_util.set_log_level(logging_util.DEBUG)
        assert own.isEnabledFor(logging.DEBUG)
        assert logging.getLogger("envbridge_server.bridge").isEnabledFor(logging.DEBUG)
    finally:
        logging_util.set_log_level(logging_util.NOTSET)
