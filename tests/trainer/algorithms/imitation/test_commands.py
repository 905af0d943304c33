"""`envbridge clone` and `envbridge inspect`."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from envbridge_client import OnnxPolicy, Recorder, Sensor
from envbridge_client.mock import play, rehearse
from envbridge_client.mock.scenes.imitating import Sentry

MLAGENTS = Path(__file__).parents[2] / "mlagents_checkpoints"


@pytest.mark.parametrize("trainer_type", ["ppo", "sac", "dsac"])
@pytest.mark.slow
def test_a_clone_plays_and_can_be_trained_on(envbridge, demo, live_trainer, trainer_type):
    behavior = {"trainer_type": trainer_type, "network_settings": {"hidden_units": 32}}
    if trainer_type == "sac":
        behavior["hyperparameters"] = {"buffer_init_steps": 350}
    Path("c.yaml").write_text(yaml.safe_dump({"default_settings": behavior}), encoding="utf-8")
    report = envbridge("clone", demo, "--config", "c.yaml", "--epochs", 60, "--json")
    assert 0.15 <= report["held_out"] / report["decisions"] <= 0.2
    for error in (report["continuous_error"], report["discrete_error"]):
        assert error["policy"] < error["baseline"] / 5
    model = OnnxPolicy(report["model"], seed=0)
    assert rehearse(Sentry(), lambda view: model.act(view.obs)[0]) > Sentry.target

    config = yaml.safe_load(Path("results/clone/configuration.yaml").read_text(encoding="utf-8"))
    config["checkpoint_settings"] |= {"run_id": "more", "initialize_from": "clone"}
    assert play(Sentry(), live_trainer(config).port, steps=400).score > Sentry.target


def test_a_clone_with_memory_recalls_a_cue(envbridge):
    cues = np.random.default_rng(0).integers(2, size=(200, 1))
    with Recorder("cue.demo", "Recall", [Sensor.vector(1)], branches=[2]) as recorder:
        for step in range(4):
            recorder.add((2.0 * cues - 1) * (step == 0), discrete=cues)
        recorder.end(0.0 * cues, ids=np.arange(200))
    network = {"hidden_units": 16, "memory": {"sequence_length": 4, "memory_size": 16}}
    config = {"default_settings": {"network_settings": network}}
    Path("c.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    error = envbridge("clone", "cue.demo", "--config", "c.yaml", "--epochs", 10, "--json")
    assert error["discrete_error"]["policy"] == 0 < error["discrete_error"]["baseline"]


def test_held_out_records_are_not_learned_by_heart(envbridge):
    rng = np.random.default_rng(0)
    with Recorder("noise.demo", "Noise", [Sensor.vector(50)], continuous=1) as recorder:
        for _ in range(200):
            recorder.add(rng.normal(size=(1, 50)), continuous=rng.uniform(-1, 1, (1, 1)))
    error = envbridge("clone", "noise.demo", "--epochs", 40, "--json")["continuous_error"]
    assert error["policy"] > 0.9 * error["baseline"]


@pytest.mark.parametrize(
    ("name", "kind"), [("CrawlerSta", "continuous_error"), ("PushBlock", "discrete_error")]
)
def test_cloning_unitys_recordings_beats_the_baseline(envbridge, shared, name, kind):
    demo = shared / f"real/demos/unity_Expert{name}.demo"
    error = envbridge("clone", demo, "--epochs", 40 if name == "CrawlerSta" else 8, "--json")[kind]
    assert error["policy"] < 0.8 * error["baseline"]


def test_clone_overwrites_a_run_only_when_told_to(envbridge, demo):
    assert "the commonest action's" in envbridge("clone", demo, "--epochs", 1)
    assert "--force" in envbridge("clone", demo, "--epochs", 1, "--run-id", "clone", status=2)
    assert "clone-2" in envbridge("clone", demo, "--epochs", 1, "--force")
    envbridge("clone", demo, "--epochs", 1, "--force", "--run-id", "clone", "--behavior", "Guard")
    assert [path.name for path in Path("results/clone").glob("*.onnx")] == ["Guard.onnx"]

    found = envbridge("inspect", "results/clone/Guard/Guard-0.safetensors", "--json")
    assert (found["behavior"], found["step"], found["discrete_branches"]) == ("Guard", 0, [3])
    assert found["observations"] == [{"name": "vector", "shape": [5]}]


def test_clone_says_when_there_is_too_little(envbridge):
    with Recorder("short.demo", "Hero", [Sensor.vector(1)], branches=[2]) as recorder:
        for _ in range(4):
            recorder.add(np.zeros((1, 1)), discrete=[[1]])
    assert "There are 3 decisions" in envbridge("clone", "short.demo", status=2)


def test_inspect_describes_a_recording(envbridge):
    sensors = [Sensor.image(1, 2, 2, name="eye\x1b[2J")]
    with Recorder("a.demo", "Hero", sensors, continuous=1) as recorder:
        recorder.add(np.ones((1, 1, 2, 2)), continuous=[[0]])
        recorder.end(np.full((1, 1, 2, 2), 0.2), ids=0, reward=1.5)
    assert envbridge("inspect", "a.demo", "--json") == {
        "kind": "demo",
        "behavior": "Hero?team=0",
        "records": 2,
        "decisions": 1,
        "episodes_ended": 1,
        "reward_sum": 1.5,
        "closed": True,
        "continuous_size": 1,
        "discrete_branches": [],
        "observations": [{"name": "eye\x1b[2J", "shape": [1, 2, 2], "sum": pytest.approx(4.8)}],
    }
    text = envbridge("inspect", "a.demo")
    assert "shape (1, 2, 2), sum 4.8" in text
    assert "\x1b" not in text


def test_inspect_describes_mlagents_files(envbridge):
    model = envbridge("inspect", MLAGENTS / "sac.onnx", "--json")
    assert (model["opset"], model["inputs"][0]) == (9, {"name": "obs_0", "shape": ["batch", 4]})
    assert envbridge("inspect", MLAGENTS / "sac.pt", "--json")["step"] > 0


@pytest.mark.parametrize("suffix", [".demo", ".json", ".safetensors", ".pt", ".onnx", ".txt"])
def test_inspect_names_a_file_that_it_cannot_read(envbridge, suffix):
    path = Path("file").with_suffix(suffix)
    assert "was not found" in envbridge("inspect", path, status=2)
    for content in (b"", b"not what it claims to be"):
        path.write_bytes(content)
        assert path.name in envbridge("inspect", path, status=2)
