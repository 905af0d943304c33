"""A complete game: 16 runners learn to chase a flag. Run it beside `envbridge train`."""

import sys

import numpy as np

from envbridge_client import Game, Sensor

game = Game(port=int(sys.argv[1]) if len(sys.argv) > 1 else 5004)
runners = game.add_behavior("Runner", [Sensor.vector(2)], continuous=2, branches=[2])
rng = np.random.default_rng(game.seed)


def play() -> None:
    to_flag, reward = rng.uniform(-1, 1, (16, 2)), np.zeros(16)
    while True:
        actions = runners.decide(to_flag, reward=reward)
        sprinting = actions.discrete  # 0 or 1
        to_flag -= actions.continuous * (0.1 + 0.2 * sprinting)
        distance = np.linalg.norm(to_flag, axis=1)
        reward = np.where(distance < 0.2, 1.0, -0.05 * distance)
        done = np.flatnonzero((distance < 0.2) | (distance > 2))
        runners.end(to_flag[done], ids=done, reward=reward[done])
        to_flag[done], reward[done] = rng.uniform(-1, 1, (len(done), 2)), 0


game.run(play)  # calls play() again after a reset, and returns when training ends
