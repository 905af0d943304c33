"""The steps until the default learner reaches a game's target, with recordings and without.

A recording has 20 episodes. A mediocre script acts at random in 4 of 10 steps, and a noisy one in
8. A wrong one always takes the choice after its own.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.counting import add_flags, dsac_config, in_thousands, train
from benchmarks.no_config.games import GAMES, Toy
from envbridge_client import Recorder

EPISODES, MOST_STEPS = 20, 100_000
# Each script's share of random choices, what it adds to its choices, and whether it has rewards.
SCRIPTS = {
    "Good": (0.0, 0, True),
    "Good, no rewards": (0.0, 0, False),
    "Mediocre": (0.4, 0, True),
    "Noisy": (0.8, 0, True),
    "Wrong": (0.0, 1, False),
}


def record(toy: Toy, path: Path, noise: float, shift: int, pays: bool) -> Path:
    """One episode of each of the toy's agents."""
    playing, reward = np.ones(toy.agents, bool), np.zeros(toy.agents)
    with Recorder(path, type(toy).__name__, toy.sensors, branches=toy.branches) as recorder:
        for age in range(1, toy.most_steps + 1):
            chosen = (toy.script() + shift) % toy.branches
            random = toy.rng.integers(toy.branches, size=chosen.shape)
            chosen = np.where(toy.rng.random((toy.agents, 1)) < noise, random, chosen)
            ids = np.flatnonzero(playing)
            seen = [sensor[ids] for sensor in toy.observe()]
            recorder.add(seen, discrete=chosen[ids], ids=ids, reward=reward[ids] * pays)
            reward, ended = toy.advance(chosen)
            if len(ids := np.flatnonzero(playing & (ended | (age == toy.most_steps)))):
                seen = [sensor[ids] for sensor in toy.observe()]
                recorder.end(seen, ids=ids, reward=reward[ids] * pays, interrupted=~ended[ids])
                playing[ids] = False
            if not playing.any():
                break
    return path


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.recordings", description=__doc__)
    add_flags(parser, ["slalom", "courier", "crossing"])
    args = parser.parse_args()
    print("| Game | Seed | None |", " | ".join(SCRIPTS), "|\n|---|" + "---:|" * (2 + len(SCRIPTS)))
    for name in args.games:
        game = GAMES[name]
        behavior = dsac_config(game(0), args.steps_per_update)
        for seed in args.seeds:
            cells = []
            for script in None, *SCRIPTS.values():
                with tempfile.TemporaryDirectory() as folder:
                    path, run = Path(folder, "script.demo"), Path(folder, "run")
                    demos = script and record(game(100 + seed, EPISODES), path, *script)
                    flags = {"seed": seed, "demos": demos}
                    curve = train(game(seed), behavior, run, MOST_STEPS, game.target, **flags)
                cells.append(in_thousands(curve.steps_to(game.target), MOST_STEPS))
            print(f"| {name} | {seed} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
