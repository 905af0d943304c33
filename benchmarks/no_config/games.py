"""Small games of the kinds that people train in engines. Each row of an array is one agent.

No setting of `auto` was chosen with them, except with `waiter` and `crossing`. Each target lies
about three quarters of the way from the score of random play to that of the game's `script`,
which may read the hidden state.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from envbridge_client import Sensor
from envbridge_client.mock.scene import Array

AGENTS = 12


class Toy(ABC):
    target: ClassVar[float]
    sensors: ClassVar[Sequence[Sensor]]
    continuous: ClassVar[int] = 0
    branches: ClassVar[Sequence[int]] = ()
    most_steps: ClassVar[int]
    group_size: ClassVar[int] = 0  # neighbors that form a group, which gets all their rewards

    def __init__(self, seed: int, agents: int = AGENTS) -> None:
        self.rng, self.agents = np.random.default_rng(seed), agents
        self.state = self.fresh()

    def restart(self, which: Array) -> None:
        for name, values in self.fresh().items():
            self.state[name][which] = values[which]

    @abstractmethod
    def fresh(self) -> dict[str, Array]:
        """A first state for every agent."""

    @abstractmethod
    def observe(self) -> list[Array]: ...

    @abstractmethod
    def advance(self, action: Array) -> tuple[Array, Array]:
        """Each agent's reward, and whether its episode is over."""

    @abstractmethod
    def script(self) -> Array: ...

    def spread(self, limit: float, *shape: int) -> Array:
        return self.rng.uniform(-limit, limit, (self.agents, *shape))


def _pairs(points: Array) -> Array:
    """Points in a plane are complex numbers here."""
    return np.stack([points.real, points.imag], -1)


def rays(directions: Array, offsets: Array, radius: float, reach: float) -> Array:
    """[agents, rays]: 1 where a disc touches the agent, falling to 0 at `reach` or for a miss."""
    seen = offsets[:, None, :] / directions[:, None]
    hit = (seen.real > 0) & (np.abs(seen.imag) < radius)
    return np.asarray(np.where(hit, 1 - seen.real / reach, 0).max(2).clip(0))


class Dock(Toy):
    """Steer a boat to a buoy, in world units and with rewards of 100."""

    target = 75
    sensors, continuous, most_steps = (Sensor.vector(5),), 2, 150

    def fresh(self) -> dict[str, Array]:
        place, buoy = (self.spread(25) + 1j * self.spread(25) for _ in range(2))
        heading = np.exp(1j * self.spread(np.pi))
        return {"place": place, "buoy": buoy, "heading": heading, "speed": np.zeros(self.agents)}

    def observe(self) -> list[Array]:
        s = self.state
        buoy, middle = (s["buoy"] - s["place"]) / s["heading"], -s["place"] / s["heading"]
        return [np.column_stack([_pairs(buoy), _pairs(middle), s["speed"]])]

    def advance(self, action: Array) -> tuple[Array, Array]:
        s = self.state
        s["speed"] = 0.9 * s["speed"] + 0.2 * action[:, 0]
        s["heading"] *= np.exp(0.25j * action[:, 1])
        s["place"] += s["speed"] * s["heading"]
        docked, aground = np.abs(s["buoy"] - s["place"]) < 4, np.abs(s["place"]) > 45
        return 100.0 * docked - 100.0 * aground, docked | aground

    def script(self) -> Array:
        turn = np.angle((self.state["buoy"] - self.state["place"]) / self.state["heading"])
        return np.column_stack([np.abs(turn) < 0.5, (4 * turn).clip(-1, 1)])


class Slalom(Toy):
    """Ski past rocks that only rays show. Each rock that is passed pays."""

    target = 33
    sensors, branches, most_steps = (Sensor.vector(16),), (3,), 200
    directions = np.exp(1j * np.linspace(-1.1, 1.1, 15))

    def fresh(self) -> dict[str, Array]:
        return {
            "side": np.zeros(self.agents),
            "rocks": 6 + 2 * np.arange(6) + 1j * self.spread(4, 6),
        }

    def offsets(self) -> Array:
        return np.asarray(self.state["rocks"] - 1j * self.state["side"][:, None])

    def observe(self) -> list[Array]:
        seen = rays(self.directions, self.offsets(), 0.8, 8)
        return [np.column_stack([seen, self.state["side"]])]

    def advance(self, action: Array) -> tuple[Array, Array]:
        s = self.state
        s["side"] = (s["side"] + 0.5 * (action[:, 0] - 1)).clip(-3.5, 3.5)
        s["rocks"] -= 0.5
        passed = s["rocks"].real < -1
        s["rocks"] = np.where(passed, 10.5 + 1j * self.spread(4, 6), s["rocks"])
        crashed = (np.abs(self.offsets()) < 0.8).any(1)
        return passed.sum(1) - 1.0 * crashed, crashed

    def script(self) -> Array:
        steps = np.arange(1, 6)
        sides = self.state["side"][:, None, None] + 0.5 * np.outer([-1, 0, 1], steps)
        path = 0.5 * steps + 1j * sides.clip(-3.5, 3.5)
        gaps = np.abs(path[..., None] - self.state["rocks"][:, None, None])
        danger = (np.exp(-6 * gaps).sum(3) / steps).sum(2) + 1e-5 * np.abs(sides[..., 0])
        return np.asarray(danger.argmin(1)[:, None])


