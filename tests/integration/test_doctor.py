import json
import time
from importlib.util import find_spec

import numpy as np
import pytest

from envbridge_client import ConnectionLostError, Game, RefusedError, Sensor
from envbridge_client.mock import play
from envbridge_client.mock.replay import replay
from envbridge_client.transport import Transport
from envbridge_protos.game_codec import encode_goodbye, encode_hello, encode_ready
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.recording import read_recording
from envbridge_trainer.cli import main
from tests.integration.commands import against
from tests.support import require

NAME = "Agent?team=0"


def entry(tick, agent, done):
    info = pb.AgentInfoProto(id=agent, done=done, reward=float(done))
    info.observations.add(name="eye", shape=[2]).float_data.data[:] = [tick % 3, -agent / 8]
    return info


def conversation(fault=None, ticks=16):
    """A sound game of 8 agents whose episodes last 4 decisions, until `fault` changes it."""
    for tick in range(ticks):
        message = pb.UnityMessageProto(header=pb.HeaderProto(status=200))
        entries = message.unity_output.rl_output.agentInfos[NAME].value
        for done in (True, False) if tick and tick % 4 == 0 else (False,):
            entries.extend(entry(tick, agent, done) for agent in range(8))
        if not tick:
            brains = message.unity_output.rl_initialization_output.brain_parameters
            brains.add(brain_name=NAME).action_spec.discrete_branch_sizes.append(2)
        if fault:
            fault(message, tick)
        yield message.SerializeToString()


def talk(requests, goodbye=True):
    def game(port):
        for _ in range(2400):
            transport = Transport(f"localhost:{port}")
            try:
                transport.exchange(encode_hello())
                break
            except ConnectionLostError:
                transport.close()
                time.sleep(0.05)
        try:
            for request in [encode_ready(), *requests, *[encode_goodbye()] * goodbye]:
                transport.exchange(request)
        finally:
            transport.close()

    return game


@pytest.fixture
def examine(capsys):
    def run(game, *flags):
        status, _ = against(game, "doctor", "--json", *flags)
        report = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
        return status, report, {finding["code"] for finding in report["findings"]}

    return run


def each(change):
    def fault(message, tick):
        for info in message.unity_output.rl_output.agentInfos[NAME].value:
            change(info)

    return fault


def observing(value):
    return each(lambda info: info.observations[0].float_data.data.__setitem__(1, value(info)))


def setting(field, value):
    return each(lambda info: setattr(info, field, value(info)))


def masking(*mask):
    return each(lambda info: info.action_mask.extend(mask))


def never_ending(message, tick):
    entries = message.unity_output.rl_output.agentInfos[NAME].value
    del entries[:-8]
    entries[0].reward = float(tick > 0)


def stray_ending(message, tick):
    message.unity_output.rl_output.agentInfos[NAME].value.append(entry(tick, 9, done=True))


def other_team(message, tick):
    if not tick:
        brains = message.unity_output.rl_initialization_output.brain_parameters
        brains.add(brain_name="Agent?team=1").action_spec.num_continuous_actions = 1
        message.unity_output.rl_output.agentInfos["Agent?team=1"].value.append(entry(0, 9, False))


def no_actions(message, tick):
    for brain in message.unity_output.rl_initialization_output.brain_parameters:
        brain.ClearField("action_spec")


def torn_side_channel(message, tick):
    message.unity_output.rl_output.side_channel = b"torn"


def test_a_sound_game_gets_exact_figures_and_no_findings(examine):
    status, report, codes = examine(talk(conversation()), "--strict")
    assert (status, codes, report["decisions"], report["exchanges"]) == (0, set(), 128, 16)
    behavior = report["behaviors"][NAME]
    assert behavior["observations"] == [{"name": "eye", "shape": [2], "range": [-7 / 8, 2]}]
    assert (behavior["agents"], behavior["episodes"]) == (8, 24)
    assert (behavior["episode_length"]["mean"], behavior["episode_reward"]["mean"]) == (4, 1)


