import json
import shutil
import zipfile

import numpy as np
import pytest

from envbridge_client import Game, OnnxPolicy, RefusedError, Sensor
from envbridge_client.mock import make_scene, play, write_launcher
from envbridge_protos.demos import read_demo
from envbridge_trainer.cli import main
from envbridge_trainer.storage.checkpoint import read_checkpoint, write_checkpoint
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.testing import LiveTrainer
from tests.integration.commands import against
from tests.support import ROOT


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The `hybrid` scene, learned, with every checkpoint kept and in its second lesson."""
    config = make_scene("hybrid").run_config()
    settings = config["behaviors"]["Hybrid"] | {"checkpoint_interval": 256, "keep_checkpoints": -1}
    criteria = {"measure": "progress", "behavior": "Hybrid", "threshold": 0.02}
    lessons = [
        {"name": "a", "value": 1, "completion_criteria": criteria},
        {"name": "b", "value": 2},
    ]
    config = {
        "behaviors": {"Hybrid": settings | {"summary_freq": 512}},
        "environment_parameters": {"size": {"curriculum": lessons}},
        "engine_settings": {"time_scale": 7},
    }
    trainer = LiveTrainer(config, tmp_path_factory.mktemp("results"))
    try:
        assert play("hybrid", trainer.port, target=0.8).reached
    finally:
        trainer.stop()
    return RunFolder(trainer.folder)


@pytest.fixture
def evaluate(capsys):
    def go(game, source, *flags):
        status, result = against(game, "eval", source, "--json", "--seed", 3, *flags)
        return status, json.loads(capsys.readouterr().out)["behaviors"], result

    return go


def hybrid(port):
    return play("hybrid", port, wait=120)


def declare(game, name="Hybrid"):
    return game.add_behavior(name, [Sensor.vector(4)], continuous=1, branches=[3])


def test_export_gives_the_models_that_training_wrote(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = run.checkpoints("Hybrid")
    first, last = directory.kept()[0], directory.kept()[-1]
    assert main(["export", run.path.name, "--results-dir", str(run.path.parent)]) == 0
    assert (tmp_path / last.model.name).read_bytes() == directory.model.read_bytes()
    for source, flags, kept in (
        (run.path, ["--checkpoint", str(first.info.step)], first),
        (run.path, ["--checkpoint", "best", "--behavior", "Hybrid"], directory.best()),
        (first.path, [], first),
    ):
        assert main(["export", str(source), *flags, "-o", "a/b.onnx", "--force"]) == 0
        assert (tmp_path / "a/b.onnx").read_bytes() == kept.model.read_bytes()
    assert first.model.read_bytes() != last.model.read_bytes()


def test_a_self_play_snapshot_is_exported_for_its_runs_engine(tmp_path, capsys):
    nim = RunFolder(
        shutil.copytree(ROOT / "tests/reliability/stored_runs/0.1.0/nim", tmp_path / "r")
    )
    (last,) = nim.checkpoints("Nim").kept()
    for_package_1 = {"engine": "unity", "version": 2}
    write_checkpoint(last.path, read_checkpoint(last.path).with_info(model_format=for_package_1))
    snapshot, model = nim.opponents / "Nim-3.safetensors", tmp_path / "a.onnx"
    for source, version in (snapshot, 2), (shutil.copy(snapshot, tmp_path), 3):
        assert main(["export", str(source), "-o", str(model), "--force"]) == 0
        assert OnnxPolicy(model).version == version
        assert ("engine is not known" in "".join(capsys.readouterr())) == (version == 3)


@pytest.mark.parametrize("command", ["eval", "export", "inspect"])
def test_a_stable_baselines3_checkpoint_is_named_as_that(command, tmp_path, capsys):
    for name, entry in ("model.zip", "_stable_baselines3_version"), ("other.bin", "data"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(entry, "2.4.0")
    for name, named in ("model.zip", True), (".", True), ("other.bin", False):
        assert main([command, str(tmp_path / name)]) == 2
        error = capsys.readouterr().err
        assert ("model.zip is a Stable-Baselines3 checkpoint" in error) == named


@pytest.mark.parametrize("ships_best", [True, False])
def test_export_and_eval_take_the_checkpoint_that_the_run_ships(run, ships_best, tmp_path, capsys):
    directory = RunFolder(shutil.copytree(run.path, tmp_path / "run")).checkpoints("Hybrid")
    first, last = directory.kept()[0], directory.kept()[-1]
    directory.save_best(read_checkpoint(first.path), first.model.read_bytes())
    newest = read_checkpoint(last.path).with_info(ships_best=ships_best)
    directory.save(newest, last.model.read_bytes(), keep=-1)
    shipped, word = (first, "best") if ships_best else (last, "last")
    command = ["export", str(tmp_path / "run"), "-o", str(model := tmp_path / "a.onnx"), "--force"]
    assert main(command) == 0
    assert model.read_bytes() == directory.model.read_bytes() == shipped.model.read_bytes()
    said = f"taking its {word} checkpoint, of step {shipped.info.step}."
    assert said in "".join(capsys.readouterr())
    assert main([*command, "--checkpoint", "last"]) == 0
    assert model.read_bytes() == last.model.read_bytes()
    capsys.readouterr()
    assert against(hybrid, "eval", tmp_path / "run", "--json", "--episodes", 5)[0] == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["behaviors"][0]["step"] == shipped.info.step
    assert said in err


def test_export_explains_what_it_cannot_do(run, tmp_path, capsys):
    mine = [tmp_path / f"mine{suffix}" for suffix in (".onnx", ".cs", ".d.ts")]
    for file in mine:
        file.write_bytes(b"mine")
    (tmp_path / "three.js").mkdir()
    (tmp_path / "torn.safetensors").write_bytes(b"torn")
    step = run.checkpoints("Hybrid").kept()[0].info.step
    for arguments, words in (
        (["typo", "--results-dir", run.path.parent], f": {run.path.name}."),
        ([run.path, "--checkpoint", step + 1], f"Hybrid has {step}, "),
        ([run.path, "--behavior", "hybrid"], "It has 'Hybrid'"),
        ([run.path, "-o", tmp_path / "mine.onnx"], "--force"),
        ([run.path, "-o", tmp_path / "mine.onnx" / "below"], "Cannot write"),
        ([tmp_path / "torn.safetensors"], "damaged"),
        ([run.path, "--format", "c", "-o", tmp_path / "a.gd"], "writes a .h file"),
        ([run.path, "--format", "c", "-o", tmp_path / "a.cpp"], "one header"),
        ([run.path, "--format", "js", "-o", tmp_path / "a.cs"], "writes a .js file"),
        ([run.path, "-o", tmp_path / "a.ts"], f"Give --output {tmp_path / 'a.js'}"),
        ([run.path, "-o", tmp_path / "a.py"], "No format is written as a .py file"),
        ([run.path, "--format", "c", "-o", tmp_path / "a.txt"], ".onnx, .gd, .h, .cs, .js, .mjs"),
        ([run.path, "-o", tmp_path / "mine.cs"], "not a file that envbridge wrote"),
        ([run.path, "-o", tmp_path / "mine.js", "--force"], "mine.d.ts is not a file that"),
        ([run.path, "-o", tmp_path / "three.js"], "is a folder"),
    ):
        assert main(["export", *map(str, arguments)]) == 2
        assert words in capsys.readouterr().err
    assert [file.read_bytes() for file in mine] == [b"mine"] * 3
    assert len(list(tmp_path.rglob("*"))) == 5


@pytest.mark.parametrize(
    ("flags", "written", "kind"),
    [
        (["-o", "Ship.cs"], ["Ship.cs"], "csharp"),
        (["-o", "Ship.js"], ["Ship.d.ts", "Ship.js"], "js"),
        (["-o", "my.ship.mjs", "--format", "js"], ["my.ship.d.mts", "my.ship.mjs"], "js"),
        (["-o", "v1.2", "--format", "csharp"], ["v1.2/Hybrid.cs"], "csharp"),
        (["-o", "three.js", "--format", "c"], ["three.js/Hybrid.h"], "c"),
    ],
)
def test_the_extension_chooses_the_format(run, tmp_path, monkeypatch, flags, written, kind):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "three.js").mkdir()
    assert main(["export", str(run.path), *flags]) == 0
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert files == [tmp_path / name for name in written]
    assert all(f"export --format {kind}`" in file.read_text("utf-8") for file in files)


@pytest.mark.parametrize(
    ("kind", "name"),
    [("gdscript", "Hybrid.gd"), ("c", "Hybrid.h"), ("csharp", "Hybrid.cs"), ("js", "Hybrid.d.ts")],
)
def test_force_replaces_an_export_but_not_the_games_own_source(run, tmp_path, capsys, kind, name):
    command = ["export", str(run.path), "--format", kind, "-o", str(tmp_path), "--force"]
    assert [main(command), main(command)] == [0, 0]
    (tmp_path / name).write_bytes(b"mine")
    assert main(command) == 2
    assert "Hybrid_policy" in capsys.readouterr().err
    assert (tmp_path / name).read_bytes() == b"mine"


def test_an_sdk_game_scores_with_its_model_as_in_eval(run, evaluate):
    def score(game):
        agents, obs = declare(game), np.random.default_rng(0).uniform(-1, 1, (50, 4))
        with game:
            actions = agents.decide(obs)
            rewards = actions.continuous[:, 0] + actions.discrete[:, 0]
            agents.end(obs, ids=np.arange(50), reward=rewards)
            game.step()
        return rewards

    flags = "--deterministic", "--episodes", 50
    _, (entry,), _ = evaluate(lambda port: score(Game(port, wait=120)), run.path, *flags)
    alone = score(Game(model=run.path, deterministic=True))
    assert alone.std() > 0.1
    assert alone.mean() == pytest.approx(entry["reward"]["mean"], abs=1e-4)


def test_a_run_and_its_model_score_alike_and_an_early_checkpoint_less(run, evaluate):
    directory = run.checkpoints("Hybrid")
    status, (trained,), report = evaluate(hybrid, run.path, "--deterministic")
    assert (status, report.ended, trained["episodes"]) == (0, "trainer", 100)
    assert trained["reward"]["mean"] > 0.8
    _, (model,), _ = evaluate(hybrid, directory.model, "--deterministic")
    assert model["rewards"] == pytest.approx(trained["rewards"], abs=1e-4)
    _, (sampled,), _ = evaluate(hybrid, run.path)
    assert sampled["reward"]["std"] > trained["reward"]["std"]
    step = directory.kept()[0].info.step
    _, (early,), _ = evaluate(hybrid, run.path, "--checkpoint", step)
    assert early["step"] == step
    assert early["reward"]["mean"] < 0.5


def test_short_episodes_do_not_crowd_out_long_ones(run, evaluate):
    def coin_game(port):
        """Half of all episodes fail at once, with 0. The others take 20 steps and earn 1."""
        with Game(port, wait=120) as game:
            agents, rng, obs = declare(game), np.random.default_rng(0), np.zeros((100, 4))
            length, age = rng.choice([1, 20], 100), np.zeros(100)
            while True:
                agents.decide(obs)
                age += 1
                over = np.flatnonzero(age == length)
                agents.end(obs[over], ids=over, reward=length[over] == 20)
                length[over], age[over] = rng.choice([1, 20], len(over)), 0

    _, (score,), _ = evaluate(coin_game, run.checkpoints("Hybrid").model)
    assert score["reward"]["mean"] == pytest.approx(0.5, abs=0.1)
    assert score["reward"]["standard_error"] == pytest.approx(0.05, abs=0.002)
    assert score["length"]["mean"] == pytest.approx(1 + 19 * score["reward"]["mean"])


def test_the_game_gets_the_runs_settings_in_the_checkpoints_lesson(run, evaluate):
    def settings(port):
        with Game(port, wait=120) as game:
            return game.engine.time_scale, game.parameters.get("size", 0), game.seed

    assert evaluate(settings, run.path) == (1, [], (7, 2, 3))
    step = run.checkpoints("Hybrid").kept()[0].info.step
    assert evaluate(settings, run.path, "--checkpoint", step)[2] == (7, 1, 3)
    assert evaluate(settings, run.path, "--parameter", "size=5", "--time-scale", 1)[2] == (1, 5, 3)


def test_other_behaviors_stand_idle_and_a_game_that_leaves_is_reported(run, evaluate):
    def two_behaviors(port):
        with Game(port, wait=120) as game:
            ours, other, obs = declare(game), declare(game, "Other"), np.ones((2, 4))
            ours.request(obs)
            idle = other.decide(obs)
            ours.end(obs[:1], ids=[0], reward=2)
            game.step()
            return idle.continuous.any()

    status, (score,), moved = evaluate(two_behaviors, run.path)
    assert (status, score["rewards"], score["abandoned"], moved) == (1, [2], 1, False)


@pytest.mark.parametrize("source", ["run", "model"])
def test_a_game_that_does_not_fit_is_an_error_on_both_sides(run, source, capsys):
    def wider(port):
        with Game(port, wait=120) as game:
            game.add_behavior("Hybrid", [Sensor.vector(9)], continuous=1).decide(np.zeros((1, 9)))

    path = run.path if source == "run" else run.checkpoints("Hybrid").model
    status, error = against(wider, "eval", path)
    assert (status, type(error)) == (2, RefusedError)
    assert "9" in capsys.readouterr().err.partition("error:")[2]


def test_a_folder_of_models_plays_as_ml_agents_leaves_it(run, evaluate, tmp_path):
    (tmp_path / "Hybrid").mkdir()
    shutil.copy(run.checkpoints("Hybrid").model, tmp_path)
    _, (score,), _ = evaluate(hybrid, tmp_path, "--deterministic")
    assert score["reward"]["mean"] > 0.8


def test_memory_lasts_for_an_episode_and_no_longer(live_trainer, evaluate):
    def steady(port):
        with Game(port, wait=120) as game:
            agents, obs, seen = declare(game), np.ones((1, 4)), []
            for _ in range(2):
                seen.append([agents.decide(obs).continuous.item() for _ in range(2)])
                agents.end(obs, ids=[0])
            return seen

    memory = {"memory": {"memory_size": 8, "sequence_length": 2}, "hidden_units": 8}
    trainer = live_trainer({"default_settings": {"network_settings": memory}})
    steady(trainer.port)
    trainer.stop()
    for source in (trainer.folder, trainer.model("Hybrid")):
        first, second = evaluate(steady, source, "--deterministic")[2]
        assert first == second
        assert first[0] != first[1]


def test_a_launched_build_is_recorded_as_a_demonstration(run, tmp_path, capsys):
    demo, build = tmp_path / "expert.demo", write_launcher(tmp_path, "hybrid")
    arguments = ["eval", str(run.path), "--deterministic", "--env", str(build)]
    assert main([*arguments, "--record", str(demo)]) == 0
    assert "Hybrid, team 0, from step" in capsys.readouterr().out
    recording = read_demo(demo)
    assert recording.done.sum() >= 100
    assert recording.reward[recording.done].mean() > 0.8
    assert main([*arguments, "--record", str(demo)]) == 2
