"""Trains for 20 minutes under abuse, and says whether memory and threads stay flat.

32 games play in a few processes, which are killed at random and started again. Every agent has a
new id, and one in ten vanishes with no ending. One game is suspended for half of the time, as at a
breakpoint, and must then play on over the same connection.

Then it kills the learner and the trainer and fills the disk, and reports the steps that each cost.
"""

import argparse
import itertools
import multiprocessing
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import yaml

from benchmarks import faults
from benchmarks.harness import ENVBRIDGE, Trainer
from envbridge_client import Game, Sensor
from envbridge_trainer.storage.folder import RunFolder

CROWDS = (8, 8, 8, 7)  # games per process; the suspended one has a process of its own
NEW_AGENTS = 20  # in each message
STEP_SECONDS = 0.5
KILL_SECONDS = 20.0  # the mean time between kills
SAMPLE_SECONDS = 5.0
TOLERANCE = 0.05  # growth from the second quarter of the run to the last that still counts as flat
CONFIG = {
    "behaviors": {
        "Soak": {
            "hyperparameters": {"batch_size": 512, "buffer_size": 8192, "num_epoch": 1},
            "network_settings": {"hidden_units": 32, "normalize": True},
            "max_steps": 10**9,
            "summary_freq": 20_000,
            "checkpoint_interval": 50_000,
        }
    }
}

_SPAWN = multiprocessing.get_context("spawn")


class Sample(NamedTuple):
    seconds: float
    megabytes: float
    threads: int


def play(port: int, ids_used: Any, slot: int, seconds: float) -> None:
    """One game. Odd slots stream, and even ones call as Unity does."""
    rng, end = np.random.default_rng(slot), time.monotonic() + seconds
    with Game(port, stream=bool(slot % 2), wait=seconds) as game:
        agents = game.add_behavior("Soak", [Sensor.vector(8)], continuous=2, branches=[3])
        for first in itertools.count(0, NEW_AGENTS):
            ids = np.arange(first, first + NEW_AGENTS)
            rewards = agents.decide(rng.normal(size=(len(ids), 8)), ids=ids).continuous[:, 0]
            ids_used[slot] += len(ids)
            ends = rng.random(len(ids)) > 0.1
            agents.end(np.zeros((ends.sum(), 8)), ids=ids[ends], reward=rewards[ends])
            if time.monotonic() > end:
                return
            time.sleep(STEP_SECONDS * rng.uniform(0.5, 1.5))


def play_all(port: int, ids_used: Any, slots: Sequence[int], seconds: float) -> None:
    games = [threading.Thread(target=play, args=(port, ids_used, s, seconds)) for s in slots]
    for game in games:
        game.start()
    for game in games:
        game.join()


class Crowd:
    """Some games in one process."""

    def __init__(self, port: int, ids_used: Any, slots: Sequence[int], seconds: float) -> None:
        self._arguments = port, ids_used, slots, seconds
        self.start()

    def start(self) -> None:
        self.process = _SPAWN.Process(target=play_all, args=self._arguments)
        self.process.start()

    def kill(self) -> None:
        self.process.kill()
        self.process.join()


