"""The default learner with recordings, and Godot's recordings from file to engine."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import envbridge as api
from envbridge_client import Game, Recorder, Sensor
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.specs import ActionName, NamedActions
from envbridge_trainer.algorithms.demonstrations import load_demonstrations, recordings_of
from envbridge_trainer.algorithms.imitation import with_traces
from envbridge_trainer.settings import read_config
from envbridge_trainer.storage.folder import RunFolder
from tests.support import ROOT, free_port, require_tool
from tests.trainer.algorithms.segments import make_segments
from tests.trainer.policies import behavior, sensor, used_policy

AGENTS, LENGTH = 16, 10
SMALL = {"network_settings.hidden_units": 32, "hyperparameters.batch_size": 32}
DSAC = {"trainer_type": "dsac", "hyperparameters": {"steps_per_update": 8}, "time_horizon": 16}


def record(path, choose, pays=True, name="Picker"):
    rng, reward = np.random.default_rng(1), np.zeros(40)
    with Recorder(path, name, [Sensor.vector(3)], branches=[3]) as recorder:
        for _ in range(LENGTH):
            seen = rng.random((40, 3))
            chosen = choose(seen)
            recorder.add(seen, discrete=chosen[:, None], reward=reward * pays)
            reward = 1.0 * (chosen == seen.argmax(1))
        recorder.end(seen, ids=np.arange(40), reward=reward * pays)
    return path


def play(port, steps, only_perfect=False):
    """Name the largest of three values. Gives the share of right choices in each 800 steps."""
    rng, shares, reward = np.random.default_rng(0), [], np.zeros(AGENTS)
    with Game(port) as game:
        agents = game.add_behavior("Picker", [Sensor.vector(3)], branches=[3])
        for _ in range(steps // AGENTS // LENGTH):
            for _ in range(LENGTH):
                seen = rng.random((AGENTS, 3))
                shares.append(agents.decide(seen, reward=reward).discrete[:, 0] == seen.argmax(1))
                reward = 1.0 * shares[-1] * (not only_perfect)
            reward += np.all(shares[-LENGTH:], 0) * only_perfect
            agents.end(seen, ids=np.arange(AGENTS), reward=reward)
            reward = np.zeros(AGENTS)
    return np.reshape(shares, (-1, 800)).mean(1)


def best(seen):
    return seen.argmax(1)


@pytest.mark.slow
def test_with_no_config_it_earns_a_reward_that_random_play_never_finds(tmp_path):
    demo = record(tmp_path / "bot.demo", best, pays=False)
    options = {"port": 0, "sync": True, "seed": 1, "no_page": True, "verbose": False}
    with api.start(demos=demo, set=SMALL, results_dir=tmp_path, **options) as training:
        assert play(training.port, 4000, only_perfect=True)[2:].min() > 0.85
    saved = read_config(tmp_path / "ppo" / "configuration.yaml").behaviors["Picker"]
    assert (saved.trainer_type, saved.demo_path) == ("dsac", str(demo))


@pytest.mark.parametrize("pays", [False, True])
@pytest.mark.slow
def test_a_wrong_recording_is_set_aside(live_trainer, tmp_path, caplog, pays):
    demo = record(tmp_path / "bot.demo", lambda seen: seen.argmin(1), pays)
    trainer = live_trainer({"default_settings": DSAC | {"demo_path": str(demo)}})
    assert play(trainer.port, 6400)[-1] > 0.75
    assert "earns no more than random play" in caplog.text


@pytest.mark.slow
def test_it_goes_on_to_beat_a_mediocre_script(live_trainer, tmp_path):
    demo = record(tmp_path / "bot.demo", lambda seen: seen[:, :2].argmax(1))  # right in 2 of 3
    trainer = live_trainer({"default_settings": DSAC | {"demo_path": str(demo)}})
    shares = play(trainer.port, 16_000)
    assert shares[2:].min() > 0.55
    assert shares[-1] > 0.78


@pytest.mark.parametrize("recording_stays", [True, False])
@pytest.mark.slow
def test_a_clone_is_a_run_of_the_default_learner_that_trains_on_without_getting_worse(
    envbridge, live_trainer, recording_stays
):
    record("bot.demo", best, pays=False)
    assignments = [f"--set={key}={value}" for key, value in SMALL.items()]
    assert "--initialize-from clone" in envbridge("clone", "bot.demo", *assignments)
    info = RunFolder(Path("results/clone")).checkpoints("Picker").load().info
    assert (info.trainer_type, info.blueprint["network_settings"]["hidden_units"]) == ("dsac", 32)
    if not recording_stays:
        Path("bot.demo").unlink()
    trainer = live_trainer({"checkpoint_settings": {"run_id": "more", "initialize_from": "clone"}})
    assert play(trainer.port, 5600).min() > 0.85
    assert trainer.stop().behaviors[0].gradient_steps > 1400  # so its policy has been updated


def test_a_bad_path_or_algorithm_is_refused_before_any_game_joins(tmp_path):
    with pytest.raises(EnvbridgeError, match=r"^--demos: Cannot read .*none\.json"):
        api.start(demos=tmp_path / "none.json", results_dir=tmp_path, verbose=False)
    with pytest.raises(EnvbridgeError, match="--demos: 'ppo' does not use this"):
        api.start({"default_settings": {"trainer_type": "ppo"}}, demos="a.demo", verbose=False)


def test_each_behavior_takes_its_own_recordings_from_a_folder(tmp_path, caplog):
    first, second = (record(tmp_path / f"{name}.demo", best, name=name) for name in "AB")
    spec = behavior(sensor(3), continuous=0, branches=[3])
    assert [each.path for each in recordings_of("B", tmp_path, spec)] == [second]
    assert [each.path for each in recordings_of("Renamed", tmp_path, spec)] == [first, second]
    other = behavior(sensor(4))
    assert recordings_of("C", tmp_path, other) == []
    assert "C learns without recordings" in caplog.text
    with pytest.raises(EnvbridgeError, match=r"\(3\).* A in the game has observations \(4\)"):
        recordings_of("A", tmp_path, other)


def test_recorded_steps_get_the_traces_that_acting_would_give():
    spec = behavior(sensor(2), sensor(3, 2))
    policy, segments = used_policy(spec, compact=True, traces=True), make_segments(spec, [1, 3])
    memory, expected = None, [[0.0] * 5] * 2
    for row in 1, 2:
        memory = policy([torch.from_numpy(x[row : row + 1]) for x in segments.obs], None, memory)[1]
        expected.append(memory[0].tolist())
    np.testing.assert_allclose(with_traces(segments, policy, "cpu").memory, expected, atol=1e-6)


def docking(path):
    """A script's play of examples/godot, in rough physics, as the plugin would write it."""
    rng, episodes = np.random.default_rng(0), []
    for _ in range(100):
        offset, velocity, seen, taken = rng.uniform(-1, 1, 2), rng.normal(0, 0.5, 2), [], []
        for _ in range(40):
            seen.append([*offset, *velocity])
            thrust = (1.5 * offset - 0.2 * velocity).clip(-1, 1)
            taken.append([*thrust, int(np.linalg.norm(offset) < 0.25)])
            velocity = 0.67 * velocity + 0.9 * thrust
            offset = offset - 0.133 * velocity
            if taken[-1][2]:
                break
        episodes.append([[*seen, seen[-1]], taken])
    Path(path).write_text(json.dumps(episodes), encoding="utf-8")
    return path


