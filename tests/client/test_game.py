import subprocess
import sys
from uuid import uuid4

import numpy as np
import pytest

from envbridge_client import Game, ResetRequested, Sensor, TrainingFinished, UsageError
from envbridge_protos import side_channels as channels
from envbridge_protos.errors import ProtocolError
from envbridge_protos.generated import communicator_objects_pb2 as pb
from tests.client.scripted import announced, entries, farewell, reply
from tests.support import ROOT

OBS = np.zeros((2, 3))


def add_runner(game, **keywords):
    return game.add_behavior("Runner", [Sensor.vector(3)], continuous=1, branches=[3], **keywords)


@pytest.fixture
def game(serve):
    trainer = serve()
    with Game(trainer.port) as game:
        game.trainer = trainer
        yield game


def test_handshake_brings_seed_and_areas(game):
    assert (game.seed, game.num_areas) == (7, 3)


def test_actions_come_in_the_order_of_the_requests(game):
    runner = add_runner(game)
    runner.request(OBS, ids=[9, 4], forbidden=[[0, 0, 1], [0, 1, 1]])
    runner.end(OBS[:1], ids=5)
    runner.request(OBS[:1], ids=5)
    with pytest.raises(UsageError, match=r"game\.step"):
        _ = runner.actions
    game.step()
    assert runner.actions.continuous[:, 0] == pytest.approx([0.09, 0.04, 0.05])
    assert runner.actions.discrete.tolist() == [[1], [0], [2]]


def test_with_no_ids_all_agents_of_the_last_request_end(game):
    runner = add_runner(game)
    runner.decide(OBS, ids=[9, 4])
    with pytest.raises(UsageError, match="Say which ones have ended"):
        runner.end(OBS[:1])
    runner.end(OBS, reward=[1, 2])
    game.step()
    sent = entries(game.trainer.steps[1], "Runner?team=0")
    assert [(each.id, each.reward, each.done) for each in sent] == [(9, 1, True), (4, 2, True)]


def test_endings_rewards_and_groups_reach_the_trainer(game):
    runner = add_runner(game, team=1)
    runner.end(OBS, ids=[0, 1], reward=[1, -1], interrupted=[0, 1], group=2, group_reward=0.5)
    game.step()
    sent = entries(game.trainer.steps[0], "Runner?team=1")
    assert [(e.id, e.done, e.max_step_reached, e.reward) for e in sent] == [
        (0, True, False, 1),
        (1, True, True, -1),
    ]
    assert [(e.group_id, e.group_reward) for e in sent] == [(2, 0.5)] * 2
    assert runner.actions.continuous.shape == (0, 1)


def test_a_behavior_is_announced_once_with_its_first_entry(game):
    first, second = add_runner(game), add_runner(game, team=1)
    for behavior in (first, first, second, second):
        behavior.decide(OBS)
    steps = game.trainer.steps
    assert list(map(announced, steps)) == [["Runner?team=0"], [], ["Runner?team=1"], []]
    assert sorted(steps[0].unity_output.rl_output.agentInfos) == [first.name, second.name]


def test_a_step_without_agents_makes_no_call(game):
    assert add_runner(game).decide(OBS[:0]).discrete.shape == (0, 1)
    assert game.trainer.steps == []


def test_run_starts_afresh_after_a_reset_and_ends_at_quit(serve):
    game = Game(serve({2: reply(pb.RESET), 4: reply(pb.QUIT)}).port)
    runner, lives = add_runner(game), []

    def play():
        lives.append(0)
        while True:
            runner.decide(OBS)
            lives[-1] += 1

    game.run(play)
    assert lives == [2, 1]
    with pytest.raises(TrainingFinished):
        runner.decide(OBS)


def test_a_reset_cannot_pass_unnoticed_and_the_block_ends_at_goodbye(serve):
    trainer = serve({0: reply(pb.RESET), 1: farewell()})
    with Game(trainer.port) as game:
        runner = add_runner(game)
        with pytest.raises(ResetRequested):
            runner.decide(OBS)
        runner.decide(OBS)
        pytest.fail("the game went on")
    assert len(trainer.steps) == 2


def test_closing_says_goodbye_once(game):
    game.close()
    game.close()
    assert [request.header.status for request in game.trainer.requests] == [200, 200, 400]
    with pytest.raises(UsageError, match="closed"):
        add_runner(game).decide(OBS)


def test_a_broken_reply_ends_the_connection(serve):
    with Game(serve({0: reply(actions={"Runner?team=0": [([0], [0])]})}).port) as game:
        runner = add_runner(game)
        with pytest.raises(ProtocolError, match="1 actions for the 2 agents"):
            runner.decide(OBS)
        with pytest.raises(UsageError, match="closed"):
            runner.decide(OBS)


