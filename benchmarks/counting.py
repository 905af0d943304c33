"""Trains a toy game with --sync in this process, so that the result depends only on the steps."""

import argparse
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import envbridge
from benchmarks.no_config.games import Toy
from benchmarks.no_config.paced import play_toy
from envbridge_client import Game
from envbridge_protos.specs import ActionSpec, BehaviorSpec
from envbridge_trainer.algorithms.auto import choose
from envbridge_trainer.data import BehaviorFound
from envbridge_trainer.settings import BehaviorSettings

EPISODES = 32  # that make a score


def add_flags(parser: argparse.ArgumentParser, games: list[str]) -> None:
    parser.add_argument("--games", nargs="+", choices=games, default=games)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--steps-per-update", type=float, default=4, help="of dsac")


def dsac_config(toy: Toy, steps_per_update: float) -> dict[str, Any]:
    """What `auto` chooses, at a fixed pace."""
    actions = ActionSpec(toy.continuous, tuple(toy.branches))
    found = BehaviorFound("Toy", BehaviorSpec([each.spec for each in toy.sensors], actions), 0)
    recipe = choose(BehaviorSettings.model_validate({"trainer_type": "auto"}), found, None).recipe
    recipe["hyperparameters"]["steps_per_update"] = steps_per_update
    return recipe


@dataclass
class Curve:
    """The mean return of the last `EPISODES` episodes, exploration included, by step."""

    scores: dict[int, float] = field(default_factory=dict)

    @property
    def last(self) -> float:
        """Over the last fifth of the steps."""
        end = max(self.scores)
        return float(np.mean([score for step, score in self.scores.items() if step > 0.8 * end]))

    def steps_to(self, target: float) -> int | None:
        return next((step for step, score in self.scores.items() if score >= target), None)


def in_thousands(steps: int | None, most: int) -> str:
    return f"over {most // 1000}k" if steps is None else f"{steps / 1000:.0f}k"


class _Over(Exception):
    pass


class _CountingGame(Game):
    turns = 0

    def step(self) -> None:
        super().step()
        self.turns += 1


def train(
    toy: Toy, behavior: dict[str, Any], run: Path, most: int, target: float = np.inf, **flags: Any
) -> Curve:
    """Until the target, or for `most` steps. `flags` are those of `envbridge.start`."""
    config = {"default_settings": behavior | {"max_steps": 10**9}}
    flags |= {"results_dir": run.parent, "run_id": run.name, "force": True, "no_page": True}
    curve, returns, agents = Curve(), deque[float](maxlen=EPISODES), toy.agents
    with (
        envbridge.start(config, sync=True, port=0, verbose=False, **flags) as training,
        _CountingGame(training.port) as game,
        suppress(_Over),
    ):

        def on_episode(_: int, episode_return: float) -> None:
            returns.append(episode_return)
            if len(returns) == EPISODES:
                curve.scores[game.turns * agents] = float(np.mean(returns))
                if game.turns * agents >= most or np.mean(returns) >= target:
                    raise _Over

        play_toy(toy, game, on_episode)
    return curve
