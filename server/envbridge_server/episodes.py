"""Follows agents through their episodes, for handlers that measure a game and learn nothing."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.steps import BehaviorSteps, TerminalSteps


@dataclass(slots=True, eq=False)
class Episode:
    """One agent, from its first decision. A reward on that decision belongs to no action."""

    unearned_reward: float
    reward: float = 0.0
    group_reward: float = 0.0
    decisions: int = 0
    last_exchange: int = 0
    memory: NDArray[Any] | None = None


class News(NamedTuple):
    """What one message did to the episodes."""

    deciding: list[Episode]  # one per decision, in order
    begun: list[Episode]
    ended: list[Episode]
    stray_endings: int  # of agents that had made no decision


class Episodes:
    """The open episodes of one behavior and team, in any number of games."""

    def __init__(self) -> None:
        self._games: dict[Hashable, dict[int, Episode]] = {}

    def follow(self, game: Hashable, exchange: int, steps: BehaviorSteps) -> News:
        agents = self._games.setdefault(game, {})
        decisions, terminals, late = steps
        late = np.zeros(len(terminals), bool) if late is None else late
        ended, begun, deciding = _end(agents, terminals, ~late), [], []
        for agent, reward, group_reward in zip(
            decisions, decisions.reward.tolist(), decisions.group_reward.tolist(), strict=True
        ):
            if (episode := agents.get(agent)) is None:
                episode = agents[agent] = Episode(unearned_reward=reward)
                begun.append(episode)
            else:
                episode.reward += reward
                episode.group_reward += group_reward
            episode.decisions += 1
            episode.last_exchange = exchange
            deciding.append(episode)
        ended += _end(agents, terminals, late)
        return News(deciding, begun, ended, len(terminals) - len(ended))

    def silent(self, game: Hashable, since: float) -> list[int]:
        """The agents in mid-episode that were last heard of by that exchange."""
        agents = self._games.get(game, {})
        return [agent for agent, episode in agents.items() if episode.last_exchange <= since]

    def abandon(self, game: Hashable, since: float = math.inf) -> list[Episode]:
        """Forgets a game's open episodes, or only the silent ones."""
        return [self._games[game].pop(agent) for agent in self.silent(game, since)]


def _end(
    agents: dict[int, Episode], terminals: TerminalSteps, chosen: NDArray[np.bool_]
) -> list[Episode]:
    ended = []
    for row in np.flatnonzero(chosen):
        if episode := agents.pop(int(terminals.agent_id[row]), None):
            episode.reward += float(terminals.reward[row])
            episode.group_reward += float(terminals.group_reward[row])
            ended.append(episode)
    return ended
