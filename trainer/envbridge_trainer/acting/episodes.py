"""What is kept of each agent between its decisions."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from envbridge_server import episodes
from envbridge_trainer.acting.group_snapshot import ALONE, GroupSnapshot

_serials = itertools.count()


@dataclass(slots=True, eq=False)
class Episode(episodes.Episode):
    """With what training needs besides."""

    serial: int = field(default_factory=_serials.__next__)
    # The open segment. Its last row is the pending decision, whose reward has not come yet.
    rows: list[int] = field(default_factory=list)
    company: GroupSnapshot = ALONE  # at its latest entry, where groups are followed
    groupmates_reward: float = 0.0

    @property
    def entries_held(self) -> int:
        return len(self.rows)


class Outcome(NamedTuple):
    """An episode that the game has ended."""

    reward: float
    group_reward: float
    transitions: int
    final_reward: float = 0.0  # of the last step, with the group's: who won
    interrupted: bool = False
    outlived: bool = False  # its group went on without it
    groupmates_reward: float = 0.0
