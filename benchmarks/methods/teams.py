"""POCA on a sacrifice that pays only the others, and self-play at Nim against an unseen master."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.methods.case import Case, Result
from envbridge_client.mock import MockGame, Scene
from envbridge_client.mock.scenes.teams import Nim, Sacrifice


def _config(kind: type[Scene], changes: dict[str, Any], folder: Path) -> dict[str, Any]:
    return {"behaviors": {kind.behavior: kind().config | changes}}


def _play(kind: type[Scene], limit: int, port: int, seed: int) -> Result:
    """Steps are the decisions of all agents, the opponents' too."""
    scene = kind()
    with MockGame(scene, port, seed=seed) as game:
        while game.steps <= 2 * scene.agents and game.step():  # These replies wait for start-up.
            pass
        started = time.perf_counter()
        report = game.run(steps=limit, target=scene.target)
        seconds = time.perf_counter() - started
    return Result(report.steps, seconds, report.reached, report.score or 0.0)


# The only snapshot ever taken is the untrained policy, which moves at random.
_NEVER = 10**9
_AGAINST_RANDOM = {
    "save_steps": _NEVER,
    "team_change": _NEVER,
    "play_against_latest_model_ratio": 0,
}

CASES = [
    Case(
        "poca",
        partial(_play, Sacrifice, 15_000),
        partial(_config, Sacrifice, {}),
        partial(_config, Sacrifice, {"trainer_type": "ppo"}),
        "PPO",
    ),
    Case(
        "self-play",
        partial(_play, Nim, 35_000),
        partial(_config, Nim, {}),
        partial(_config, Nim, {"self_play": _AGAINST_RANDOM}),
        "against a frozen random policy",
    ),
]
