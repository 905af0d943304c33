"""Tracks which agents are in which group, and what each sees of its groupmates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import DecisionSteps, TerminalSteps
from envbridge_trainer.acting.episodes import ALONE, GroupEntry, GroupSnapshot, TrackedEpisode
from envbridge_trainer.data import Array, Groupmates, join_observations, no_observations


@dataclass(slots=True, eq=False)
class _Group:
    key: tuple[int, int, int]  # game, team, group id
    entries: dict[TrackedEpisode, GroupEntry] = field(default_factory=dict)  # each agent's latest
    earned: float = 0.0  # the sum of all its agents' own rewards so far
    size: int = 0  # including absent agents, which have no entry


@dataclass(slots=True)
class _AgentInGroup:
    group: _Group
    credited: float  # the part of the group's `earned` that is not, or no longer, due to the agent


class Groups:
    """Sets each episode's `group_snapshot`. For one message, call `note`, `end`, then `regroup`.

    An agent's reward reaches each of its groupmates exactly once, however seldom they decide.
    """

    def __init__(self, keeps_observations: bool) -> None:
        self._keeps_observations = keeps_observations
        self.in_use = False  # until an agent names a group, there is nothing to follow
        self._groups: dict[tuple[int, int, int], _Group] = {}
        self._agents: dict[TrackedEpisode, _AgentInGroup] = {}

    def note(
        self, episodes: Sequence[TrackedEpisode | None], steps: DecisionSteps | TerminalSteps
    ) -> None:
        """Rewards and observations go to the group in which the agent last acted."""
        for row, (episode, reward) in enumerate(zip(episodes, steps.reward.tolist(), strict=True)):
            if episode is not None and (agent := self._agents.get(episode)):
                agent.group.earned += reward
                agent.credited += reward
                agent.group.entries[episode] = self._entry(steps, row)

    def end(self, episodes: Sequence[TrackedEpisode | None]) -> None:
        """Takes agents out of their groups. One that joins in the same message is no survivor."""
        ended = [episode for episode in episodes if episode is not None]
        groups = {agent.group for agent in map(self._agents.get, ended) if agent}
        entries = {group: list(group.entries.values()) for group in groups}
        ending = set(ended)
        goes_on = {group: not ending.issuperset(group.entries) for group in groups}
        for episode in ended:
            episode.group_snapshot = ALONE
            if agent := self._agents.get(episode):
                group, reward = agent.group, self._collect(episode)
                own = group.entries[episode]
                episode.group_snapshot = GroupSnapshot(entries[group], own, reward, goes_on[group])
                self.remove(episode)

    def regroup(self, episodes: Sequence[TrackedEpisode], steps: DecisionSteps) -> None:
        """Puts the agents that are about to decide into the groups that they now name."""
        rewards = [self._collect(episode) for episode in episodes]
        for row, (episode, number) in enumerate(
            zip(episodes, steps.group_id.tolist(), strict=True)
        ):
            key = episode.game, episode.team, number
            agent = self._agents.get(episode)
            if agent and agent.group is self._groups.get(key):
                continue
            self.remove(episode)
            if number > 0:
                group = self._groups.setdefault(key, _Group(key))
                group.entries[episode] = self._entry(steps, row)
                group.size += 1
                self._agents[episode] = _AgentInGroup(group, group.earned)
        entries: dict[_Group, list[GroupEntry]] = {}
        for episode, reward in zip(episodes, rewards, strict=True):
            if agent := self._agents.get(episode):
                group = agent.group
                if group not in entries:
                    entries[group] = list(group.entries.values())
                episode.group_snapshot = GroupSnapshot(
                    entries[group], group.entries[episode], reward
                )
            else:
                episode.group_snapshot = GroupSnapshot(reward=reward) if reward else ALONE

    def acted(self, episodes: Sequence[TrackedEpisode], continuous: Array, discrete: Array) -> None:
        if self._keeps_observations:
            for row, episode in enumerate(episodes):
                if entry := episode.group_snapshot.own:
                    entry.continuous, entry.discrete = continuous[row].copy(), discrete[row].copy()

    def members(self, game: int, team: int, number: int) -> Iterable[TrackedEpisode]:
        group = self._groups.get((game, team, number))
        return group.entries.keys() if group else ()

    def hide(self, episode: TrackedEpisode) -> None:
        """Leaves an absent agent out of its groupmates' snapshots until its next step."""
        if agent := self._agents.get(episode):
            agent.group.entries.pop(episode, None)
            episode.group_snapshot = ALONE  # it would keep its groupmates' entries alive

    def remove(self, episode: TrackedEpisode) -> None:
        if agent := self._agents.pop(episode, None):
            group = agent.group
            group.entries.pop(episode, None)
            group.size -= 1
            if not group.size:
                del self._groups[group.key]

    def _collect(self, episode: TrackedEpisode) -> float:
        """What its groupmates have earned since the agent's previous step."""
        if not (agent := self._agents.get(episode)):
            return 0.0
        reward = agent.group.earned - agent.credited
        agent.credited = agent.group.earned
        episode.groupmates_reward += reward
        return reward

    def _entry(self, steps: DecisionSteps | TerminalSteps, row: int) -> GroupEntry:
        # Copies, since a view would keep the whole message alive.
        sensors = steps.compact_obs if self._keeps_observations else ()
        return GroupEntry([batch[row : row + 1].copy() for batch in sensors])


def groupmate_columns(
    spec: BehaviorSpec,
    before: Sequence[GroupSnapshot],
    after: Sequence[GroupSnapshot],
    last: Sequence[GroupSnapshot],
) -> Groupmates:
    """Columns, from the snapshots before and after each transition and at each segment's end."""
    numbers: dict[GroupEntry, int] = {}
    lists = [
        [numbers.setdefault(e, len(numbers)) for e in snapshot.entries if e is not snapshot.own]
        for snapshot in (*before, *last)
    ]
    width = max(map(len, lists))
    entries = np.array([each + [-1] * (width - len(each)) for each in lists], np.int32)
    continuous = np.zeros((len(numbers), spec.action_spec.continuous_size), np.float32)
    discrete = np.zeros((len(numbers), spec.action_spec.discrete_size), np.int32)
    for entry, number in numbers.items():
        continuous[number], discrete[number] = entry.continuous, entry.discrete
    return Groupmates(
        obs=tuple(
            join_observations([entry.obs[index] for entry in numbers] or [no_observations(s.shape)])
            for index, s in enumerate(spec.observation_specs)
        ),
        continuous=continuous,
        discrete=discrete,
        entries=entries[: len(before)],
        reward=np.array([snapshot.reward for snapshot in after], np.float32),
        last_entries=entries[len(before) :],
        outlived=np.array([snapshot.outlived for snapshot in last]),
    )
