"""How long envbridge takes to learn Gymnasium's tasks with no config, when the game is slow.

Eight copies of a task play over gRPC, together at most 1,000 steps a second. A task is learned when
the mean return of the last 12 episodes, exploration included, reaches its target.
Needs: pip install "gymnasium[box2d,mujoco]"
"""

import argparse
import logging
import statistics
import time
from collections import deque
from contextlib import suppress

from benchmarks.harness import ENVBRIDGE, running
from envbridge_client import Game
from envbridge_client.gym import play

TARGETS = {
    "Pendulum-v1": -200,
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "LunarLander-v3": 200,
    "Hopper-v5": 1500,
    "HalfCheetah-v5": 2500,
    # No setting was chosen with these.
    "InvertedPendulum-v5": 950,
    "InvertedDoublePendulum-v5": 9000,
    "Reacher-v5": -6,
}
_COPIES, _STEPS_PER_SECOND, _EPISODES = 8, 1000, 12


class _Over(Exception):
    pass


class _SlowGame(Game):
    """It does not catch up on time that it spent waiting for the trainer."""

    started = _due = 0.0
    steps = 0

    def step(self) -> None:
        time.sleep(max(0.0, self._due - time.perf_counter()))
        self._due = max(self._due, time.perf_counter() - 0.002) + _COPIES / _STEPS_PER_SECOND
        super().step()
        self.started = self.started or time.perf_counter()
        self.steps += _COPIES


def learn(task: str, seed: int, most_seconds: float) -> tuple[float, int, float]:
    """The seconds and steps until it is learned or time is up, and the score by then."""
    returns: deque[float] = deque(maxlen=_EPISODES)
    with running(ENVBRIDGE, {}, seed) as trainer:
        game, seconds = _SlowGame(trainer.port, wait=600), 0.0

        def on_episode(_steps: int, episode_return: float) -> None:
            nonlocal seconds
            returns.append(episode_return)
            seconds = time.perf_counter() - game.started
            learned = len(returns) == _EPISODES and statistics.mean(returns) >= TARGETS[task]
            if learned or seconds > most_seconds:
                raise _Over

        with suppress(_Over):
            play(task, game, envs=_COPIES, on_episode=on_episode)
    return seconds, game.steps, statistics.mean(returns)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.no_config", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--most-seconds", type=float, default=200)
    args = parser.parse_args()
    logging.getLogger("envbridge_client").setLevel(logging.ERROR)  # the game always has to wait
    print("| Task | Target | Seconds | Steps |\n|---|---:|---:|---:|")
    for task in args.tasks:
        runs = sorted(learn(task, seed, args.most_seconds) for seed in args.seeds)
        seconds, steps, score = runs[len(runs) // 2]
        missed = f" (not learned: {score:,.0f})" if score < TARGETS[task] else ""
        print(f"| {task} | {TARGETS[task]:,} | {seconds:.0f}{missed} | {steps:,} |", flush=True)


if __name__ == "__main__":
    main()
