"""One behavior's waiting agents from all games as one batch, and what a policy makes of it."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

import numpy as np

from envbridge_protos.actions import ActionBuffers
from envbridge_trainer.data.segments import Array, join_observations
from envbridge_trainer.data.weights import Weights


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


class Request(NamedTuple):
    """What a policy needs to decide for N agents."""

    obs: Sequence[Array]
    forbidden: Array | None
    memory: Array | None


def choose_together(policy: ActingPolicy, requests: Sequence[Request]) -> list[Choice]:
    """Each request's share of one forward pass."""
    if len(requests) < 2:
        return [policy.choose(*request) for request in requests]
    sizes = [len(request.obs[0]) for request in requests]
    obs, masks, memories = zip(*requests, strict=True)
    whole = policy.choose(
        [join_observations(sensor) for sensor in zip(*obs, strict=True)],
        _join_masks(masks, sizes),
        np.concatenate(memories) if policy.memory_size else None,
    )
    return [_share(whole, slice(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


def _share(whole: Choice, rows: slice) -> Choice:
    actions = ActionBuffers(whole.for_game.continuous[rows], whole.for_game.discrete[rows])
    memory = None if whole.memory is None else whole.memory[rows]
    return Choice(actions, whole.continuous[rows], memory)


def _join_masks(masks: Sequence[Array | None], sizes: Sequence[int]) -> Array | None:
    choices = next((mask.shape[1] for mask in masks if mask is not None), None)
    if choices is None:
        return None
    return np.concatenate(
        [
            np.zeros((size, choices), bool) if mask is None else mask
            for size, mask in zip(sizes, masks, strict=True)
        ]
    )
