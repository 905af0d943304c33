"""envbridge with no config, and a game or eight copies of a Gymnasium task that play over gRPC."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from benchmarks.harness import ENVBRIDGE, running
from benchmarks.no_config.games import AGENTS, GAMES, Toy
from benchmarks.no_config.tasks import Attempt
from envbridge_client import Game
from envbridge_client.gym import play

_COPIES = 8


class _Over(Exception):
    pass


class _SlowGame(Game):
    """It does not catch up on time that it spent waiting for the trainer."""

    started = _due = 0.0
    steps, agents, steps_per_second = 0, 1, 1.0

    def step(self) -> None:
        time.sleep(max(0.0, self._due - time.perf_counter()))
        self._due = (
            max(self._due, time.perf_counter() - 0.002) + self.agents / self.steps_per_second
        )
        super().step()
        self.started = self.started or time.perf_counter()
        self.steps += self.agents


def play_toy(toy: Toy, game: Game, on_episode: Callable[[int, float], None]) -> None:
    behavior = game.add_behavior(
        type(toy).__name__, toy.sensors, continuous=toy.continuous, branches=toy.branches
    )
    group = (
        1 + np.arange(toy.agents) // toy.group_size if toy.group_size else np.zeros(toy.agents, int)
    )
    reward, earned, age = np.zeros((3, toy.agents))
    while True:
        own, shared = reward * (group == 0), reward * (group > 0)
        actions = behavior.decide(toy.observe(), reward=own, group=group, group_reward=shared)
        reward, ended = toy.advance(actions.continuous if toy.continuous else actions.discrete)
        earned, age = earned + reward, age + 1
        if len(over := np.flatnonzero(ended | (age == toy.most_steps))):
            behavior.end(
                [sensor[over] for sensor in toy.observe()],
                ids=over,
                reward=(reward * (group == 0))[over],
                interrupted=~ended[over],
                group=group[over],
                group_reward=(reward * (group > 0))[over],
            )
            for episode_return in earned[over].tolist():
                on_episode(0, episode_return)
            reward[over] = earned[over] = age[over] = 0
            toy.restart(over)


def train(
    task: str, seed: int, attempt: Attempt, on_return: Callable[[float], object] = float
) -> None:
    logging.getLogger("envbridge_client").setLevel(logging.ERROR)  # the game always has to wait
    # A limit that no run reaches, so that a long one does not end when its score levels off.
    with running(ENVBRIDGE, {"default_settings": {"max_steps": 10**9}}, seed) as trainer:
        game = _SlowGame(trainer.port, wait=600)
        game.agents = AGENTS if task in GAMES else _COPIES
        game.steps_per_second = attempt.steps_per_second

        def on_episode(_steps: int, episode_return: float) -> None:
            attempt.returns.append(episode_return)
            attempt.seconds, attempt.steps = time.perf_counter() - game.started, game.steps
            on_return(episode_return)
            if attempt.over:
                raise _Over

        with suppress(_Over):
            if task in GAMES:
                play_toy(GAMES[task](seed), game, on_episode)
            else:
                play(task, game, envs=_COPIES, on_episode=on_episode)