def test_side_channels_work_both_ways(serve):
    key = uuid4()
    parameters, engine = (
        channels.EnvironmentParametersChannel(),
        channels.EngineConfigurationChannel(),
    )
    stats, theirs = channels.StatsSideChannel(), channels.RawBytesChannel(key)
    manager = channels.SideChannelManager([parameters, engine, stats, theirs])
    parameters.set_uniform_sampler_parameters("wind", 2, 3, seed=1)
    engine.set_configuration_parameters(time_scale=20)
    first = manager.generate_side_channel_messages()
    parameters.set_float_parameter("level", 4)
    theirs.send_raw_data(b"down")
    trainer = serve({0: reply(pb.RESET, manager.generate_side_channel_messages())}, first=first)

    ours = channels.RawBytesChannel(key)
    with Game(trainer.port, side_channels=[ours]) as game:
        winds = {game.parameters.get("wind", 0) for _ in range(5)}
        assert len(winds) == 5 and min(winds) >= 2 and max(winds) <= 3
        assert game.engine.time_scale == 20
        game.stats.add("Falls", 2)
        ours.send_raw_data(b"up")
        with pytest.raises(ResetRequested):
            add_runner(game).decide(OBS)
        assert game.parameters.get("level", 0) == 4
    manager.process_side_channel_message(trainer.steps[0].unity_output.rl_output.side_channel)
    assert stats.get_and_reset_stats()["Falls"][0][0] == 2
    assert ours.get_and_clear_received_messages() == [b"down"]
    assert theirs.get_and_clear_received_messages() == [b"up"]


@pytest.mark.parametrize(
    ("obs", "keywords", "message"),
    [
        (np.zeros((2, 4)), {}, r"'vector' of 'Runner\?team=0' takes shape \(agents, 3\), not"),
        (np.zeros(3), {}, r"obs\[None\]"),
        ([OBS, OBS], {}, "1 sensors, but got 2"),
        ([[[1, 2, 3], [1]]], {}, "different lengths"),
        (np.array([["a", "b", "c"]]), {}, "takes numbers"),
        (OBS, {"reward": [1, 2, 3]}, r"reward= .* shape \(3,\)"),
        (OBS, {"reward": None}, "takes numbers"),
        (OBS, {"ids": [1, 1]}, "two decisions"),
        (OBS, {"ids": [-1, 1]}, "integers from 0"),
        (OBS, {"ids": [0, 2**31]}, "integers from 0"),
        (OBS, {"ids": [True, False]}, "flatnonzero"),
        (OBS, {"group_reward": 1}, "no group"),
        (OBS, {"forbidden": np.zeros((2, 2))}, r"not \(2, 3\)"),
        (OBS, {"forbidden": [[0, 0, 0], [1, 1, 1]]}, "row 1 no choice in branch 0"),
    ],
)
def test_a_wrong_batch_is_explained_and_nothing_of_it_is_sent(game, obs, keywords, message):
    runner = add_runner(game)
    with pytest.raises(UsageError, match=message):
        runner.request(obs, **keywords)
    assert len(runner.decide(OBS).discrete) == 2
    assert len(entries(game.trainer.steps[0], runner.name)) == 2


def test_pictures_are_checked_and_scaled(game):
    sensors = [Sensor.image(3, 4, 5), Sensor.image(1, 1, 1, png=False)]
    viewer = game.add_behavior("Viewer", sensors, branches=[2])
    picture, dot = np.zeros((1, 3, 4, 5)), np.full((1, 1, 1, 1), 51, np.uint8)
    for obs, message in [
        ([np.zeros((1, 4, 5, 3)), dot], "channels first"),
        ([picture + 255, dot], "from 0 to 1"),
        ([picture + np.nan, dot], "from 0 to 1"),
        ([picture, dot[:0]], r"\[1, 0\] rows"),
    ]:
        with pytest.raises(UsageError, match=message):
            viewer.request(obs)
    viewer.decide([picture, dot])
    sent = entries(game.trainer.steps[0], viewer.name)[0].observations
    assert sent[0].compression_type == pb.PNG
    assert sent[1].float_data.data == pytest.approx([0.2])


@pytest.mark.parametrize(
    ("name", "sensors", "keywords", "message"),
    [
        ("Runner", [Sensor.vector(1)], {"continuous": 1}, "declared already"),
        ("A?team=1", [Sensor.vector(1)], {"continuous": 1}, "cannot name"),
        ("A", Sensor.vector(1), {"continuous": 1}, "list of sensors"),
        ("A", [Sensor.vector(1)], {}, "no actions"),
        ("A", [Sensor.vector(1)], {"branches": 3}, r"such as \[3\]"),
        ("A", [Sensor.vector(1)], {"branches": [0]}, "from 1 up"),
        ("A", [Sensor.vector(1)], {"continuous": 1.5}, "whole number"),
    ],
)
def test_a_wrong_declaration_is_explained(game, name, sensors, keywords, message):
    add_runner(game)
    with pytest.raises(UsageError, match=message):
        game.add_behavior(name, sensors, **keywords)


def test_the_example_plays_through_a_reset_until_training_ends(serve):
    trainer = serve({5: reply(pb.RESET), 150: farewell()})
    example = ROOT / "examples" / "python" / "chase.py"
    subprocess.run([sys.executable, example, str(trainer.port)], check=True, timeout=120)
    assert len(trainer.steps) == 151
    assert any(e.done for step in trainer.steps for e in entries(step, "Runner?team=0"))
