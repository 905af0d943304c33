"""Says how the trainer's CPU time and memory grow with ten times the agents, games or buffer.

Each larger case plays ten times the steps of the first, so linear growth is a ratio of 10.
"""

import argparse
import sys
import time
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Trainer
from benchmarks.soak import listening
from envbridge_client import Game, Sensor
from envbridge_trainer.storage.folder import RunFolder

OBSERVATION_SIZE = 128
LARGEST_RATIO = 12  # linear, with room for noise


class Case(NamedTuple):
    agents: int = 32  # in each game
    games: int = 4
    buffer_size: int = 8192
    rounds: int = 160


CASES = {
    "4 games of 32 agents, buffer 8,192": Case(),
    "10 times the agents": Case(agents=320),
    "10 times the games": Case(games=40),
    "10 times the buffer": Case(buffer_size=81_920, rounds=1600),
}


def measure(case: Case) -> tuple[float, float]:
    """CPU-seconds and peak megabytes, beyond what the trainer had used at its first action."""
    steps = case.agents * case.games * case.rounds
    settings = {
        "hyperparameters": {"batch_size": 512, "buffer_size": case.buffer_size, "num_epoch": 1},
        "network_settings": {"hidden_units": 32},
        "time_horizon": 16,
        "max_steps": 10**9,
        "checkpoint_interval": steps,  # the learner saves once it has been sent every step
    }
    obs = np.random.default_rng(0).random((case.agents, OBSERVATION_SIZE), np.float32)
    with listening({"behaviors": {"Growth": settings}}) as trainer, ExitStack() as games:
        behaviors = [
            games.enter_context(Game(trainer.port)).add_behavior(
                "Growth", [Sensor.vector(OBSERVATION_SIZE)], continuous=2
            )
            for _ in range(case.games)
        ]
        behaviors[0].decide(obs)
        seconds, megabytes = _cpu_seconds(trainer), trainer.megabytes()
        peak = megabytes
        for number in range(case.rounds + 1):
            for behavior in behaviors:
                behavior.decide(obs, reward=1.0)
            if number % (case.rounds // 40) == 0:
                peak = max(peak, trainer.megabytes())
        directory, deadline = (
            RunFolder(trainer.folder).checkpoints("Growth"),
            time.monotonic() + 300,
        )
        while not directory.model.exists():
            if time.monotonic() > deadline:
                raise RuntimeError("The trainer did not save.")
            time.sleep(0.05)
        return _cpu_seconds(trainer) - seconds, max(peak, trainer.megabytes()) - megabytes


def _cpu_seconds(trainer: Trainer) -> float:
    processes = [trainer.process, *trainer.process.children(recursive=True)]
    return float(sum(sum(process.cpu_times()[:2]) for process in processes))


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Case | CPU (s) | Ratio | Added memory (MB) | Ratio |\n|---|---|---|---|---|")
    first, worst = None, 0.0
    for name, case in CASES.items():
        seconds, megabytes = measure(case)
        first = first or (seconds, megabytes)
        slower, larger = seconds / first[0], megabytes / first[1]
        worst = max(worst, slower, larger)
        print(f"| {name} | {seconds:.1f} | {slower:.1f} | {megabytes:.0f} | {larger:.1f} |")
    print(f"\nGrowth is {'at most' if worst <= LARGEST_RATIO else 'MORE than'} linear.")
    return int(worst > LARGEST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
