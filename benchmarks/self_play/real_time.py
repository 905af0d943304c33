"""Games of discs that push each other, in which both sides move at once.

Points are complex numbers. The second side sees the field turned by half a circle.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from envbridge_client import Game, OnnxPolicy, Sensor

_AGENTS, _JUDGED_GAMES, _MOST_STEPS = 32, 1000, 100
_RADIUS = 0.12


class Discs(ABC):
    """Many fields. Each has the first side's players, the second's, and then any balls."""

    players: ClassVar[int]  # on each side
    balls: ClassVar[int] = 0
    continuous: ClassVar[int] = 0
    branches: ClassVar[tuple[int, ...]] = ()

    def __init__(self, fields: int, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self.place, self.speed = np.zeros((2, fields, 2 * self.players + self.balls), complex)
        self.age = np.zeros(fields, int)
        self.restart(np.arange(fields))

    @abstractmethod
    def results(self) -> np.ndarray:
        """1 where the first side has won, -1 where the second has, and otherwise 0."""

    def restart(self, fields: np.ndarray) -> None:
        self.place[fields] = self._rng.uniform(-0.5, 0.5, (*self.place[fields].shape, 2)) @ [1, 1j]
        self.speed[fields], self.age[fields] = 0, 0

    def seen(self, side: int) -> np.ndarray:
        """A row for each of its players: its own place, the others' from there, and all speeds."""
        count, rows = self.players, []
        for player in range(count):
            own = side * count + np.roll(np.arange(count), -player)
            others = (1 - side) * count + np.arange(count)
            order = [*own, *others, *range(2 * count, 2 * count + self.balls)]
            place, speed = (each[:, order] * (1 - 2 * side) for each in (self.place, self.speed))
            points = np.hstack([place[:, :1], place[:, 1:] - place[:, :1], 10 * speed])
            rows.append(np.hstack([points.real, points.imag]))
        return np.stack(rows, 1).reshape(len(self.place) * count, -1).astype(np.float32)

    def advance(self, actions: list[np.ndarray]) -> None:
        first, second = ((each - bool(self.branches)) @ [1, 1j] for each in actions)
        push = np.hstack([first.reshape(-1, self.players), -second.reshape(-1, self.players)])
        self.speed[:, : 2 * self.players] += 0.012 * push / np.abs(push).clip(1)
        offset = self.place[:, :, None] - self.place[:, None]
        overlap = (2 * _RADIUS - np.abs(offset)).clip(0)
        self.speed += 0.5 * (overlap * offset / np.abs(offset).clip(1e-9)).sum(2)
        self.speed *= 0.9
        self.place += self.speed
        self.age += 1


class Sumo(Discs):
    """One against one, with continuous actions: stay in a ring that shrinks."""

    players, continuous = 1, 2

    def results(self) -> np.ndarray:
        first, second = np.abs(self.place).T
        is_over = np.maximum(first, second) > 1 - 0.009 * self.age
        return np.asarray(is_over * np.sign(second - first))

    def seen(self, side: int) -> np.ndarray:
        return np.column_stack([super().seen(side), self.age / _MOST_STEPS]).astype(np.float32)


class Football(Discs):
    """Two against two, in groups: push the ball over the other side's line."""

    players, balls, branches = 2, 1, (3, 3)

    def results(self) -> np.ndarray:
        ball = self.place[:, -1].real
        return np.asarray((np.abs(ball) > 0.9) * np.sign(ball))

    def advance(self, actions: list[np.ndarray]) -> None:
        super().advance(actions)
        inside = self.place.real.clip(-1, 1) + 1j * self.place.imag.clip(-0.6, 0.6)
        self.speed -= 1.5 * (self.place - inside)
        self.place = inside


class Pitch:
    """Trains one of those games, and judges a model by its games against an earlier one."""

    def __init__(self, kind: type[Discs], game: Game) -> None:
        self._game, self._discs = game, kind(_AGENTS // (2 * kind.players), game.seed)
        sensors = [Sensor.vector(self._discs.seen(0).shape[1])]
        actions = {"continuous": kind.continuous, "branches": kind.branches}
        self._sides = [game.add_behavior("Player", sensors, team=i, **actions) for i in (0, 1)]
        self._fields = np.arange(_AGENTS // 2) // kind.players  # of each side's agents
        self._groups = [(1 + side + 2 * self._fields) * (kind.players > 1) for side in (0, 1)]

    def advance(self) -> int:
        discs = self._discs
        for side, agents in enumerate(self._sides):
            agents.request(discs.seen(side), group=self._groups[side])
        self._game.step()
        given = [agents.actions for agents in self._sides]
        discs.advance([each.continuous if discs.continuous else each.discrete for each in given])
        results = discs.results()
        over = (results != 0) | (discs.age >= _MOST_STEPS)
        if len(ids := np.flatnonzero(over[self._fields])):
            won = results[self._fields[ids]]
            for side, agents in enumerate(self._sides):
                paid = {"group_reward" if discs.players > 1 else "reward": won * (1 - 2 * side)}
                group = self._groups[side][ids]
                agents.end(
                    discs.seen(side)[ids], ids=ids, interrupted=won == 0, group=group, **paid
                )
            discs.restart(np.flatnonzero(over))
        return _AGENTS

    def judge(self, model: OnnxPolicy, earlier: OnnxPolicy) -> str:
        """The games are symmetric, so the sides need no swap."""
        discs, results = type(self._discs)(_JUDGED_GAMES, 0), np.zeros(_JUDGED_GAMES)
        memories: list[np.ndarray | None] = [None, None]
        for _ in range(_MOST_STEPS):
            actions = []
            for side, player in enumerate([model, earlier]):
                given, memories[side] = player.act([discs.seen(side)], memory=memories[side])
                actions.append(given.continuous if discs.continuous else given.discrete)
            discs.advance(actions)
            results = np.where(results == 0, discs.results(), results)
        points, margin = (1 + results.mean()) / 2, results.std() / np.sqrt(_JUDGED_GAMES)
        return f"takes {points:.0%} ± {margin:.0%} of the points from half as many steps"
