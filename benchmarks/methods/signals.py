"""Curiosity and RND in a sparse maze; GAIL and cloning with no reward from the game."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.methods.case import Case, Result
from envbridge_client.mock import MockGame, Scene
from envbridge_client.mock.demonstration import record_expert
from envbridge_client.mock.scenes.exploring import Maze, maze_config
from envbridge_client.mock.scenes.imitating import (
    Sentry,
    cloning_config,
    gail_config,
    unrewarded_config,
)

_STEP_LIMIT = 40_000


def _exploring(signal: str | None, folder: Path) -> dict[str, Any]:
    return {"behaviors": {Maze.behavior: maze_config(signal)}}


def _imitating(config: Callable[[Path], dict[str, Any]], folder: Path) -> dict[str, Any]:
    demo = folder / "expert.demo"
    if not demo.exists():
        record_expert(Sentry(), demo)
    return {"behaviors": {Sentry.behavior: config(demo)}}


def _unrewarded(folder: Path) -> dict[str, Any]:
    return {"behaviors": {Sentry.behavior: unrewarded_config()}}


def _play(kind: type[Scene], port: int, seed: int) -> Result:
    scene = kind()
    with MockGame(scene, port, seed=seed) as game:
        game.run(steps=3 * scene.agents)  # The first replies wait for start-up.
        started = time.perf_counter()
        report = game.run(steps=_STEP_LIMIT, target=scene.target)
        seconds = time.perf_counter() - started
    return Result(report.steps, seconds, report.reached, report.score or 0.0)


CASES = [
    *(
        Case(
            name,
            partial(_play, Maze),
            partial(_exploring, name),
            partial(_exploring, None),
            "plain PPO",
        )
        for name in ("curiosity", "rnd")
    ),
    *(
        Case(name, partial(_play, Sentry), partial(_imitating, config), _unrewarded, "no recording")
        for name, config in (("gail", gail_config), ("cloning", cloning_config))
    ),
]
