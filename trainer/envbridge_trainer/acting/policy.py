"""A policy as an actor runs it: arrays in, arrays out, in onnxruntime and without torch."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

import numpy as np

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.specs import ActionSpec, BehaviorSpec
from envbridge_protos.steps import DecisionSteps, widen
from envbridge_trainer.acting.screening import finite
from envbridge_trainer.data import Array, Weights, join_observations
from envbridge_trainer.graphs.runtime import FORBIDDEN, MEMORY_IN, NORMAL, UNIFORM, WeightedGraph


class PolicyOutput(NamedTuple):
    """A policy's decisions for N agents."""

    for_game: ActionBuffers
    continuous: Array  # [N, c], as sampled
    memory: Array | None  # [N, M], after deciding
    log_prob: Array | None = None  # [N], as in `Segments`; an exported model gives none


class ActingPolicy(Protocol):
    @property
    def memory_size(self) -> int: ...

    @property
    def version(self) -> int: ...

    def choose(
        self, obs: Sequence[Array], forbidden: Array | None, memory: Array | None
    ) -> PolicyOutput: ...


class LoadablePolicy(ActingPolicy, Protocol):
    def load(self, weights: Weights) -> None: ...


class Request(NamedTuple):
    """What a policy needs to decide for N agents."""

    obs: Sequence[Array]
    forbidden: Array | None
    memory: Array | None


class GraphPolicy:
    """A `LoadablePolicy` on the CPU: one onnxruntime call, where torch needs some thirty.

    With no `rng` it takes the likeliest actions.
    """

    def __init__(self, graph: bytes, weights: Weights, rng: np.random.Generator | None) -> None:
        self._session, self._rng = WeightedGraph(graph, weights.tensors), rng
        self.version = weights.version
        inputs = self._session.inputs
        self._sensors = [name for name in inputs if name.startswith("obs_")]
        self.memory_size = inputs[MEMORY_IN][1] if MEMORY_IN in inputs else 0

    def load(self, weights: Weights) -> None:
        self._session.load(weights.tensors)
        self.version = weights.version

    def choose(
        self, obs: Sequence[Array], forbidden: Array | None, memory: Array | None
    ) -> PolicyOutput:
        rows, rng = len(obs[0]), self._rng
        bound = self._session.for_rows(rows)
        feed = bound.inputs
        for name, sensor in zip(self._sensors, obs, strict=True):
            feed[name][...] = widen(sensor)
        if NORMAL in feed:
            feed[NORMAL][...] = rng.standard_normal(feed[NORMAL].shape, np.float32) if rng else 0
        if UNIFORM in feed:
            feed[UNIFORM][...] = rng.random(feed[UNIFORM].shape, np.float32) if rng else 0.5
            feed[FORBIDDEN][...] = 0 if forbidden is None else forbidden
        if memory is not None:
            feed[MEMORY_IN][:, 0] = memory
        bound.run()
        results = {name: output.copy() for name, output in bound.outputs.items()}
        for_game = continuous = none = np.empty((rows, 0), np.float32)
        if NORMAL in feed:
            for_game, continuous = results["for_game"], finite(results["continuous"])
            if continuous is not results["continuous"]:  # the network has overflowed
                for_game = finite(for_game)
        next_memory = None if memory is None else finite(results["memory"])
        actions = ActionBuffers(for_game, results.get("discrete", none))
        log_prob = results["log_prob"] if "log_prob" in results else np.zeros(rows, np.float32)
        return PolicyOutput(actions, continuous, next_memory, log_prob)


class RandomPolicy:
    """Takes any action that is allowed, with equal chances."""

    version = 0

    def __init__(self, actions: ActionSpec, rng: np.random.Generator, memory_size: int = 0) -> None:
        self._actions, self._rng, self.memory_size = actions, rng, memory_size

    def choose(
        self, obs: Sequence[Array], forbidden: Array | None, memory: Array | None
    ) -> PolicyOutput:
        rows, (size, branches) = len(obs[0]), self._actions
        continuous = self._rng.uniform(-1, 1, (rows, size)).astype(np.float32)
        draws = self._rng.random((rows, sum(branches))) - (0 if forbidden is None else forbidden)
        discrete = np.zeros((rows, len(branches)), np.int32)
        for branch, (first, last) in enumerate(pairwise(accumulate(branches, initial=0))):
            discrete[:, branch] = draws[:, first:last].argmax(1)
        actions = ActionBuffers(continuous, discrete)
        return PolicyOutput(actions, continuous, memory, np.zeros(rows, np.float32))


def policy_rng(seed: int, actor: int = 0) -> np.random.Generator:
    """Not `default_rng(seed)`, which a game that is given the same seed may be drawing from."""
    return np.random.default_rng([seed % 2**32, actor, 1])


def idle_actions(spec: BehaviorSpec, decisions: DecisionSteps) -> ActionBuffers:
    """For agents that have no policy yet: zeros, and the first choice that each branch allows."""
    actions = spec.action_spec.empty_action(len(decisions))
    for branch, forbidden in enumerate(decisions.action_mask or ()):
        actions.discrete[:, branch] = np.argmin(forbidden, axis=1)
    return actions


def choose_together(policy: ActingPolicy, requests: Sequence[Request]) -> list[PolicyOutput]:
    """Runs one forward pass for all requests, and gives each its rows of the result."""
    if len(requests) < 2:
        return [policy.choose(*request) for request in requests]
    sizes = [len(request.obs[0]) for request in requests]
    obs, masks, memories = zip(*requests, strict=True)
    whole = policy.choose(
        [join_observations(sensor) for sensor in zip(*obs, strict=True)],
        _join_masks(masks, sizes),
        np.concatenate(memories) if policy.memory_size else None,
    )
    return [_rows_of(whole, slice(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


def _rows_of(whole: PolicyOutput, rows: slice) -> PolicyOutput:
    actions = ActionBuffers(whole.for_game.continuous[rows], whole.for_game.discrete[rows])
    memory = None if whole.memory is None else whole.memory[rows]
    log_prob = None if whole.log_prob is None else whole.log_prob[rows]
    return PolicyOutput(actions, whole.continuous[rows], memory, log_prob)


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
