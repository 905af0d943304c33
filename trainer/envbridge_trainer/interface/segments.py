"""Experience as columns."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.steps import widen

Array = NDArray[Any]


@dataclass(frozen=True)
class Segments:
    """S stretches of one behavior's episodes, end to end, with N transitions in all.

    A segment is one agent's consecutive decisions. Those of one episode arrive in order.
    """

    obs: tuple[Array, ...]  # per sensor, [N, ...]; raw, and 8-bit where that is exact
    forbidden: Array  # [N, choices]
    memory: Array  # [N, M], the policy's, before each decision
    continuous: Array  # [N, c], as sampled: not clipped or scaled for the game
    discrete: Array  # [N, b]
    reward: Array  # [N], earned since that action
    group_reward: Array  # [N]
    group: Array  # [N], 0 for none
    exchange: Array  # [N], the number of the game's message that asked
    version: Array  # [N], of the weights that decided

    lengths: Array  # [S]
    last_obs: tuple[Array, ...]  # per sensor, [S, ...]; never the next episode's
    terminated: Array  # [S], nothing follows; any other segment bootstraps from last_obs
    episode_over: Array  # [S], no later segment will continue it
    episode: Array  # [S], unique in one actor
    game: Array  # [S]
    team: Array  # [S]

    def __len__(self) -> int:
        return len(self.reward)

    @staticmethod
    def join(parts: Sequence["Segments"]) -> "Segments":
        columns: dict[str, Any] = {}
        for field in fields(Segments):
            values = [getattr(part, field.name) for part in parts]
            if isinstance(values[0], tuple):
                columns[field.name] = tuple(map(join_observations, zip(*values, strict=True)))
            else:
                columns[field.name] = np.concatenate(values)
        return Segments(**columns)


def join_observations(batches: Sequence[Array]) -> Array:
    """One sensor's batches as one, which stays 8-bit only if all of them are."""
    if len(batches) == 1:
        return batches[0]
    if any(batch.dtype != batches[0].dtype for batch in batches):
        batches = [widen(batch) for batch in batches]
    return np.concatenate(batches)