def test_gail_and_behavioral_cloning_read_godots_recordings(tmp_path):
    spec = behavior(sensor(4), branches=[2])
    names = [ActionName("y", False, 1), ActionName("x", False, 0), ActionName("anchor", True, 0)]
    spec = spec._replace(action_spec=NamedActions.of(spec.action_spec, names))
    segments = load_demonstrations(path := docking(tmp_path / "play.json"), spec)
    first = json.loads(path.read_text(encoding="utf-8"))[0][1][0]
    assert segments.continuous[0].tolist() == pytest.approx(first[1::-1])
    with pytest.raises(EnvbridgeError, match="only the observation called 'obs'"):
        load_demonstrations(path, behavior(sensor(4), sensor(1), branches=[2]))


@pytest.mark.parametrize("asks_the_game", [False, True])
@pytest.mark.slow
def test_a_godot_recording_becomes_a_script_that_plays_in_the_real_engine(envbridge, asks_the_game):
    godot, project = require_tool("godot"), shutil.copytree(ROOT / "examples/godot", "game")
    assert envbridge("inspect", docking("play.json"), "--json")["episodes_ended"] == 100
    game = ["--engine", "godot", "--no-graphics", "--env", godot, "--env-args", "--path", project]
    envbridge("clone", "play.json", *(game if asks_the_game else ["--behavior", "Docking"]))
    envbridge("export", "clone", "--format", "gdscript", "-o", project)
    assert ('"thrust"' in Path("game/Docking.gd").read_text(encoding="utf-8")) == asks_the_game
    flags = ["--headless", "--fixed-fps", "60", f"--port={free_port()}", "--episodes=100"]
    output = subprocess.check_output([godot, "--path", project, *flags], text=True, timeout=120)
    assert float(output.split("Mean reward:")[1]) > 0.8