class Courier(Toy):
    """Find a parcel with rays, and carry it to the depot in a corner. Only delivery pays."""

    target = 375
    sensors, branches, most_steps = (Sensor.vector(24), Sensor.vector(3)), (3, 3), 150
    directions, depot = np.exp(2j * np.pi * np.arange(24) / 24), 7 + 7j

    def fresh(self) -> dict[str, Array]:
        place, parcel = (self.spread(6) + 1j * self.spread(6) for _ in range(2))
        return {"place": place, "parcel": parcel, "carries": np.zeros(self.agents, bool)}

    def observe(self) -> list[Array]:
        s = self.state
        seen = rays(self.directions, (s["parcel"] - s["place"])[:, None], 1.2, 25)
        return [seen * ~s["carries"][:, None], np.column_stack([_pairs(s["place"]), s["carries"]])]

    def advance(self, action: Array) -> tuple[Array, Array]:
        s = self.state
        s["place"] = (_pairs(s["place"]) + 0.5 * (action - 1)).clip(-9, 9) @ [1, 1j]
        s["carries"] |= np.abs(s["parcel"] - s["place"]) < 1.2
        delivered = s["carries"] & (np.abs(self.depot - s["place"]) < 1.2)
        return 500.0 * delivered, delivered

    def script(self) -> Array:
        s = self.state
        way = _pairs(np.where(s["carries"], self.depot, s["parcel"]) - s["place"])
        return np.asarray(1 + np.rint(way.clip(-1, 1)).astype(int))


class Waiter(Toy):
    """An order is shown only at the table. Walk to the kitchen, and pick that dish of three."""

    target = 0.75
    sensors, branches, most_steps = (Sensor.vector(4),), (2, 4), 40

    def fresh(self) -> dict[str, Array]:
        return {"order": self.rng.integers(3, size=self.agents), "walked": np.zeros(self.agents)}

    def observe(self) -> list[Array]:
        order, walked = self.state["order"], self.state["walked"]
        return [np.column_stack([np.eye(3)[order] * (walked == 0)[:, None], walked])]

    def advance(self, action: Array) -> tuple[Array, Array]:
        s = self.state
        picked = (s["walked"] >= 8) & (action[:, 1] < 3)
        s["walked"] = (s["walked"] + action[:, 0] * self.rng.uniform(0.7, 1.3, self.agents)).clip(
            0, 8
        )
        return picked * np.where(action[:, 1] == s["order"], 1, -0.5), picked

    def script(self) -> Array:
        return np.column_stack([np.ones(self.agents, int), self.state["order"]])


class Crossing(Toy):
    """Cross five lanes of traffic, seen from above: the walker, and the cars of each direction."""

    target = 0.5
    sensors, branches, most_steps = (Sensor.image(3, 7, 9, png=False),), (5,), 60
    moves = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])

    def fresh(self) -> dict[str, Array]:
        cars = self.rng.random((self.agents, 7, 9)) < 0.3
        cars[:, [0, 6]] = False
        place = np.column_stack(
            [np.zeros(self.agents, int), self.rng.integers(9, size=self.agents)]
        )
        return {"cars": cars, "place": place}

    def observe(self) -> list[Array]:
        grid = np.zeros((self.agents, 3, 7, 9), np.float32)
        grid[:, 0][(np.arange(self.agents), *self.state["place"].T)] = 1
        grid[:, 1, 0::2], grid[:, 2, 1::2] = (self.state["cars"][:, i::2] for i in (0, 1))
        return [grid]

    def after(self, moves: Array) -> tuple[Array, Array, Array]:
        cars = self.state["cars"].copy()
        cars[:, 0::2], cars[:, 1::2] = np.roll(cars[:, 0::2], 1, 2), np.roll(cars[:, 1::2], -1, 2)
        place = (self.state["place"] + moves).clip(0, (6, 8))
        return cars, place, cars[(np.arange(self.agents), *place.T)]

    def advance(self, action: Array) -> tuple[Array, Array]:
        self.state["cars"], self.state["place"], hit = self.after(self.moves[action[:, 0]])
        across = self.state["place"][:, 0] == 6
        return 1.0 * across - 1.0 * hit, across | hit

    def script(self) -> Array:
        costs = [9 * self.after(move)[2] - move[0] for move in self.moves]
        return np.asarray(np.argmin(costs, 0)[:, None])


