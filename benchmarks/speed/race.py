"""Plays a scene against a trainer over Unity's unary call, and times it from the game's side."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

import psutil

from benchmarks.harness import ENVBRIDGE, Trainer, running
from benchmarks.speed.processes import MemoryWatch
from benchmarks.speed.result import Result
from benchmarks.speed.scenes import TimedScene
from envbridge_client import Game
from envbridge_client.mock.academy import Academy
from envbridge_client.mock.scene import Array
from envbridge_protos.game_codec.png import encode_pngs

_START_SECONDS = 180


def race(
    command: Sequence[str], scene: TimedScene, seed: int, steps: float, seconds: float
) -> Result:
    with running(command, scene.run_config(), seed) as trainer, ExitStack() as afterwards:
        with MemoryWatch(trainer.process.pid) as memory, _pictures_compressed_once():
            game = Game(trainer.port, stream=False, wait=_START_SECONDS, reconnect=False)
            afterwards.callback(game.close)
            result = _play(game, scene, seed, steps, seconds)
        result = replace(result, peak_megabytes=memory.peak_megabytes)
        return _with_work(result, trainer, scene) if command == ENVBRIDGE else result


def _play(game: Game, scene: TimedScene, seed: int, steps: float, seconds: float) -> Result:
    waits: list[float] = []

    def exchange() -> None:
        asked = time.perf_counter()
        game.step()
        waits.append(time.perf_counter() - asked)

    continuous, branches = scene.actions
    behavior = game.add_behavior(
        scene.behavior, scene.sensors, continuous=continuous, branches=branches
    )
    academy = Academy(scene, lambda _: behavior, exchange, seed, game.parameters, game.stats)
    while not academy.steps:  # the first actions wait for the trainer's start-up
        academy.tick()
    waits.clear()
    untimed, started = academy.steps, time.perf_counter()
    while academy.steps < steps and time.perf_counter() < started + seconds:
        academy.tick()
    rate = (academy.steps - untimed) / (time.perf_counter() - started)
    return Result(academy.steps, rate, scene.score(academy.behaviors[0].returns), 1000 * max(waits))


def _with_work(result: Result, trainer: Trainer, scene: TimedScene) -> Result:
    """Once the updates that are due are done. Windows has no graceful stop, and so no figures."""
    _wait_until_idle(trainer.process)
    trainer.process.terminate()
    trainer.process.wait(120)
    timers = trainer.folder / "run_logs" / "timers.json"
    if not timers.exists():
        return result
    gauges = json.loads(timers.read_text(encoding="utf-8"))["gauges"]
    gradient_steps, samples = (
        int(gauges[f"{scene.behavior}.{name}"]["value"]) for name in ("GradientSteps", "Samples")
    )
    return replace(result, gradient_steps=gradient_steps, samples=samples)


def _wait_until_idle(root: psutil.Process) -> None:
    def cpu_seconds() -> float:
        return sum(sum(each.cpu_times()[:2]) for each in (root, *root.children(recursive=True)))

    before = -math.inf
    while (now := cpu_seconds()) - before > 0.3:
        before = now
        time.sleep(1)


@contextmanager
def _pictures_compressed_once() -> Iterator[None]:
    """Compression would otherwise be most of the game's work, and it is not what is timed."""
    files: dict[bytes, bytes] = {}

    def encode_one(picture: Array) -> bytes:
        key = picture.tobytes()
        if key not in files:
            [files[key]] = encode_pngs(picture[None])
        return files[key]

    encoder = "envbridge_protos.game_codec.entries.encode_pngs"
    with patch(encoder, lambda pictures: [encode_one(picture) for picture in pictures]):
        yield
