"""Times envbridge on mock scenes, beside other trainers. Run it on a quiet machine."""

import argparse
import importlib.util
import logging
import math
import shutil
from collections.abc import Iterator
from dataclasses import asdict

from benchmarks.harness import ENVBRIDGE, command
from benchmarks.speed import start_up, table
from benchmarks.speed.processes import call_apart
from benchmarks.speed.race import race
from benchmarks.speed.result import Result
from benchmarks.speed.scenes import SCENES, TimedScene

_SB3_SCENES = ("ball", "walker")
_SB3_BY_THREADS = {1: "Stable-Baselines3, 1 thread", 2: "Stable-Baselines3, 2 threads"}
_QUICK_BUFFERS = 2.5


def main() -> None:
    args = _arguments()
    logging.getLogger("envbridge_client").setLevel(logging.ERROR)  # the game always has to wait
    results: dict[str, dict[str, list[Result]]] = {}
    ceilings = {}
    for name in args.only or SCENES:
        trainers = results[name] = {}
        # The trainers take turns, so that a drift in the machine's speed falls on all alike.
        for seed in args.seeds or ([1] if args.quick else [1, 2, 3]):
            for trainer, result in _runs(SCENES[name](), seed, args):
                figures = (f"{k}={round(v, 3)}" for k, v in asdict(result).items() if v is not None)
                print(f"{name}, {trainer}, seed {seed}:", *figures, flush=True)
                trainers.setdefault(trainer, []).append(result)
        _drop_slower_sb3(trainers)
        ceilings[name] = call_apart("benchmarks.speed.limits:ceiling", SCENES[name]())
    print(
        "", table.comparison(results), table.work(results, ceilings), start_up.measure(), sep="\n\n"
    )


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--peer", metavar="COMMAND", type=command, help="such as mlagents-learn")
    parser.add_argument(
        "--sb3", action="store_true", help="also Stable-Baselines3, on ball and walker"
    )
    parser.add_argument("--only", action="append", choices=SCENES, help="may be repeated")
    parser.add_argument("--seeds", nargs="+", type=int, help="default: 1 2 3")
    parser.add_argument("--seconds", type=float, help="for each run, in place of the scene's steps")
    parser.add_argument(
        "--quick", action="store_true", help="one seed and two updates: a check, not a measurement"
    )
    args = parser.parse_args()
    if args.sb3 and importlib.util.find_spec("stable_baselines3") is None:
        parser.error("--sb3 needs Stable-Baselines3: pip install stable-baselines3")
    if args.peer and shutil.which(args.peer[0]) is None:
        parser.error(f"--peer: there is no program {args.peer[0]!r}. Give its full path.")
    return args


def _runs(scene: TimedScene, seed: int, args: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    buffer = scene.config["hyperparameters"]["buffer_size"]
    steps = int(_QUICK_BUFFERS * buffer) if args.quick else scene.scored_at
    limits = (math.inf, args.seconds) if args.seconds else (steps, math.inf)
    yield table.OURS, race(ENVBRIDGE, scene, seed, *limits)
    if args.peer:
        yield "peer", race(args.peer, scene, seed, *limits)
    if args.sb3 and scene.name in _SB3_SCENES:
        for threads, name in _SB3_BY_THREADS.items():
            yield name, call_apart("benchmarks.speed.sb3:train", scene, seed, steps, threads)


def _drop_slower_sb3(trainers: dict[str, list[Result]]) -> None:
    if names := [name for name in _SB3_BY_THREADS.values() if name in trainers]:
        del trainers[min(names, key=lambda n: table.middle(trainers[n], "steps_per_second") or 0)]


if __name__ == "__main__":
    main()
