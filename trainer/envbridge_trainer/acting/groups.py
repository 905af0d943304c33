"""Who is in which group, while members decide at their own times, die, respawn and change over."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from envbridge_protos.steps import DecisionSteps, TerminalSteps
from envbridge_trainer.acting.episodes import Episode
from envbridge_trainer.acting.group_snapshot import ALONE, Entry, GroupSnapshot
from envbridge_trainer.data.segments import Array


@dataclass(slots=True, eq=False)
class _Group:
    key: tuple[int, int, int]  # game, team, group id
    members: dict[Episode, Entry] = field(default_factory=dict)  # each with its latest entry
    earned: float = 0.0  # the sum of all its members' own rewards so far
    size: int = 0  # with those that are hidden


@dataclass(slots=True)
class _Membership:
    group: _Group
    credited: float  # how much of the group's `earned` the agent has had, or came too late for


class Groups:
    """Sets each episode's `company`. For one message: `note` all entries, then `end`, `regroup`.

    Each reward of a member reaches each of its groupmates exactly once, however seldom they decide.
    """

    def __init__(self, keeps_observations: bool) -> None:
        self._keeps_observations = keeps_observations
        self._groups: dict[tuple[int, int, int], _Group] = {}
        self._memberships: dict[Episode, _Membership] = {}

    def note(
        self, episodes: Sequence[Episode | None], steps: DecisionSteps | TerminalSteps
    ) -> None:
        """Rewards and observations go to the group in which the agent last acted."""
        for row, (episode, reward) in enumerate(zip(episodes, steps.reward.tolist(), strict=True)):
            if episode is not None and (membership := self._memberships.get(episode)):
                membership.group.earned += reward
                membership.credited += reward
                membership.group.members[episode] = self._entry(steps, row)

    def end(self, episodes: Sequence[Episode | None]) -> None:
        """Those who join in the same message begin the group's next episode, and do not count."""
        ended = [episode for episode in episodes if episode is not None]
        groups = {m.group for m in map(self._memberships.get, ended) if m}
        members = {group: list(group.members.values()) for group in groups}
        ending = set(ended)
        goes_on = {group: not ending.issuperset(group.members) for group in groups}
        for episode in ended:
            episode.company = ALONE
            if membership := self._memberships.get(episode):
                group, reward = membership.group, self._collect(episode)
                own = group.members[episode]
                episode.company = GroupSnapshot(members[group], own, reward, goes_on[group])
                self.remove(episode)

    def regroup(self, episodes: Sequence[Episode], steps: DecisionSteps) -> None:
        """Puts the agents that are about to decide into the groups that they now name."""
        rewards = [self._collect(episode) for episode in episodes]
        for row, (episode, number) in enumerate(
            zip(episodes, steps.group_id.tolist(), strict=True)
        ):
            key = episode.game, episode.team, number
            membership = self._memberships.get(episode)
            if membership and membership.group is self._groups.get(key):
                continue
            self.remove(episode)
            if number > 0:
                group = self._groups.setdefault(key, _Group(key))
                group.members[episode] = self._entry(steps, row)
                group.size += 1
                self._memberships[episode] = _Membership(group, group.earned)
        members: dict[_Group, list[Entry]] = {}
        for episode, reward in zip(episodes, rewards, strict=True):
            if membership := self._memberships.get(episode):
                group = membership.group
                if group not in members:
                    members[group] = list(group.members.values())
                episode.company = GroupSnapshot(members[group], group.members[episode], reward)
            else:
                episode.company = GroupSnapshot(reward=reward) if reward else ALONE

    def acted(self, episodes: Sequence[Episode], continuous: Array, discrete: Array) -> None:
        if self._keeps_observations:
            for row, episode in enumerate(episodes):
                if entry := episode.company.own:
                    entry.continuous, entry.discrete = continuous[row].copy(), discrete[row].copy()

    def hide(self, episode: Episode) -> None:
        """Its groupmates stop seeing an agent, until it is heard of again."""
        if membership := self._memberships.get(episode):
            membership.group.members.pop(episode, None)
            episode.company = ALONE  # it would keep its groupmates' entries alive

    def remove(self, episode: Episode) -> None:
        if membership := self._memberships.pop(episode, None):
            group = membership.group
            group.members.pop(episode, None)
            group.size -= 1
            if not group.size:
                del self._groups[group.key]

    def _collect(self, episode: Episode) -> float:
        """What its groupmates have earned since the agent's previous entry."""
        if not (membership := self._memberships.get(episode)):
            return 0.0
        reward = membership.group.earned - membership.credited
        membership.credited = membership.group.earned
        episode.groupmates_reward += reward
        return reward

    def _entry(self, steps: DecisionSteps | TerminalSteps, row: int) -> Entry:
        # Copies, since a view would keep the whole message alive.
        sensors = steps.compact_obs if self._keeps_observations else ()
        return Entry([batch[row : row + 1].copy() for batch in sensors])