class Orchard(Toy):
    """Catch falling apples and miss the stones, which come as a list in no order."""

    target = 7
    sensors = (Sensor.entities(8, 3), Sensor.vector(1))
    continuous, most_steps = 1, 150

    def fresh(self) -> dict[str, Array]:
        height, worth = 20 + self.spread(15, 8), np.sign(self.spread(1, 8))
        return {
            "basket": np.zeros(self.agents),
            "x": self.spread(5, 8),
            "y": height,
            "worth": worth,
        }

    def observe(self) -> list[Array]:
        s = self.state
        rows = np.stack([s["x"] - s["basket"][:, None], s["y"], s["worth"]], 2)
        return [rows * (s["y"] < 20)[..., None], s["basket"][:, None]]

    def advance(self, action: Array) -> tuple[Array, Array]:
        s = self.state
        s["basket"] = (s["basket"] + 0.8 * action[:, 0]).clip(-5, 5)
        s["y"] -= 1
        landed = s["y"] < 0
        reward = (s["worth"] * (landed & (np.abs(s["x"] - s["basket"][:, None]) < 1))).sum(1)
        new = self.fresh()
        for name, values in ("x", new["x"]), ("y", new["y"] + 15), ("worth", new["worth"]):
            s[name] = np.where(landed, values, s[name])
        return reward, np.zeros(self.agents, bool)

    def script(self) -> Array:
        s = self.state
        way = s["x"] - s["basket"][:, None]
        wanted = (s["worth"] > 0) & (np.abs(way) < 0.8 * s["y"] + 1)
        return np.take_along_axis(way, np.where(wanted, s["y"], 99).argmin(1)[:, None], 1).clip(
            -1, 1
        )


class Gallery(Toy):
    """Pan a camera and shoot the orange target, not the blue one, before a mottled wall."""

    target = 13
    sensors, branches, most_steps = (Sensor.image(3, 48, 48),), (3, 2), 100
    wall = (
        np.random.default_rng(0).integers(60, 140, (3, 12, 12), np.uint8).repeat(4, 1).repeat(4, 2)
    )
    colors = np.array([(240, 140, 30), (50, 90, 230)], np.uint8)

    def fresh(self) -> dict[str, Array]:
        return {"x": self.spread(22, 2), "y": self.spread(16, 2), "pan": np.zeros(self.agents, int)}

    def observe(self) -> list[Array]:
        s, pixels = self.state, np.arange(48) - 23.5
        frames = np.stack([np.roll(self.wall, -pan, 2) for pan in s["pan"]])
        for i in 1, 0:
            across = np.abs(pixels - s["x"][:, i, None]) < 4
            down = np.abs(pixels - s["y"][:, i, None]) < 4
            inside = (down[:, :, None] & across[:, None])[:, None]
            frames = np.where(inside, self.colors[i, :, None, None], frames)
        return [frames]

    def advance(self, action: Array) -> tuple[Array, Array]:
        s, turn = self.state, 3 * (action[:, 0] - 1)
        hit = (action[:, 1:] == 1) & (np.abs(s["x"]) < 4)
        s["pan"] += turn
        s["x"] = np.where(hit, self.spread(22, 2), (s["x"] - turn[:, None] + 24) % 48 - 24)
        return hit @ [1, -1] - 0.1 * action[:, 1], np.zeros(self.agents, bool)

    def script(self) -> Array:
        orange = self.state["x"][:, 0]
        return np.column_stack([1 + np.sign(orange), np.abs(orange) < 4]).astype(int)


