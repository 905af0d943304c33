"""Changes trained games, and compares --initialize-from with a fresh run.

It gives the lowest score after the change, and the steps until a score that needs what is new.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.counting import add_flags, dsac_config, in_thousands, train
from benchmarks.no_config.games import Dock, Toy, rays
from envbridge_client import Sensor
from envbridge_client.mock.scene import Array

# What `auto` chooses where it chooses PPO.
PPO = {
    "trainer_type": "ppo",
    "hyperparameters": {
        "buffer_size": 2048,
        "batch_size": 256,
        "learning_rate_schedule": "constant",
        "max_grad_norm": 0.5,
        "scale_rewards": True,
    },
    "network_settings": {"normalize": True, "ignore_outliers": True},
    "time_horizon": 32,
}


class Miner(Toy):
    """Walk to a rock that only rays show, and then to the gem that it gives away. The gem pays.

    The change is a sprint button, which doubles the speed of walking and of turning.
    """

    target, most_steps = 3.0, 120
    sensors, branches = (Sensor.vector(11), Sensor.vector(3)), (4,)
    directions = np.exp(1j * np.linspace(-1, 1, 11))

    def __init__(self, seed: int, agents: int, changed: bool) -> None:
        super().__init__(seed, agents)
        self.branches = (4, 2) if changed else (4,)

    def fresh(self) -> dict[str, Array]:
        place, goal = (self.spread(11) + 1j * self.spread(11) for _ in range(2))
        heading = np.exp(1j * self.spread(np.pi))
        return {
            "place": place,
            "goal": goal,
            "heading": heading,
            "gem": np.zeros(self.agents, bool),
        }

    def observe(self) -> list[Array]:
        s = self.state
        seen = rays(self.directions, ((s["goal"] - s["place"]) / s["heading"])[:, None], 1.5, 40)
        middle = -s["place"] / s["heading"]
        return [seen, np.column_stack([middle.real, middle.imag, s["gem"]])]

    def advance(self, action: Array) -> tuple[Array, Array]:
        s, pace = self.state, 1 + action[:, 1:].sum(1)
        s["heading"] *= np.exp(0.3j * pace * np.array([0, 0, 1, -1])[action[:, 0]])
        place = s["place"] + 0.7 * pace * s["heading"] * (action[:, 0] == 1)
        s["place"] = place.real.clip(-13, 13) + 1j * place.imag.clip(-13, 13)
        touched = np.abs(s["goal"] - s["place"]) < 1.5
        reward = 1.0 * (touched & s["gem"])
        s["gem"] ^= touched
        s["goal"] = np.where(touched, self.fresh()["goal"], s["goal"])
        return reward, np.zeros(self.agents, bool)

    def script(self) -> Array:
        turn = np.angle((self.state["goal"] - self.state["place"]) / self.state["heading"])
        return np.asarray(np.where(np.abs(turn) < 0.18, 1, 2 + (turn < 0))[:, None])


class Guard(Miner):
    """The change is a sensor that shows a threat, and a shield that pays when it is held right."""

    target = 3.7

    def __init__(self, seed: int, agents: int, changed: bool) -> None:
        super().__init__(seed, agents, changed)
        self.sensors = (Sensor.vector(1, name="threat"),) * changed + Miner.sensors

    def fresh(self) -> dict[str, Array]:
        return super().fresh() | {"threat": self.rng.integers(2, size=self.agents)}

    def observe(self) -> list[Array]:
        return [self.state["threat"][:, None], *super().observe()][-len(self.sensors) :]

    def advance(self, action: Array) -> tuple[Array, Array]:
        (reward, over), s = super().advance(action[:, :1]), self.state
        reward += 0.02 * (action[:, 1:] == s["threat"][:, None]).sum(1)
        s["threat"] = self.rng.integers(2, size=self.agents)
        return reward, over


class Singer(Miner):
    """The change is a button that pays while the miner seeks a gem, and costs at other times."""

    target = 2.7

    def advance(self, action: Array) -> tuple[Array, Array]:
        song = action[:, 1:].sum(1) * np.where(self.state["gem"], 0.03, -0.01)
        reward, over = super().advance(action[:, :1])
        return reward + song, over


class Regatta(Dock):
    """Steer a boat to buoy after buoy. The change is a continuous action, a sideways thruster."""

    target, most_steps = 4.0, 100

    def __init__(self, seed: int, agents: int, changed: bool) -> None:
        super().__init__(seed, agents)
        self.continuous = 3 if changed else 2

    def advance(self, action: Array) -> tuple[Array, Array]:
        s = self.state
        s["place"] += 2j * action[:, 2:].sum(1) * s["heading"]
        aground = super().advance(action)[0] < 0
        rounded = np.abs(s["buoy"] - s["place"]) < 1.5
        s["buoy"] = np.where(rounded, self.fresh()["buoy"], s["buoy"])
        return 1.0 * rounded - 0.1 * aground, aground


GAMES = {game.__name__.lower(): game for game in (Guard, Singer, Regatta, Miner)}
MOST_STEPS = {"dsac": 50_000, "ppo": 300_000}  # of each run
AGENTS = {"dsac": 16, "ppo": 48}


def compare(game: Any, trainer: str, behavior: dict[str, Any], seed: int, results: Path) -> str:
    most, agents = MOST_STEPS[trainer], AGENTS[trainer]
    before = train(game(seed, agents, False), behavior, results / "before", most, seed=seed).last
    kept, fresh = (
        train(
            game(seed, agents, True),
            behavior,
            results / "after",
            most,
            game.target,
            seed=seed,
            **start,
        )
        for start in ({"initialize_from": "before"}, {})
    )
    steps = (in_thousands(each.steps_to(game.target), most) for each in (kept, fresh))
    lowest = min(kept.scores.values()) / before
    return f"{before:.3g} | {lowest:.0%} | {game.target:g} | {' | '.join(steps)}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.changes", description=__doc__)
    add_flags(parser, list(GAMES))
    parser.add_argument("--trainers", nargs="+", choices=MOST_STEPS, default=list(MOST_STEPS))
    args = parser.parse_args()
    print("| Game | Trainer | Seed | Before | Lowest after | Target | Carried over | Fresh |")
    print("|---|---|" + "---:|" * 6)
    with tempfile.TemporaryDirectory() as results:
        for name in args.games:
            dsac = dsac_config(GAMES[name](0, 1, True), args.steps_per_update)
            for trainer in args.trainers:
                behavior = dsac if trainer == "dsac" else PPO
                for seed in args.seeds:
                    row = compare(GAMES[name], trainer, behavior, seed, Path(results))
                    print(f"| {name} | {trainer} | {seed} | {row} |", flush=True)


if __name__ == "__main__":
    main()
