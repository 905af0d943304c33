"""An agent's groupmates at one moment, and how many such moments become columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.data.segments import Array, Groupmates, join_observations


@dataclass(slots=True, eq=False)
class Entry:
    """What one member saw, and what it did about it. An ending has no action."""

    obs: list[Array]  # per sensor, [1, ...]
    continuous: Array | int = 0
    discrete: Array | int = 0


@dataclass(slots=True, eq=False)
class GroupSnapshot:
    """Goes with one row of a segment. Entries are shared, and live as long as a row needs them."""

    members: Sequence[Entry] = ()  # the whole group
    own: Entry | None = None
    reward: float = 0.0  # the others', since the agent's previous decision
    outlived: bool = False


ALONE = GroupSnapshot()


def groupmates(
    spec: BehaviorSpec,
    before: Sequence[GroupSnapshot],
    after: Sequence[GroupSnapshot],
    last: Sequence[GroupSnapshot],
) -> Groupmates:
    """From the rows before and after each transition, and the last row of each segment."""
    numbers: dict[Entry, int] = {}
    lists = [
        [numbers.setdefault(e, len(numbers)) for e in company.members if e is not company.own]
        for company in (*before, *last)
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
        reward=np.array([company.reward for company in after], np.float32),
        last_entries=entries[len(before) :],
        outlived=np.array([company.outlived for company in last]),
    )


def no_observations(shape: Sequence[int]) -> Array:
    """An empty batch of a sensor's most compact type."""
    return np.zeros((0, *shape), np.uint8 if len(shape) == 3 else np.float32)
