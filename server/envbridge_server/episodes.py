"""Follows agents through their episodes, for training, `eval` and `doctor` alike.

As in ML-Agents, a message's endings come before its decisions, whatever their order on the wire.
So an id that ends and asks in one message asks for a new episode.
"""

import copy
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.limits import Limits
from envbridge_protos.steps import BehaviorSteps, TerminalSteps

log = logging.getLogger(__name__)

# Unity sends no ending for an agent that moves to another behavior. So an agent that is silent for
# long is marked absent, and later forgotten. These four constants count messages from the agent's
# own game.
SWEEP_EVERY = 16
LEAST_PATIENCE = 32  # an agent is absent after this long; it grows if absent agents return
MOST_PATIENCE = 1_000
FORGET_AFTER = 100_000

_OVERDUE_INTERVALS = 4
_EPISODE_BYTES = 512  # about what Python needs for one, with its place in a table


@dataclass(slots=True, eq=False)
class Episode:
    """One agent, from its first decision to its ending."""

    game: int
    team: int
    first_exchange: int
    unearned_reward: float  # it came with the first decision, so it belongs to no action
    reward: float = 0.0
    group_reward: float = 0.0
    decisions: int = 1
    last_exchange: int = 0
    memory: NDArray[Any] | None = None

    @property
    def entries_held(self) -> int:
        """How many of this episode's observations the caller stores, for the memory limit."""
        return 0


E = TypeVar("E", bound=Episode)


@dataclass(slots=True)
class EpisodeChanges(Generic[E]):
    """What one message did to the episodes."""

    ended: list[E | None]  # one per ending, in order; None if its agent had made no decision
    deciding: list[E]  # one per decision, in order
    begun: list[E]
    returned: list[E]  # those that were absent, whether they now decide or end
    crowded: bool = False  # if set, call `relieve` after handling this message


@dataclass(slots=True)
class Absences(Generic[E]):
    """Episodes that have just been marked absent or forgotten. One may be in both lists."""

    absent: list[E] = field(default_factory=list)  # they may still come back
    forgotten: list[E] = field(default_factory=list)  # if they come back, it is as new episodes


@dataclass(slots=True)
class _Table(Generic[E]):
    """One team in one game, by agent id."""

    present: dict[int, E] = field(default_factory=dict)
    absent: dict[int, E] = field(default_factory=dict)  # the longest absent first
    exchange: int = 0

    def __len__(self) -> int:
        return len(self.present) + len(self.absent)


