"""What is kept of each agent between its decisions, and of its episode when that ends."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from envbridge_server.episodes import Episode
from envbridge_trainer.acting.policy import ActingPolicy
from envbridge_trainer.data import Array

_serials = itertools.count()


@dataclass(slots=True, eq=False)
class GroupEntry:
    """One observation of an agent in a group, and its action. A final observation has none."""

    obs: list[Array]  # per sensor, [1, ...]
    continuous: Array | int = 0
    discrete: Array | int = 0


@dataclass(slots=True, eq=False)
class GroupSnapshot:
    """An agent's group at one of its steps. The snapshots of groupmates share their entries."""

    entries: Sequence[GroupEntry] = ()  # the latest of each agent in the group
    own: GroupEntry | None = None
    reward: float = 0.0  # what the others have earned since the agent's previous decision
    outlived: bool = False  # the agent's episode has ended, and its group goes on


ALONE = GroupSnapshot()


@dataclass(eq=False)
class Opponent:
    """A frozen policy in self-play."""

    policy: ActingPolicy
    serial: int  # as in `TeamPolicies`
    learning_side: int  # the one that it plays against


@dataclass(slots=True, eq=False)
class TrackedEpisode(Episode):
    """An episode in progress, with its open segment and its group."""

    serial: int = field(default_factory=_serials.__next__)
    # The open segment's rows. The last is the pending decision, whose reward has not come yet.
    rows: list[int] = field(default_factory=list)
    group_snapshot: GroupSnapshot = ALONE  # at its latest step, if groups are tracked
    groupmates_reward: float = 0.0
    opponent: Opponent | None = None  # it plays in place of the current policy, unrecorded

    @property
    def entries_held(self) -> int:
        return len(self.rows)


class Outcome(NamedTuple):
    """An episode that the game has ended."""

    reward: float
    group_reward: float
    transitions: int
    final_reward: float = 0.0  # of the last step, with the group's
    interrupted: bool = False
    outlived: bool = False  # its group went on without it
    groupmates_reward: float = 0.0

    @property
    def total(self) -> float:
        return self.reward + self.group_reward
