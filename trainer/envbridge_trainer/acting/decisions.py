"""One behavior's waiting agents from all games as one batch, and what a policy makes of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.steps import DecisionSteps
from envbridge_trainer.interface.messages import Weights
from envbridge_trainer.interface.segments import Array, join_observations


class Choice(NamedTuple):
    """A policy's decisions for N agents."""

    for_game: ActionBuffers
    continuous: Array  # [N, c], as sampled
    memory: Array | None  # [N, M], after deciding


class ActingPolicy(Protocol):
    """A policy as the actor sees it: arrays in, arrays out."""

    @property
    def memory_size(self) -> int: ...

    @property
    def version(self) -> int: ...

    def choose(
        self, obs: Sequence[Array], forbidden: Array | None, memory: Array | None
    ) -> Choice: ...


class LoadablePolicy(ActingPolicy, Protocol):
    def load(self, weights: Weights) -> None: ...


@dataclass(frozen=True)
class Requests:
    obs: Sequence[Array]
    forbidden: Array | None

    @staticmethod
    def join(batches: Sequence[DecisionSteps]) -> "Requests":
        if len(batches) == 1:
            return Requests(batches[0].compact_obs, batches[0].forbidden)
        sensors = zip(*(batch.compact_obs for batch in batches), strict=True)
        return Requests([join_observations(sensor) for sensor in sensors], _join_masks(batches))


def _join_masks(batches: Sequence[DecisionSteps]) -> Array | None:
    masks = [batch.forbidden for batch in batches]
    choices = next((mask.shape[1] for mask in masks if mask is not None), None)
    if choices is None:
        return None
    return np.concatenate(
        [
            np.zeros((len(batch), choices), bool) if mask is None else mask
            for batch, mask in zip(batches, masks, strict=True)
        ]
    )