class Episodes(Generic[E]):
    """The open episodes of one behavior, in any number of games and teams.

    The limit `absent_bytes` is split into four equal parts: observations stored since the last
    `relieve`, agents that are late to decide, absent agents' episodes, and what the caller stores
    for absent agents.
    """

    def __init__(
        self,
        kind: type[E],
        behavior: str = "",
        limits: Limits | None = None,
        memory_size: int = 0,
    ) -> None:
        limits = limits or Limits()
        self.share_bytes = limits.absent_bytes // 4
        self._kind, self._behavior, self._most_agents = kind, behavior, limits.agents
        self._episode_bytes = _EPISODE_BYTES + 4 * memory_size
        self._has_memory = memory_size > 0
        self._games: dict[int, dict[int, _Table[E]]] = {}
        self._patience = LEAST_PATIENCE
        self._unchecked_entries = 0
        self._warned: set[str] = set()
        self.weigh_entries(0)

    def weigh_entries(self, entry_bytes: int) -> None:
        """Sets the size of one stored observation, as counted by `Episode.entries_held`."""
        self._entry_bytes = entry_bytes
        self._entries_per_check = self.share_bytes // (self._episode_bytes + entry_bytes)

    def follow(
        self, game: int, team: int, exchange: int, steps: BehaviorSteps
    ) -> EpisodeChanges[E]:
        """Updates the episodes from one message. Pass `steps` through `endings_first` first."""
        try:
            table = self._games[game][team]
        except KeyError:
            table = self._games.setdefault(game, {})[team] = _Table()
        table.exchange = exchange
        decisions, terminals, _ = steps
        changes: EpisodeChanges[E] = EpisodeChanges([], [], [], [])
        if len(terminals.agent_id):
            self._end(table, terminals, changes)
        present, deciding = table.present, changes.deciding
        for agent, reward, group_reward in zip(
            decisions.agent_id.tolist(),
            decisions.reward.tolist(),
            decisions.group_reward.tolist(),
            strict=True,
        ):
            if (episode := present.get(agent)) is None:
                if agent not in table.absent:
                    episode = present[agent] = self._kind(game, team, exchange, reward)
                    episode.last_exchange = exchange
                    changes.begun.append(episode)
                    deciding.append(episode)
                    continue
                episode = present[agent] = self._take_back(table, agent, changes)
            episode.reward += reward
            if group_reward:
                episode.group_reward += group_reward
            episode.decisions += 1
            episode.last_exchange = exchange
            deciding.append(episode)
        self._unchecked_entries += len(deciding)
        if self._unchecked_entries > self._entries_per_check or (
            changes.begun and len(table) > self._most_agents
        ):
            changes.crowded = True
        return changes

    def find(self, game: int, team: int, agents: NDArray[Any]) -> list[E | None]:
        """The open episode of each of these ids."""
        table = self._games.get(game, {}).get(team) or _Table()
        return [table.present.get(agent) or table.absent.get(agent) for agent in agents.tolist()]

    def continued(self, game: int, team: int, steps: BehaviorSteps) -> list[E | None]:
        """Each deciding agent's episode, or None if it begins one. Call it before `follow`."""
        episodes = self.find(game, team, steps.decisions.agent_id)
        ending = set(self.find(game, team, steps.terminals.agent_id))
        return [None if each in ending else each for each in episodes]

    def memories(self, game: int, team: int, steps: BehaviorSteps, size: int) -> NDArray[Any]:
        """The recurrent state of each deciding agent, [N, size]. Call it before `follow`."""
        episodes = self.continued(game, team, steps)
        blank = np.zeros(size, np.float32)
        return np.array([blank if e is None or e.memory is None else e.memory for e in episodes])

    def of(self, game: int) -> Iterator[E]:
        for table in self._games.get(game, {}).values():
            yield from table.absent.values()
            yield from table.present.values()

    def present(self) -> list[E]:
        """Of all games, without the absent agents'."""
        return [episode for table in self._tables() for episode in table.present.values()]

    def forget(self, game: int | None = None) -> list[E]:
        """Removes and returns the episodes of one game, or of all games."""
        games = list(self._games) if game is None else [game]
        episodes = [episode for each in games for episode in self.of(each)]
        for each in games:
            self._games.pop(each, None)
        return episodes

    def sweep(self, game: int, exchange: int) -> Absences[E]:
        """Finds the agents that have been silent for long. Call it every `SWEEP_EVERY` messages."""
        found: Absences[E] = Absences()
        since = exchange - self._patience
        for table in self._games.get(game, {}).values():
            table.exchange = exchange
            if silent := [a for a, each in table.present.items() if each.last_exchange <= since]:
                self._set_aside(table, silent, found)
            while table.absent:
                agent, episode = next(iter(table.absent.items()))
                if exchange - episode.last_exchange < FORGET_AFTER:
                    break
                found.forgotten.append(table.absent.pop(agent))
            if self._has_memory:
                for episode in table.present.values():
                    if exchange - episode.last_exchange >= SWEEP_EVERY:
                        _own_memory(episode)
        if found.absent:
            self._limit_absent(found)
        return found

    def relieve(self) -> Absences[E]:
        """Marks agents absent or forgets them, to meet the limits `agents` and `absent_bytes`."""
        found: Absences[E] = Absences()
        self._unchecked_entries = 0
        overdue = [(table, _overdue(table)) for table in self._tables()]
        held = sum(
            self._episode_bytes + self._entry_bytes * table.present[agent].entries_held
            for table, agents in overdue
            for agent in agents
        )
        for table, agents in overdue:
            if held > self.share_bytes:
                self._set_aside(table, agents, found)
            if len(table) > self._most_agents:
                self._limit_agents(table, found)
        self._limit_absent(found)
        return found

    def warn(self, limit: str) -> None:
        """Says, once, that silent agents have reached this limit."""
        if limit not in self._warned:
            self._warned.add(limit)
            log.warning(
                "So many agents of %s have fallen silent with no ending that those absent longest "
                "are let go. End their episodes, or raise `%s` under `limits` in the config.",
                *(self._behavior, limit),
            )

    def _tables(self) -> list[_Table[E]]:
        return [table for teams in self._games.values() for table in teams.values()]

    def _end(self, table: _Table[E], terminals: TerminalSteps, changes: EpisodeChanges[E]) -> None:
        columns = terminals.agent_id, terminals.reward, terminals.group_reward
        for agent, reward, group_reward in zip(*(each.tolist() for each in columns), strict=True):
            episode = table.present.pop(agent, None)
            if episode is None and agent in table.absent:
                episode = self._take_back(table, agent, changes)
            if episode is not None:
                episode.reward += reward
                episode.group_reward += group_reward
            changes.ended.append(episode)

    def _take_back(self, table: _Table[E], agent: int, changes: EpisodeChanges[E]) -> E:
        """An absent agent has returned, so others may now be silent for twice as long as it was."""
        episode = table.absent.pop(agent)
        silence = table.exchange - episode.last_exchange
        self._patience = min(MOST_PATIENCE, max(self._patience, 2 * silence))
        changes.returned.append(episode)
        return episode

    def _set_aside(self, table: _Table[E], agents: list[int], found: Absences[E]) -> None:
        for agent in sorted(agents, key=lambda agent: table.present[agent].last_exchange):
            episode = table.absent[agent] = table.present.pop(agent)
            _own_memory(episode)
            found.absent.append(episode)

    def _limit_agents(self, table: _Table[E], found: Absences[E]) -> None:
        self.warn("agents")
        agents = table.absent | table.present
        by_absence = sorted(agents, key=lambda agent: agents[agent].last_exchange)
        # A quarter more than needed, so that this sort is rare.
        for agent in by_absence[: len(agents) - self._most_agents + self._most_agents // 4]:
            found.forgotten.append(table.absent.pop(agent, None) or table.present.pop(agent))

    def _limit_absent(self, found: Absences[E]) -> None:
        """The game with the most absent agents loses them first."""
        tables = self._tables()
        excess = sum(len(each.absent) for each in tables) - self.share_bytes // self._episode_bytes
        while excess > 0:
            self.warn("absent_bytes")
            absent = max((table.absent for table in tables), key=len)
            oldest = list(islice(absent, excess))
            found.forgotten += map(absent.pop, oldest)
            excess -= len(oldest)


def endings_first(steps: BehaviorSteps) -> BehaviorSteps:
    """The steps as if each ending had been sent before its agent's decision.

    An agent that asked and then ended left some of the old episode's reward with the request.
    ML-Agents loses that reward; here it moves to the ending.
    """
    if steps.ended_after_deciding is None:
        return steps
    decisions, terminals = copy.copy(steps.decisions), copy.copy(steps.terminals)
    for batch in (decisions, terminals):
        batch.reward, batch.group_reward = batch.reward.copy(), batch.group_reward.copy()
    for row in np.flatnonzero(steps.ended_after_deciding):
        request = decisions.agent_id_to_index[int(terminals.agent_id[row])]
        terminals.reward[row] += decisions.reward[request]
        terminals.group_reward[row] += decisions.group_reward[request]
        decisions.reward[request] = decisions.group_reward[request] = 0
    return BehaviorSteps(decisions, terminals)


def _overdue(table: _Table[E]) -> list[int]:
    """The agents that have been silent for several times their own mean interval."""
    return [
        agent
        for agent, each in table.present.items()
        if (table.exchange - each.last_exchange) * max(1, each.decisions - 1)
        > _OVERDUE_INTERVALS * (each.last_exchange - each.first_exchange)
    ]


def _own_memory(episode: Episode) -> None:
    """A view would keep the memories of its whole batch alive."""
    if episode.memory is not None and episode.memory.base is not None:
        episode.memory = episode.memory.copy()