MISTAKES = [
    ("non-finite-observation", 1, observing(lambda info: np.nan if info.id == 3 else info.id)),
    ("non-finite-reward", 1, setting("reward", lambda info: np.inf if info.done else 0)),
    ("fully-masked", 1, masking(True, True)),
    ("teams-differ", 1, other_team),
    ("no-actions", 1, no_actions),
    ("no-observations", 1, each(lambda info: info.ClearField("observations"))),
    ("unsupported-sensor", 1, each(lambda info: info.observations[0].shape.append(1))),
    ("protocol", 1, torn_side_channel),
    ("constant-observation", 0, observing(lambda info: 0)),
    ("large-observation", 0, observing(lambda info: 100 * info.id)),
    ("small-image", 0, each(lambda info: info.observations[0].shape.extend([1, 1]))),
    ("never-allowed", 0, masking(False, True)),
    ("no-rewards", 0, setting("reward", lambda info: 0)),
    ("large-reward", 0, setting("reward", lambda info: 500 * info.done)),
    ("reward-before-decision", 0, setting("reward", lambda info: 1)),
    ("group-reward-without-group", 0, setting("group_reward", lambda info: 1)),
    ("no-endings", 0, never_ending),
    ("ending-without-decision", 0, stray_ending),
]


@pytest.mark.parametrize(("code", "status", "fault"), MISTAKES, ids=[m[0] for m in MISTAKES])
def test_each_mistake_is_found_alone(examine, code, status, fault):
    assert examine(talk(conversation(fault)))[::2] == (status, {code})


def test_agents_that_change_their_id(examine):
    def renumber(message, tick):
        entries = message.unity_output.rl_output.agentInfos[NAME].value
        del entries[1:]
        entries[0].id = tick

    assert "vanished-agents" in examine(talk(conversation(renumber, ticks=1_010)))[2]


def test_a_crash_is_a_warning_that_strict_fails(examine):
    assert examine(talk(conversation(), goodbye=False), "--strict")[::2] == (1, {"no-goodbye"})


def test_a_game_that_never_asks(examine):
    assert examine(talk([]))[::2] == (1, {"no-decisions"})


def test_a_faulty_last_message_is_recorded_and_replays(examine, tmp_path, scripted_trainer):
    path, requests = tmp_path / "bug.jsonl", [*conversation(ticks=2), b"\xff\xff"]
    assert examine(talk(requests), "--record", path)[::2] == (1, {"protocol"})
    exchanges = read_recording(path)
    assert [exchange.request for exchange in exchanges[2:]] == requests
    assert [exchange.reply is None for exchange in exchanges] == [False] * 4 + [True]
    with pytest.raises(RefusedError, match=r"Exchange 4 .* not a valid UnityMessageProto"):
        replay(path, scripted_trainer().port)
    assert main(["doctor", "--record", str(path), "--port", "0"]) == 2
    assert read_recording(path) == exchanges


def test_the_doctor_ends_a_mock_game_whose_recording_replays(tmp_path, scripted_trainer, capsys):
    path = tmp_path / "game.jsonl"
    flags = "--steps", 320, "--record", path
    status, report = against(lambda port: play("hybrid", port, wait=120), "doctor", *flags)
    assert (status, report.ended) == (0, "trainer")
    assert "Hybrid?team=0: 32 agents, 320 decisions" in capsys.readouterr().out
    assert replay(path, scripted_trainer().port).steps == 320


def test_a_second_game_is_turned_away_and_names_stay_text(capsys):
    def games(port):
        with Game(port, wait=120) as game:
            with pytest.raises(RefusedError, match="one game at a time"):
                Game(port)
            game.add_behavior("\x1b[2J", [Sensor.vector(1)], branches=[1]).decide(np.zeros((1, 1)))

    assert against(games, "doctor") == (0, None)
    out = capsys.readouterr().out
    assert "[single-choice] \\x1b[2J" in out
    assert "\x1b" not in out


def test_no_game_leaves_no_recording(tmp_path, capsys):
    path = tmp_path / "none.jsonl"
    assert main(["doctor", "--port", "0", "--timeout-wait", "0.01", "--record", str(path)]) == 2
    assert "No game came" in capsys.readouterr().err
    assert not path.exists()


def test_other_engines_are_reached_as_in_training(capsys):
    require(find_spec("gymnasium"), "needs Gymnasium")
    assert main(["doctor", "--gym", "CartPole-v1", "--steps", "5"]) == 0
    assert "observation [4]" in capsys.readouterr().out
    assert main(["doctor", "--engine", "godot", "--port", "0", "--timeout-wait", "0.01"]) == 2
    assert "No game came" in capsys.readouterr().err
