"""Trains PPO on Gymnasium's tasks over gRPC, with the configs in examples/gym.

A return is the mean of a run's last 100 training episodes, as the environment scored them.
Runs already in the results file are kept, so that an interrupted benchmark goes on.
Needs: pip install "gymnasium[box2d,mujoco]" matplotlib
"""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from benchmarks.harness import ENVBRIDGE, running
from envbridge_client import Game
from envbridge_client.gym import check, play

_ROOT = Path(__file__).resolve().parent.parent
_WINDOW = 100
_POINTS = 50

Results = dict[str, dict[str, Any]]  # by task, then by seed


class Task(NamedTuple):
    config: str
    envs: int
    target: float
    source: str


TASKS = {
    "CartPole-v1": Task("cartpole.yaml", 16, 475, "solved"),
    "LunarLander-v3": Task("lunar_lander.yaml", 16, 200, "solved"),
    "Hopper-v4": Task("hopper.yaml", 32, 2383, "CleanRL"),
    "HalfCheetah-v4": Task("half_cheetah.yaml", 32, 1443, "CleanRL"),
}


def train(name: str, seed: int, overlap: bool) -> dict[str, Any]:
    task = TASKS[name]
    config = yaml.safe_load((_ROOT / "examples/gym" / task.config).read_text(encoding="utf-8"))
    limit = config["behaviors"][name]["max_steps"]
    episodes: list[tuple[int, float]] = []
    with running(ENVBRIDGE, config, seed, *([] if overlap else ["--sync"])) as trainer:
        game = Game(trainer.port, wait=600)
        play(name, game, envs=task.envs, on_episode=lambda *episode: episodes.append(episode))
    if not episodes or episodes[-1][0] < 0.95 * limit:
        raise RuntimeError(f"The trainer ended {name} early.")
    steps, returns = np.array([episode for episode in episodes if episode[0] <= limit]).T
    means = np.array([returns[max(0, i - _WINDOW) : i].mean() for i in range(1, len(steps) + 1)])
    reached = steps[_WINDOW - 1 :][means[_WINDOW - 1 :] >= task.target]
    marks = np.linspace(0, limit, _POINTS + 1)[1:]
    return {
        "steps": limit,
        "return": round(float(means[-1]), 1),
        "steps_to_target": int(reached[0]) if len(reached) else None,
        "curve": np.interp(marks, steps, means).round().astype(int).tolist(),
    }


def table(results: Results) -> str:
    lines = ["| Task | Steps | Return | By seed | Target | Steps to target |", "|---" * 6 + "|"]
    for name, by_seed in results.items():
        runs, task = list(by_seed.values()), TASKS[name]
        returns = [run["return"] for run in runs]
        reached = [run["steps_to_target"] for run in runs]
        cells = [
            name,
            f"{runs[0]['steps']:,}",
            f"{np.mean(returns):,.0f}" + (f" ± {np.std(returns):,.0f}" if len(runs) > 1 else ""),
            " / ".join(f"{value:,.0f}" for value in returns),
            f"{task.target:,} ({task.source})",
            " / ".join("never" if steps is None else f"{steps / 1000:.0f}k" for steps in reached),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def draw(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.6 * len(results), 2.4), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for panel, (name, by_seed) in zip(panels, results.items(), strict=True):
        for run in by_seed.values():
            panel.plot(np.linspace(0, run["steps"] / 1000, _POINTS + 1)[1:], run["curve"], lw=1.2)
        panel.axhline(TASKS[name].target, color="gray", linestyle="--", lw=1)
        panel.set(title=name, xlabel="thousand steps")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("return")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--overlap", action="store_true", help="train without --sync")
    parser.add_argument("--results", type=Path, default=Path("results/gym_tasks.json"))
    args = parser.parse_args()
    results: Results = {}
    if args.results.exists():
        results = json.loads(args.results.read_text(encoding="utf-8"))
    args.results.parent.mkdir(parents=True, exist_ok=True)
    for name in args.tasks:
        check(name)
    for name in args.tasks:
        for seed in args.seeds:
            if str(seed) not in results.get(name, {}):
                run = results.setdefault(name, {})[str(seed)] = train(name, seed, args.overlap)
                args.results.write_text(json.dumps(results) + "\n", encoding="utf-8")
                print(f"{name}, seed {seed}: {run['return']}", flush=True)
    results = {name: results[name] for name in TASKS if name in results}
    print(table(results))
    draw(results, args.results.with_suffix(".png"))


if __name__ == "__main__":
    main()