def soak(trainer: Trainer, seconds: float) -> bool:
    ids_used = _SPAWN.RawArray("q", 1 + sum(CROWDS))
    edges = list(itertools.accumulate((0, 1, *CROWDS)))
    chance, samples, kills = random.Random(0), [], 0
    with ExitStack() as cleanup:
        crowds = []
        for first, last in itertools.pairwise(edges):
            crowds.append(Crowd(trainer.port, ids_used, range(first, last), 2 * seconds))
            cleanup.callback(crowds[-1].kill)
        sleeper = crowds.pop(0)
        while not ids_used[0]:
            _require_alive(trainer)
            time.sleep(0.1)
        frozen, suspended = psutil.Process(sleeper.process.pid), False
        started, ids_before_waking = time.monotonic(), 0
        while (now := time.monotonic() - started) < seconds:
            _require_alive(trainer)
            if suspended != (seconds / 4 < now < 3 * seconds / 4):
                suspended, ids_before_waking = not suspended, ids_used[0]
                (frozen.suspend if suspended else frozen.resume)()
            if chance.random() < SAMPLE_SECONDS / KILL_SECONDS:
                victim, kills = chance.choice(crowds), kills + 1
                victim.kill()
                victim.start()
            time.sleep(SAMPLE_SECONDS)
            threads = sum(p.num_threads() for p in [trainer.process, *trainer.process.children()])
            samples.append(Sample(now, trainer.megabytes(), threads))
        played_on = sleeper.process.is_alive() and ids_used[0] > ids_before_waking + NEW_AGENTS

    kept = RunFolder(trainer.folder).checkpoints("Soak").kept()
    print(f"{len(ids_used)} games, {kills} processes killed, {sum(ids_used):,} agent ids.")
    print(f"The last checkpoint is at step {kept[-1].info.step if kept else 0:,}.")
    print(f"The game suspended for {seconds / 120:g} minutes played on: {played_on}.")
    tracebacks = trainer.log.read_text(encoding="utf-8").count("Traceback")
    print(f"Tracebacks in the log: {tracebacks}.\n")
    return report(samples, seconds) and played_on and not tracebacks


def report(samples: Sequence[Sample], seconds: float) -> bool:
    """The first quarter is the warm-up, in which buffers fill and threads start."""
    print("| Minutes | Memory (PSS, MB) | Threads |\n|---|---|---|")
    medians = []
    for quarter in range(4):
        part = [s for s in samples if int(4 * s.seconds / seconds) == quarter]
        megabytes = statistics.median(s.megabytes for s in part)
        threads = statistics.median(s.threads for s in part)
        medians.append((megabytes, threads))
        start, end = quarter * seconds / 240, (quarter + 1) * seconds / 240
        print(f"| {start:g} to {end:g} | {megabytes:.0f} | {threads:.0f} |")
    memory, pool = (last / early - 1 for early, last in zip(medians[1], medians[3], strict=True))
    flat = max(memory, pool) <= TOLERANCE
    print(f"\nMemory {memory:+.1%}, threads {pool:+.1%}: {'flat' if flat else 'NOT flat'}.")
    return flat


@contextmanager
def listening(config: Mapping[str, Any]) -> Iterator[Trainer]:
    """A trainer that launches no build, and so lets games come and go as they like."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log = folder / "log"
        (folder / "config.yaml").write_text(yaml.safe_dump(dict(config)), encoding="utf-8")
        command = [*ENVBRIDGE, str(folder / "config.yaml"), "--port", "0", "--results-dir", name]
        with log.open("wb") as output:
            child = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            while not (port := re.search(r"on port (\d+)", log.read_text(encoding="utf-8"))):
                if child.poll() is not None:
                    raise RuntimeError("The trainer did not start.")
                time.sleep(0.1)
            yield Trainer(int(port[1]), folder / "ppo", log, psutil.Process(child.pid))
        except Exception:
            print(log.read_text(encoding="utf-8")[-3000:], file=sys.stderr)
            raise
        finally:
            child.kill()
            child.wait()


def _require_alive(trainer: Trainer) -> None:
    if trainer.process.status() == psutil.STATUS_ZOMBIE:
        raise RuntimeError("The trainer has ended.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--minutes", type=float, default=20, help="of abuse by games; 0 for none (default: 20)")
    add("--small-disk", type=Path, metavar="DIR", help="a disk that may be filled")
    args, flat = parser.parse_args(), True
    if args.minutes:
        with listening(CONFIG) as trainer:
            flat = soak(trainer, 60 * max(1, args.minutes))
    faults.measure(args.small_disk)
    return 0 if flat else 1


if __name__ == "__main__":
    sys.exit(main())
