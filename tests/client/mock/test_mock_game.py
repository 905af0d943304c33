import json
import math
import subprocess

import pytest

from envbridge_client.mock import SCENES, MockGame, make_scene, play, write_launcher
from envbridge_client.mock.launcher import batch_file
from envbridge_protos import side_channels as channels
from envbridge_protos.errors import ProtocolError
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_trainer.cli import main
from tests.client.scripted import announced, entries, farewell, reply
from tests.support import free_port


def ids_and_dones(step, behavior):
    return [(entry.id, entry.done) for entry in entries(step, f"{behavior}?team=0")]


def test_the_conversation_is_unitys(serve):
    trainer = serve()
    report = play(make_scene("hybrid", 2), trainer.port, steps=4)
    hello, ready, first, second, goodbye = trainer.requests
    assert hello.unity_output.rl_initialization_output.communication_version == "1.5.0"
    assert announced(hello) == [] and not ready.HasField("unity_output")
    assert (announced(first), announced(second)) == (["Hybrid?team=0"], [])
    assert ids_and_dones(second, "Hybrid") == [(0, True), (1, True), (0, False), (1, False)]
    assert goodbye.header.status == 400
    assert set(trainer.calls) == {"unary"}
    assert (report.steps, report.episodes, report.ended) == (4, 4, "steps")
    assert 0 < report.wait_p50_ms <= report.wait_p99_ms


def test_a_late_behavior_is_an_empty_list_until_it_appears(serve):
    trainer = serve()
    play(make_scene("two-behaviors", 1), trainer.port, steps=16)
    assert all("Late?team=0" in s.unity_output.rl_output.agentInfos for s in trainer.steps)
    assert [n for n, step in enumerate(trainer.steps) if announced(step)] == [0, 10]
    assert ids_and_dones(trainer.steps[9], "Late") == []
    assert ids_and_dones(trainer.steps[10], "Late") == [(1, False), (2, False)]
    assert ids_and_dones(trainer.steps[11], "Late") == [(1, True), (2, True)]


def test_with_a_decision_period_endings_travel_alone_and_time_limits_interrupt(serve):
    trainer = serve()
    play(make_scene("continuous", 64), trainer.port, steps=1000)
    steps = [entries(step, "Seeker?team=0") for step in trainer.steps]
    assert any(all(entry.done for entry in step) for step in steps)
    assert {e.max_step_reached for step in steps for e in step if e.done} == {True, False}


def test_rewards_on_the_wire_add_up_to_the_score(serve):
    trainer = serve()
    with MockGame(make_scene("irregular", 8), trainer.port) as game:
        report = game.run(steps=200)
        game.step()  # carries the last endings
    sent = [entry for step in trainer.steps for entry in entries(step, "Visitor?team=0")]
    assert sum(e.reward for e in sent) == pytest.approx(report.score * report.episodes)
    assert sum(e.done for e in sent) == report.episodes
    assert len({e.id for e in sent}) > 16


def test_reset_sends_no_endings_and_keeps_the_ids(serve):
    trainer = serve({1: reply(pb.RESET), 3: farewell()})
    report = play(make_scene("hybrid", 2), trainer.port)
    assert ids_and_dones(trainer.steps[2], "Hybrid") == [(0, False), (1, False)]
    assert announced(trainer.steps[2]) == []
    assert (report.resets, report.ended) == (1, "trainer")


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.slow
def test_a_scene_depends_on_the_seed_alone(serve, name):
    scene = make_scene(name, 4)

    def conversation(trainer, **keywords):
        play(scene, trainer.port, steps=40, **keywords)
        return trainer.steps

    first = conversation(serve(seed=1))
    assert conversation(serve(seed=2), seed=1) == first
    has_chance = name != "maze"  # which is the same every time
    assert (conversation(serve(seed=-2)) != first) == has_chance


@pytest.mark.parametrize(
    ("action", "message"),
    [(([math.nan], [0, 0]), "not finite"), (([0], [2, 0]), "outside"), (([0], [0, 1]), "masked")],
)
def test_an_action_that_no_trainer_should_send_raises(serve, action, message):
    trainer = serve({0: reply(actions={"Lander?team=0": [action]})})
    with pytest.raises(ProtocolError, match=message):
        play(make_scene("lander", 1), trainer.port, steps=5)


def test_the_curriculum_scene_reads_its_parameter_and_reports_stats(serve):
    parameters, stats = channels.EnvironmentParametersChannel(), channels.StatsSideChannel()
    manager = channels.SideChannelManager([parameters, stats])
    easy = play("curriculum", serve().port, steps=200)
    parameters.set_float_parameter("difficulty", 3)
    trainer = serve(first=manager.generate_side_channel_messages())
    assert play("curriculum", trainer.port, steps=200).score < easy.score
    manager.process_side_channel_message(trainer.steps[1].unity_output.rl_output.side_channel)
    assert stats.stats["Pupil/Difficulty"][0][0] == 3
    assert stats.stats["Pupil/Shots"] == [(32, channels.StatsAggregationMethod.SUM)]


def test_a_target_counts_only_over_enough_episodes(serve):
    report = play("hybrid", serve().port, target=0.0, steps=1000)
    assert (report.ended, report.reached, report.episodes) == ("target", True, 224)


def test_a_vanished_trainer_ends_the_game(serve):
    trainer = serve()
    report = play("hybrid", trainer.port, on_step=lambda game: trainer.stop())
    assert (report.ended, report.steps) == ("disconnected", 32)


def test_the_command_reports_and_fails_on_a_missed_target(serve, capsys):
    command = ["mock", "hybrid", "--port", str(serve().port), "--steps", "10", "--agents", "5"]
    assert main([*command, "--json", "--stream"]) == 0
    assert json.loads(capsys.readouterr().out)["steps"] == 10
    assert main([*command, "--target"]) == 1
    assert "short of target" in capsys.readouterr().out


def test_the_command_draws_the_scene(serve, capsys):
    assert main(["mock", "lander", "--port", str(serve().port), "--seconds", "0", "--watch"]) == 0
    assert "fuel" in capsys.readouterr().out


def test_the_command_names_the_scenes_and_logs_its_errors(capsys, tmp_path):
    with pytest.raises(SystemExit):
        main(["mock", "--help"])
    assert set(SCENES) <= set(capsys.readouterr().out.split())
    assert main(["mock", "hybird"]) == 2
    assert "Choose from lander" in capsys.readouterr().err
    log = tmp_path / "log"
    command = ["mock", "hybrid", "--port", str(free_port()), "--wait", "0", "-logFile", str(log)]
    assert main(command) == 2
    assert "error: No connection" in log.read_text(encoding="utf-8")


def test_a_launcher_stands_in_for_a_build(serve, tmp_path):
    folder = tmp_path / "my game's $HOME"
    folder.mkdir()
    trainer, log = serve({2: farewell()}), folder / "logs" / "Player-0.log"
    player = ["-nographics", "-batchmode", "--mlagents-port", str(trainer.port), "-logFile", log]
    launcher = write_launcher(folder, "discrete", "--agents", "3")
    subprocess.run([launcher, *player], check=True, timeout=120)
    assert "discrete: 6 steps" in log.read_text(encoding="utf-8")


def test_a_batch_file_keeps_its_words_as_they_are():
    assert batch_file([r"C:\100% & more\python.exe", "-m"]).endswith(
        '"C:\\100%% & more\\python.exe" "-m" %*\n'
    )
