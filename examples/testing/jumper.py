"""A small platform game. Run it beside `envbridge train --run-id jumper`."""

import sys

import numpy as np

from envbridge_client import Game, Sensor

# `_` is ground, `o` is ground with a coin, and a space is a pit. The goal is past the last tile.
LEVELS = [
    "___ _o_ __o _",
    "__o  __ _  o__ _",
    "_ o  _ _o  o  __",
]
LONGEST_JUMP = 3
RUNNERS = 8


def look_ahead(level: str, place: int) -> list[bool]:
    tiles = (level + "_" * LONGEST_JUMP)[place + 1 : place + 1 + LONGEST_JUMP]
    return [tile == kind for kind in " o" for tile in tiles]


def play(port: int) -> None:
    game = Game(port=port)
    runners = game.add_behavior("Jumper", [Sensor.vector(6)], branches=[LONGEST_JUMP])
    rng = np.random.default_rng(game.seed)

    def start() -> tuple[str, int, int]:
        """A level, a place and no coins. A test names the level, and training plays them all."""
        return LEVELS[int(game.parameters.get("level", rng.integers(len(LEVELS))))], 0, 0

    def run() -> None:
        states = [start() for _ in range(RUNNERS)]
        while True:
            seen = np.array([look_ahead(level, place) for level, place, _ in states], np.float32)
            for runner, (jump,) in enumerate(runners.decide(seen).discrete):
                level, place, coins = states[runner]
                place += 1 + jump
                if place < len(level) and level[place] != " ":
                    states[runner] = level, place, coins + (level[place] == "o")
                    continue
                arrived = place >= len(level)
                game.stats.add("Arrived", arrived)
                game.stats.add("Coins", coins)
                runners.end(seen[[runner]], ids=[runner], reward=1 if arrived else -1)
                states[runner] = start()

    game.run(run)


if __name__ == "__main__":
    play(int(sys.argv[1]) if len(sys.argv) > 1 else 5004)
