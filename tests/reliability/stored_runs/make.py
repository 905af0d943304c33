"""Stores small runs of this release, which every later one must open.

    python -m tests.reliability.stored_runs.make

Run it once for each release that changes what a run's folder holds. Never edit a stored run.
"""

import os
from pathlib import Path

from envbridge_client.mock import play
from envbridge_server.version import VERSION
from envbridge_trainer.testing import LiveTrainer

SMALL = {"hidden_units": 8, "num_layers": 1, "normalize": True}
COMMON = {"max_steps": 10**6, "time_horizon": 8, "summary_freq": 256, "keep_checkpoints": 1}
CRITERIA = {"behavior": "Pupil", "measure": "progress", "threshold": 0.0001}
LESSONS = [
    {"name": "easy", "value": 0, "completion_criteria": CRITERIA},
    {"name": "hard", "value": 1.5},
]
PPO = {
    "hyperparameters": {"batch_size": 32, "buffer_size": 128},
    "network_settings": SMALL | {"memory": {"memory_size": 4, "sequence_length": 4}},
}
SAC = {
    "trainer_type": "sac",
    "hyperparameters": {
        "batch_size": 16,
        "buffer_size": 64,
        "steps_per_update": 16,
        "save_replay_buffer": True,
    },
    "network_settings": SMALL,
    "self_play": {"save_steps": 100, "swap_steps": 50, "team_change": 200, "window": 2},
}
# Each run is named after the scene that it plays.
CONFIGS = {
    "curriculum": {
        "behaviors": {"Pupil": COMMON | PPO},
        "environment_parameters": {"difficulty": {"curriculum": LESSONS}},
    },
    "nim": {"behaviors": {"Nim": COMMON | SAC}},
}


def main():
    release = Path(__file__).with_name(VERSION)
    release.mkdir()
    os.chdir(release)  # so that the paths in the files are relative
    for scene, config in CONFIGS.items():
        trainer = LiveTrainer(config | {"checkpoint_settings": {"run_id": scene}}, Path())
        play(scene, trainer.port, steps=800)
        trainer.stop()
        for spare in ("*/*.onnx", "*/*-best.*", "run_logs/run.lock", "run_logs/timers.json"):
            for path in trainer.folder.glob(spare):
                path.unlink()


if __name__ == "__main__":
    main()
