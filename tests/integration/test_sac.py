"""SAC in whole runs: it learns, resumes, and trades policies with PPO."""

import numpy as np
import pytest

from envbridge_client.mock import make_scene, play
from envbridge_client.mock.demonstration import record_expert
from envbridge_client.mock.scenes.aiming import Hybrid
from envbridge_client.sensors import Sensor
from envbridge_trainer.storage.folder import RunFolder

MEMORY = {"memory": {"sequence_length": 2, "memory_size": 16}}


def sac(scene, network=None, run=None, **hyperparameters):
    usual = {"batch_size": 64, "learning_rate": 0.005, "steps_per_update": 8, "init_entcoef": 0.05}
    settings = {
        "trainer_type": "sac",
        "hyperparameters": usual | hyperparameters,
        "network_settings": scene.config["network_settings"] | (network or {}),
        "reward_signals": {"extrinsic": {"gamma": 0.9}},
    }
    return {"behaviors": {scene.behavior: settings}, "checkpoint_settings": run or {}}


def train(live_trainer, scene, config, steps, target=None):
    trainer = live_trainer(config)
    report = play(scene, trainer.port, steps=steps, target=target)
    (status,) = trainer.stop().behaviors
    return report, status, RunFolder(trainer.folder).checkpoints(scene.behavior)


@pytest.mark.parametrize(
    ("name", "network"),
    [
        ("hybrid-2+1", {"normalize": True}),
        ("hybrid-1+2", {}),
        ("continuous", {}),
        ("discrete", {}),
        ("memory", MEMORY),
        ("camera", {}),
    ],
)
def test_it_solves(live_trainer, name, network):
    scene = make_scene(name)
    report, _, directory = train(live_trainer, scene, sac(scene, network), 12_000, scene.target)
    assert report.reached, report
    assert directory.model.exists()


def test_it_solves_with_the_learner_in_its_own_process(live_trainer):
    scene = Hybrid()
    trainer = live_trainer(sac(scene), sync=False)
    report = play(scene, trainer.port, steps=30_000, target=scene.target)
    (status,) = trainer.stop().behaviors
    assert report.reached, report
    # The games are held to the learner's pace: they lead by a few updates at most.
    assert 0 <= status.step - 8 * status.gradient_steps < 1000


def test_it_updates_and_exports_with_every_kind_of_sensor(live_trainer):
    scene = make_scene("everything")
    _, status, directory = train(live_trainer, scene, sac(scene, batch_size=16), 250)
    assert status.updates == 1
    assert directory.model.exists()


@pytest.mark.parametrize("keeps_buffer", [False, True])
def test_a_resume_goes_on_without_catching_up(live_trainer, keeps_buffer):
    scene = Hybrid()
    options = {"save_replay_buffer": keeps_buffer, "buffer_init_steps": 300}
    _, first, directory = train(live_trainer, scene, sac(scene, **options), 1200)
    assert first.gradient_steps == 96
    assert directory.replay_buffer.exists() == keeps_buffer
    before = directory.load().tensors
    assert (before["entropy.log_alpha"] != np.float32(np.log(0.05))).all()

    again = sac(scene, run={"resume": True}, learning_rate=0, **options)
    _, second, _ = train(live_trainer, scene, again, 600)
    assert second.step > first.step
    added = second.gradient_steps - first.gradient_steps
    assert added == (64 if keeps_buffer else 32)  # An empty buffer warms up again.
    for key in ("entropy.log_alpha", "q.heads.weight", "value.heads.weight"):
        assert np.array_equal(directory.load().tensors[key], before[key])

    train(live_trainer, scene, sac(scene, run={"force": True}), 600)  # enough for an update
    assert not directory.replay_buffer.exists()


def test_a_policy_goes_from_sac_to_ppo_and_back(live_trainer, caplog):
    scene = Hybrid()
    train(live_trainer, scene, sac(scene, run={"run_id": "a"}), 12_000, 0.85)
    ppo = scene.run_config() | {"checkpoint_settings": {"run_id": "b", "initialize_from": "a"}}
    back = sac(scene, run={"run_id": "c", "initialize_from": "b"}, buffer_init_steps=999)
    for config in (ppo, back):
        report, status, _ = train(live_trainer, scene, config, 224)
        assert status.updates == 0
        assert report.score > 0.6  # A fresh policy earns under 0.2.
    assert caplog.text.count("only its policy is loaded") == 2


def test_it_clones_and_trains_signals_with_no_reward_from_the_game(live_trainer, tmp_path):
    scene = Hybrid()
    demo = str(record_expert(scene, tmp_path / "expert.demo"))
    config = sac(scene, reward_signal_steps_per_update=32)
    config["behaviors"]["Hybrid"] |= {
        "reward_signals": {"curiosity": {"strength": 0.001}, "rnd": {"strength": 0.001}},
        "behavioral_cloning": {"demo_path": demo},
    }
    report, status, directory = train(live_trainer, scene, config, 5000, scene.target)
    assert report.reached, report
    steps = {
        name: count for name, count in directory.load().tensors.items() if name.endswith("steps")
    }
    assert [count for name, count in steps.items() if name.startswith(("rnd", "curiosity"))] == [
        status.gradient_steps / 4
    ] * 2


class Wider(Hybrid):
    def declare(self):
        return [Sensor.vector(6)]

    def observe(self):
        return [np.pad(self.cue(), ((0, 0), (0, 2)), constant_values=1)]


def test_a_grown_sensor_keeps_the_policy_and_every_critic(live_trainer, caplog):
    train(live_trainer, Hybrid(), sac(Hybrid(), run={"run_id": "a"}), 12_000, 0.85)
    config = sac(Wider(), run={"run_id": "b", "initialize_from": "a"}, buffer_init_steps=999)
    report, _, _ = train(live_trainer, Wider(), config, 224)
    assert report.score > 0.75
    assert "start fresh" not in caplog.text
