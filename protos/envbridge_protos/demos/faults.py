"""Says what is wrong with a recording's values. Records count from 1, and the rest from 0."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from envbridge_protos.demos.recording import DemoRecording

_MOST_VALUES_NAMED = 5
_LARGEST_ACTION = 1.001


def find_faults(recording: DemoRecording) -> list[str]:
    """Everything that the file alone shows, one sentence each."""
    faults = [f"{text[0].upper()}{text[1:]}" for text in recording.damage]
    if not recording.closed:
        faults.append("It was never closed, as after a crash, so its last episode may be missing.")
    if len(recording) and not len(recording.decisions):
        faults.append(
            "It holds no decision with the record after it, so there is nothing to learn."
        )
    branches = recording.spec.action_spec.discrete_branches
    rewards = np.column_stack([recording.reward, recording.group_reward])
    if not (finite := np.isfinite(rewards).all(1)).all():
        faults.append(f"The reward is NaN or infinite in {_count_records(~finite)}.")
    masks = recording.forbidden.shape[1]
    if masks not in (0, sum(branches)) and not recording.branches_guessed:
        faults.append(
            f"Its masks are ignored: they have {masks} values for {sum(branches)} choices."
        )
    return [
        *faults,
        *stray_choices(recording, branches),
        *non_finite_values(recording),
        *oversized_actions(recording),
    ]


def stray_choices(recording: DemoRecording, branches: Sequence[int]) -> list[str]:
    """A sentence for each branch that holds values which are none of its choices."""
    faults = []
    for branch, size in enumerate(branches):
        column = recording.stored_actions.discrete[:, branch]
        stray = (column < 0) | (column >= size)
        values = np.unique(column[stray])
        parts = [f"{v} in {_count_records(column == v)}" for v in values[:_MOST_VALUES_NAMED]]
        if (others := np.isin(column, values[_MOST_VALUES_NAMED:])).any():
            parts.append(f"other values in {_count_records(others)}")
        if parts:
            faults.append(
                f"Discrete branch {branch} has the choices 0 to {size - 1}, but holds "
                f"{', '.join(parts)}."
            )
    return faults


def non_finite_values(recording: DemoRecording) -> list[str]:
    """A sentence for each sensor, and for the continuous actions, that holds NaN or infinity."""
    sensors = enumerate(recording.spec.observation_specs)
    names = [f"sensor {i} {sensor.name!r}" for i, sensor in sensors] + ["the continuous actions"]
    faults = []
    for name, column in zip(
        names, [*recording.obs, recording.stored_actions.continuous], strict=True
    ):
        if column.dtype != np.uint8 and (wrong := ~np.isfinite(column)).any():
            wrong = wrong.reshape(len(column), -1)
            faults.append(
                f"Values of {name} are NaN or infinite in {_count_records(wrong.any(1))}, first at "
                f"index {np.argwhere(wrong)[0, 1]}."
            )
    return faults


def oversized_actions(recording: DemoRecording) -> list[str]:
    """One sentence, if any continuous action lies outside -1 to 1."""
    actions = recording.stored_actions.continuous
    sizes = np.where(np.isfinite(actions), np.abs(actions), 0)
    if not (large := sizes > _LARGEST_ACTION).any():
        return []
    return [
        f"Continuous actions lie outside -1 to 1 in {_count_records(large.any(1))}, with "
        f"actions of size {sizes.max():g} at index {sizes.max(0).argmax()}."
    ]


def _count_records(which: ArrayLike) -> str:
    marked = np.asarray(which)
    return (
        f"{marked.sum():,} of {len(marked):,} records (the first is number {marked.argmax() + 1:,})"
    )
