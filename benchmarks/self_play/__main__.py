"""Trains games for two sides with no config, and judges their models as the steps double.

tic-tac-toe and kuhn need: pip install open_spiel
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import envbridge
from benchmarks.self_play.real_time import Football, Pitch, Sumo
from benchmarks.self_play.turns import ConnectFour, Kuhn, TicTacToe
from envbridge_client import Game, OnnxPolicy
from envbridge_trainer.storage.folder import RunFolder


class Contest(Protocol):
    def advance(self) -> int:
        """One message to the trainer. Gives the number of decisions in it."""

    def judge(self, model: OnnxPolicy, earlier: OnnxPolicy) -> str:
        """`earlier` is from half as many steps."""


class Case(NamedTuple):
    start: Callable[[Game], Contest]
    steps: int
    pace: float  # steps a second, at most


CASES = {
    "connect-four": Case(ConnectFour, 2_000_000, 4000),
    "tic-tac-toe": Case(TicTacToe, 100_000, 1000),
    "kuhn": Case(Kuhn, 100_000, 1000),
    "sumo": Case(partial(Pitch, Sumo), 200_000, 2000),
    "football": Case(partial(Pitch, Football), 400_000, 4000),
}
_DOUBLINGS = 4


def measure(case: Case, training: envbridge.Training) -> list[str]:
    """The seconds leave out the judging, which is done after the run."""
    models, lines = [], []
    with Game(training.port, wait=600) as game:
        contest = case.start(game)
        steps, start = contest.advance(), time.perf_counter()
        for doubling in range(_DOUBLINGS + 1):
            while steps < case.steps >> (_DOUBLINGS - doubling):
                began = time.perf_counter()
                steps += (decisions := contest.advance())
                time.sleep(max(0.0, began + decisions / case.pace - time.perf_counter()))
            training.save()
            (status,) = training.status().behaviors
            latest = RunFolder(training.run.folder.path).checkpoints(status.name).find(None)
            assert latest is not None
            models.append(OnnxPolicy(latest.model.read_bytes(), seed=0))
            rating = "none" if status.elo is None else f"{status.elo:.0f}"
            lines.append(f"{steps // 1000}k | {time.perf_counter() - start:.0f} | {rating}")
        training.stop()
    judged = zip(lines[1:], models[1:], models, strict=False)
    return [f"{line} | {contest.judge(model, earlier)}" for line, model, earlier in judged]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.self_play", description=__doc__)
    parser.add_argument("--games", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--steps", type=int, help="in place of each game's own")
    args = parser.parse_args()
    print("| Game | Seed | Steps | Seconds | ELO | Judged |\n|---|---:|---:|---:|---:|---|")
    for name in args.games:
        case = CASES[name]._replace(steps=args.steps or CASES[name].steps)
        for seed in args.seeds:
            flags = {"seed": seed, "port": 0, "no_page": True, "verbose": False}
            # A limit that no run reaches, so that none ends when its rating levels off.
            config = {"default_settings": {"max_steps": sys.maxsize}}
            with (
                tempfile.TemporaryDirectory() as results,
                envbridge.start(config, results_dir=results, **flags) as training,
            ):
                for line in measure(case, training):
                    print(f"| {name} | {seed} | {line} |", flush=True)


if __name__ == "__main__":
    main()
