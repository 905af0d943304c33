"""SAC with each kind of action: two walks of several decisions, and a hybrid shot."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.methods.case import Case, Result
from envbridge_client.mock import MockGame
from envbridge_client.mock.scenes import make_scene

_AGENTS = 8
_STEP_LIMIT = 30_000


def _config(scene: str, folder: Path) -> dict[str, Any]:
    settings = {
        "trainer_type": "sac",
        "hyperparameters": {
            "batch_size": 64,
            "buffer_size": 20_000,
            "learning_rate": 0.0003,
            "steps_per_update": 2,
            "init_entcoef": 0.1,
        },
        "network_settings": {"hidden_units": 64, "num_layers": 2},
        "reward_signals": {"extrinsic": {"gamma": 0.9, "strength": 1.0}},
        "max_steps": 10 * _STEP_LIMIT,
    }
    return {"behaviors": {make_scene(scene).behavior: settings}}


def _play(name: str, port: int, seed: int) -> Result:
    scene = make_scene(name, _AGENTS)
    with MockGame(scene, port, seed=seed) as game:
        while game.steps <= 2 * _AGENTS and game.step():  # The first replies wait for start-up.
            pass
        started = time.perf_counter()
        report = game.run(steps=_STEP_LIMIT, target=scene.target)
        seconds = time.perf_counter() - started
    return Result(report.steps, seconds, report.reached, report.score or 0.0)


CASES = [
    Case(f"sac-{scene}", partial(_play, scene), partial(_config, scene))
    for scene in ("continuous", "discrete", "hybrid-1+2")
]
