"""Scenes for groups and for teams: a sacrifice that pays only the others, and a duel."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from envbridge_client.mock.scene import Array, Outcome, Scene, ppo_config
from envbridge_client.sensors import Sensor
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.specs import ActionSpec

_GROUP_SIZE = 3
_ROUND = 3  # decisions: the charge, the burning fuse, and one without the bomber
_COST, _PRIZE = 0.1, 1.55  # to the bomber, and to each survivor: 1 a head
_ROUNDS_JUDGED = 100

_LARGEST_PILE = 15
_MOST_TAKEN = 3
_MOVES_JUDGED = 32  # for each size of the pile


class Sacrifice(Scene):
    """One of three must give itself up to open a door, and is gone before its group is paid."""

    name = "sacrifice"
    behavior = "Comrade"
    actions = ActionSpec(0, (2,))  # wait, or charge the door and die
    target = 0.9
    default_agents = 48

    def build(self) -> None:
        self.sensors = [Sensor.vector(3)]  # it has the bomb, the door is open, the time
        self.config = ppo_config(learning_rate=0.003, gamma=0.99) | {"trainer_type": "poca"}
        self.group, self.seat = np.divmod(np.arange(self.agents), _GROUP_SIZE)
        count = self.group[-1] + 1
        self.alive = np.ones(self.agents, bool)
        self.bomber = np.zeros(count, np.int64)
        self.open = np.zeros(count, bool)
        self.time = np.zeros(count, np.int64)
        self._results: deque[float] = deque(maxlen=_ROUNDS_JUDGED)

    def groups(self) -> Array:
        return np.asarray(self.group + 1)

    def present(self, tick: int) -> Array:
        return self.alive

    def begin(self, rows: Array) -> None:
        self._begin_round(np.unique(self.group[rows]))

    def observe(self) -> list[Array]:
        columns = self._has_bomb(), self.open[self.group], self.time[self.group] / _ROUND
        return [np.stack(columns, 1, dtype=np.float32)]

    def forbidden(self) -> Array:
        """Only the one with the bomb can charge, and only at the start."""
        may_charge = self._has_bomb() & (self.time[self.group] == 0)
        return np.stack([np.zeros_like(may_charge), ~may_charge], 1)

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        charges = decided & (discrete[:, 0] == 1)
        self.alive = self.alive & ~(self._has_bomb() & self.open[self.group])
        self.open[self.group[charges]] = True
        self.time += 1
        over = self.time == _ROUND
        survivors = np.bincount(self.group, self.alive)
        prize = _PRIZE * (over & self.open)
        sizes = np.bincount(self.group)
        self._results.extend(((prize * survivors - _COST * self.open) / sizes)[over])
        self._begin_round(np.flatnonzero(over & (survivors == 0)))  # no one is left to end it
        return Outcome(-_COST * charges, over[self.group], prize[self.group])

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        charges = (obs[0][:, 0] == 1) & (obs[0][:, 2] == 0)
        return ActionBuffers(np.zeros((len(ids), 0)), charges[:, None].astype(np.int32))

    def own_score(self) -> float:
        """The mean reward over whole rounds, since a charger's episode ends before the others'."""
        return float(np.mean(self._results)) if self._results else 0.0

    def _has_bomb(self) -> Array:
        return np.asarray(self.seat == self.bomber[self.group])

    def _begin_round(self, groups: Array) -> None:
        self.bomber[groups] = self.rng.integers(_GROUP_SIZE, size=len(groups))
        self.open[groups], self.time[groups] = False, 0
        self.alive = self.alive | np.isin(self.group, groups)


class _NimPlayer(Scene):
    """One team's side of the tables, which the first team's scene holds."""

    name = "nim"
    behavior = "Nim"
    actions = ActionSpec(0, (_MOST_TAKEN,))
    target = 0.85
    tables: "Nim"

    def build(self) -> None:
        self.sensors = [Sensor.vector(_LARGEST_PILE)]
        self_play: dict[str, Any] = {"save_steps": 500, "swap_steps": 250, "team_change": 2500}
        self.config = ppo_config(learning_rate=0.003, gamma=0.99) | {"self_play": self_play}
        self.owed = np.zeros(self.agents)  # the result of a game that is over
        self._moves = np.zeros((_LARGEST_PILE + 1, _MOVES_JUDGED), np.int64)  # the latest, by pile
        self._move_counts = np.zeros(_LARGEST_PILE + 1, np.int64)

    def begin(self, rows: Array) -> None:
        """The pile says all there is to know, so a game may be joined at any point."""

    def deciding(self, tick: int) -> Array:
        return np.asarray((self.tables.turn == self.team) & (self.tables.piles > 0))

    def observe(self) -> list[Array]:
        return [(self.tables.piles[:, None] == np.arange(1, _LARGEST_PILE + 1)).astype(np.float32)]

    def forbidden(self) -> Array:
        return np.asarray(np.arange(1, _MOST_TAKEN + 1) > self.tables.piles[:, None])

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        rows = np.flatnonzero(decided)
        taken = discrete[rows, 0] + 1
        for pile, count in zip(self.tables.piles[rows], taken, strict=True):
            self._moves[pile, self._move_counts[pile] % _MOVES_JUDGED] = count
            self._move_counts[pile] += 1
        self.tables.move(self.team, rows, taken)
        result, self.owed = self.owed, np.zeros(self.agents)
        return Outcome(result, result != 0)

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        """Leaves a multiple of four, if it can."""
        taken = np.maximum(1, (obs[0].argmax(1) + 1) % (_MOST_TAKEN + 1))
        return ActionBuffers(np.zeros((len(ids), 0)), taken[:, None] - 1)

    def chance_against_master(self) -> float:
        """How often this side's latest moves would beat flawless play, from a winning start.

        The master punishes any slip, and takes a random number while it has no winning move.
        """
        period = _MOST_TAKEN + 1
        chances: dict[int, float] = {}
        for pile in range(1, _LARGEST_PILE + 1):
            if right := pile % period:
                replies = [chances.get(pile - right - n, 1.0) for n in range(1, period)]
                made = min(_MOVES_JUDGED, max(1, self._move_counts[pile]))
                chances[pile] = float(np.sum(self._moves[pile] == right) / made * np.mean(replies))
        return float(np.mean([chance for pile, chance in chances.items() if pile > period]))


class _SecondPlayer(_NimPlayer):
    team = 1


class Nim(_NimPlayer):
    """Two teams take turns to take 1 to 3 stones, and the last stone wins. For self-play.

    Rewards cancel out, so the score is how the better team would do against a flawless player,
    whom neither meets.
    """

    def __init__(self, agents: int | None = None) -> None:
        super().__init__(agents)
        self._sides = self, _SecondPlayer(self.agents)
        for side in self._sides:
            side.tables = self

    def parts(self) -> Sequence[Scene]:
        return self._sides

    def build(self) -> None:
        super().build()
        self.piles = np.zeros(self.agents, np.int64)
        self.turn = np.zeros(self.agents, np.int64)

    def present(self, tick: int) -> None:
        """Deals anew where both sides have had their result."""
        rows = np.flatnonzero((self.piles == 0) & (self.owed == 0) & (self._sides[1].owed == 0))
        self.piles[rows] = self.rng.integers(1, _LARGEST_PILE + 1, len(rows))
        self.turn[rows] = self.rng.integers(2, size=len(rows))

    def move(self, team: int, rows: Array, taken: Array) -> None:
        self.piles[rows] -= taken
        self.turn[rows] = 1 - team
        won = rows[self.piles[rows] == 0]
        self._sides[team].owed[won], self._sides[1 - team].owed[won] = 1, -1

    def own_score(self) -> float:
        return max(side.chance_against_master() for side in self._sides)