class Plates(Toy):
    """Three agents in a corridor must each stand on another plate. Only the group is paid."""

    target = 26
    sensors, branches, most_steps, group_size = (Sensor.vector(6),), (3,), 100, 3

    def fresh(self) -> dict[str, Array]:
        cells = np.tile(np.arange(9), (self.agents // 3, 1))
        plates = np.sort(self.rng.permuted(cells, axis=1)[:, :3]).repeat(3, 0)
        return {"place": self.rng.integers(9, size=self.agents), "plates": plates}

    def observe(self) -> list[Array]:
        place = self.state["place"][:, None]
        seats = np.arange(self.agents)[:, None] % 3
        mates = place[np.arange(self.agents)[:, None] - seats + (seats + np.arange(1, 3)) % 3, 0]
        return [np.column_stack([self.state["plates"] - place, mates - place, seats])]

    def advance(self, action: Array) -> tuple[Array, Array]:
        s = self.state
        s["place"] = (s["place"] + action[:, 0] - 1).clip(0, 8)
        covered = (np.sort(s["place"].reshape(-1, 3)).repeat(3, 0) == s["plates"]).all(1)
        s["plates"][covered] = self.fresh()["plates"][covered]
        return 1.0 * covered, np.zeros(self.agents, bool)

    def script(self) -> Array:
        own = self.state["plates"][np.arange(self.agents), np.arange(self.agents) % 3]
        return np.asarray(1 + np.sign(own - self.state["place"])[:, None])


class Beacon(Toy):
    """A light flashes once. Find its place in the dark."""

    target = 40
    sensors, continuous, most_steps = (Sensor.vector(4),), 2, 30

    def fresh(self) -> dict[str, Array]:
        place, light = (self.spread(3) + 1j * self.spread(3) for _ in range(2))
        return {"place": place, "light": light, "flashes": np.ones(self.agents, bool)}

    def observe(self) -> list[Array]:
        s = self.state
        return [np.column_stack([_pairs(s["place"]), _pairs(s["light"] * s["flashes"])])]

    def advance(self, action: Array) -> tuple[Array, Array]:
        s = self.state
        s["place"], s["flashes"][:] = (_pairs(s["place"]) + 0.6 * action).clip(-4, 4) @ [1, 1j], 0
        found = np.abs(s["light"] - s["place"]) < 0.7
        return 50.0 * found, found

    def script(self) -> Array:
        return _pairs(self.state["light"] - self.state["place"]).clip(-1, 1)


class Quarry(Toy):
    """Collect gems and keep out of the pits, on a grid around the digger that wraps around."""

    target = 5.6
    sensors, branches, most_steps = (Sensor.image(2, 7, 7, png=False),), (4,), 30
    moves = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])

    def fresh(self) -> dict[str, Array]:
        kinds = self.rng.choice(3, (self.agents, 9, 9), p=(0.8, 0.1, 0.1))
        kinds[:, 4, 4] = 0
        return {"kinds": kinds}

    def observe(self) -> list[Array]:
        around = self.state["kinds"][:, 1:-1, 1:-1]
        return [np.stack([around == 1, around == 2], 1).astype(np.float32)]

    def advance(self, action: Array) -> tuple[Array, Array]:
        kinds = self.state["kinds"]
        for agent, move in enumerate(self.moves[action[:, 0]]):
            kinds[agent] = np.roll(kinds[agent], -move, (0, 1))
        here, kinds[:, 4, 4] = kinds[:, 4, 4].copy(), 0
        return 1.0 * (here == 1) - 1.0 * (here == 2), here == 2

    def script(self) -> Array:
        kinds, cells = self.state["kinds"], np.indices((9, 9)).transpose(1, 2, 0) - 4
        costs = [
            np.where(kinds == 1, np.abs(cells - move).sum(2), 20).min((1, 2))
            + 99 * (kinds[:, 4 + move[0], 4 + move[1]] == 2)
            for move in self.moves
        ]
        return np.asarray(np.argmin(costs + self.spread(0.9, 4).T, 0)[:, None])


GAMES: dict[str, type[Toy]] = {game.__name__.lower(): game for game in Toy.__subclasses__()}  # type: ignore[type-abstract]


def offline_score(game: type[Toy], scripted: bool, steps: int = 1500) -> float:
    """The mean return of the game's script, or of random play."""
    toy, returns = game(0), []
    earned, age = np.zeros((2, AGENTS))
    for _ in range(steps):
        if scripted:
            action = toy.script()
        elif game.continuous:
            action = toy.spread(1, game.continuous)
        else:
            action = toy.rng.integers(game.branches, size=(AGENTS, len(game.branches)))
        reward, over = toy.advance(action)
        earned, age = earned + reward, age + 1
        if (over := over | (age == game.most_steps)).any():
            returns += earned[over].tolist()
            earned[over] = age[over] = 0
            toy.restart(over)
    return float(np.mean(returns))
