"""Keeps values that would poison the weights away from the policy and the learner."""

import copy
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np

from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import DecisionSteps, TerminalSteps
from envbridge_trainer.data.segments import Array

# For rewards, actions and memories. Its square, summed over a batch, still fits a float32.
# An observation may be any finite number, since the networks' normalizer bounds it.
LARGEST_VALUE = 1e15

Steps = TypeVar("Steps", DecisionSteps, TerminalSteps)


class Faults(NamedTuple):
    agents: list[int]  # positions in the batch
    first: str  # says who sent what


def find_faults(steps: DecisionSteps | TerminalSteps, spec: BehaviorSpec) -> Faults | None:
    """The agents that sent NaN, infinity, or a reward near it."""
    columns = [*steps.compact_obs, steps.reward, steps.group_reward]
    if all(map(_surely_sound, columns)):
        return None
    if all(map(_surely_sound, columns[-2:])) and all(np.isfinite(c).all() for c in columns[:-2]):
        return None
    names = [f"sensor {sensor.name!r}" for sensor in spec.observation_specs]
    faulty = np.zeros(len(steps), bool)
    first = ""
    for name, column in zip([*names, "reward", "group reward"], columns, strict=True):
        values = column.reshape(len(steps), -1)
        unsound = ~np.isfinite(values) if column.ndim > 1 else _unsound(values)
        if not first and unsound.any():
            row, index = np.argwhere(unsound)[0]
            place = f"index {index} of {name}" if column.ndim > 1 else f"its {name}"
            first = f"agent {steps.agent_id[row]} sent {values[row, index]:g} as {place}"
        faulty |= unsound.any(axis=1)
    return Faults(np.flatnonzero(faulty).tolist(), first) if first else None


def find_blocked_branch(steps: DecisionSteps, spec: BehaviorSpec) -> tuple[int, int] | None:
    """The first agent whose mask leaves a branch no choice, and that branch."""
    if steps.forbidden is None:
        return None
    starts = [0, *accumulate(spec.action_spec.discrete_branches[:-1])]
    blocked = np.logical_and.reduceat(steps.forbidden, starts, axis=1)
    if not blocked.any():
        return None
    row, branch = np.argwhere(blocked)[0]
    return int(steps.agent_id[row]), int(branch)


def finite(values: Array) -> Array:
    """The values, with zeros where a network has overflowed."""
    return values if _surely_sound(values) else _zeroed(values)


def zero_faults(steps: Steps) -> Steps:
    """A copy that a policy can act on."""
    clean = copy.copy(steps)
    clean.compact_obs = [np.nan_to_num(obs, posinf=0, neginf=0) for obs in steps.compact_obs]
    clean.reward, clean.group_reward = _zeroed(steps.reward), _zeroed(steps.group_reward)
    return clean


def _surely_sound(column: Array) -> bool:
    # One dot product costs a third of abs and max, and NaN fails the comparison.
    return column.dtype == np.uint8 or bool(np.vdot(column, column) < LARGEST_VALUE**2)


def _unsound(column: Array) -> Array:
    return ~(np.abs(column) <= LARGEST_VALUE)


def _zeroed(column: Array) -> Array:
    return np.where(_unsound(column), column.dtype.type(0), column)
