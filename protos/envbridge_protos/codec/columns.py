"""Where both decoders meet: columns over all of a behavior's entries, split into steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.codec.behavior import BehaviorLayout
from envbridge_protos.steps import BehaviorSteps, DecisionSteps, TerminalSteps


class Columns(NamedTuple):
    """One row per entry, in wire order. `done` and `interrupted` count by their truth."""

    obs: list[NDArray[Any]]
    reward: NDArray[np.float32]
    agent_id: NDArray[np.int32]
    group_id: NDArray[np.int32]
    group_reward: NDArray[np.float32]
    done: Sequence[object]
    interrupted: Sequence[object]
    masks: Sequence[bytes | None]
    """A byte per choice, or nothing where the agent sent no mask."""


def split_steps(columns: Columns, layout: BehaviorLayout) -> BehaviorSteps:
    obs, reward, ids, group_id, group_reward, done, interrupted, masks = columns
    terminals, ended_after_deciding = layout.no_terminals, None
    if any(done):
        ended = [row for row, flag in enumerate(done) if flag]
        rows = np.array(ended)
        terminals = TerminalSteps(
            [array.take(rows, 0) for array in obs],
            reward[rows],
            np.array([bool(interrupted[row]) for row in ended]),
            ids[rows],
            group_id[rows],
            group_reward[rows],
        )
        if len(ended) == len(done):
            return BehaviorSteps(layout.no_decisions, terminals)
        deciding = [row for row, flag in enumerate(done) if not flag]
        if deciding[0] < ended[-1]:
            ended_after_deciding = _ended_after_deciding(ids.tolist(), deciding, ended)
        rows = np.array(deciding)
        obs = [array.take(rows, 0) for array in obs]
        reward, ids = reward[rows], ids[rows]
        group_id, group_reward = group_id[rows], group_reward[rows]
        masks = [masks[row] for row in deciding] if any(masks) else ()

    forbidden = None
    if any(masks):
        allow_all = bytes(layout.mask_size)
        joined = b"".join([mask or allow_all for mask in masks])
        forbidden = np.frombuffer(joined, np.bool_).reshape(len(ids), -1)
    branches = layout.spec.action_spec.discrete_branches
    decisions = DecisionSteps(
        obs, reward, ids, None, group_id, group_reward, forbidden=forbidden, branches=branches
    )
    return BehaviorSteps(decisions, terminals, ended_after_deciding)


def _ended_after_deciding(
    ids: list[int], deciding: list[int], ended: list[int]
) -> NDArray[np.bool_] | None:
    first_decision = {ids[row]: row for row in reversed(deciding)}
    late = [first_decision.get(ids[row], row) < row for row in ended]
    return np.array(late) if any(late) else None
