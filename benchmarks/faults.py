"""Kills the learner, kills the trainer and fills the disk, and counts the steps that each costs.

One game plays about 1,000 steps a second, with default checkpoint settings. The results lie on a
small disk, which is mounted for the purpose (as root, on Linux) or named with --small-disk.
"""

import os
import random
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import yaml

from benchmarks.harness import ENVBRIDGE
from envbridge_client import ConnectionLostError, Game, Sensor, TrainingFinished
from envbridge_server.ports import free_port

AGENTS, STEP_SECONDS = 20, 0.02
LEARNER_KILLS, TRAINER_KILLS = 5, 3
LONGEST_LIFE_SECONDS = 130  # two saves by the clock, and a little
CONFIG = {
    "default_settings": {
        "hyperparameters": {"batch_size": 256, "buffer_size": 2048},
        "time_horizon": 1,  # so that the trainer has every step that the game has played
        "max_steps": 10**9,
    }
}


class Life:
    """One process of the trainer, and the game that plays against it."""

    def __init__(self, scratch: Path, disk: Path, *flags: str) -> None:
        self.played, port = 0, free_port(0, None)
        self._log = scratch / "log"
        where = ["--results-dir", str(disk / "results"), "--port", str(port)]
        with self._log.open("wb") as output:
            self.process = subprocess.Popen(
                [*ENVBRIDGE, str(scratch / "config.yaml"), *where, *flags],
                stdout=output,
                stderr=output,
                env=os.environ | {"ENVBRIDGE_RESCUE_DIR": str(scratch / "rescue")},
            )
        self._game = threading.Thread(target=self._play, args=(port,))
        self._game.start()
        self.wait_until(lambda: self.played > 0)
        self.first_step = int(*self.logged(r"resumes from step (\d+)") or [0])

    def logged(self, pattern: str) -> list[str]:
        return re.findall(pattern, self._log.read_text(encoding="utf-8"))

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if not self._game.is_alive():
                raise RuntimeError(f"The game was dropped:\n{self._log.read_text()[-2000:]}")
            time.sleep(0.1)

    def play_on(self, steps: int) -> None:
        goal = self.played + steps
        self.wait_until(lambda: self.played >= goal)

    def end(self, how: int) -> int:
        """Gives the step that the run had reached."""
        self.process.send_signal(how)
        self.process.wait()
        self._game.join()
        return self.first_step + self.played

    def _play(self, port: int) -> None:
        rng = np.random.default_rng(0)
        with suppress(ConnectionLostError, TrainingFinished), Game(port, wait=60) as game:
            agents = game.add_behavior("Faults", [Sensor.vector(8)], continuous=2)
            reward = agents.decide(rng.normal(size=(AGENTS, 8))).continuous[:, 0]
            while True:
                time.sleep(STEP_SECONDS)
                reward = agents.decide(rng.normal(size=(AGENTS, 8)), reward=reward).continuous[:, 0]
                self.played += AGENTS


def measure(small_disk: Path | None) -> None:
    chance, costs = random.Random(0), dict[str, list[int]]()
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(TemporaryDirectory()))
        disk = small_disk or cleanup.enter_context(_mounted(scratch / "disk"))
        disk = Path(cleanup.enter_context(TemporaryDirectory(dir=disk)))
        (scratch / "config.yaml").write_text(yaml.safe_dump(CONFIG), encoding="utf-8")
        life = Life(scratch, disk)
        cleanup.callback(lambda: life.end(signal.SIGKILL))

        for _ in range(LEARNER_KILLS):
            life.play_on(chance.randrange(8_000, 20_000))
            (learner,) = psutil.Process(life.process.pid).children()
            learner.kill()
        life.play_on(8_000)
        costs["The learner is killed"] = list(map(int, life.logged(r"from the last (\d+) steps")))

        faults = [("The trainer is killed", signal.SIGKILL, False)] * TRAINER_KILLS
        faults.append(("The disk fills, then the trainer is killed", signal.SIGKILL, True))
        faults.append(("The disk fills, then Ctrl-C", signal.SIGINT, True))
        for fault, how, fills in faults:
            if fills:
                with suppress(OSError):
                    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free + 2**20))
            time.sleep(LONGEST_LIFE_SECONDS * chance.uniform(0.5 * fills, 1))
            reached = life.end(how)
            (disk / "filler").unlink(missing_ok=True)
            life = Life(scratch, disk, "--resume")
            costs.setdefault(fault, []).append(reached - life.first_step)

    print("| Fault | Steps lost, each time |\n|---|---|")
    for fault, steps in costs.items():
        print(f"| {fault} | {'; '.join(f'{each:,}' for each in steps)} |")


@contextmanager
def _mounted(path: Path) -> Iterator[Path]:
    path.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", path]).returncode:
        raise SystemExit(
            "Cannot mount a small disk. Name one that may be filled with --small-disk."
        )
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
