"""The learner's policy, run by onnxruntime: one call a decision, where torch needs some thirty."""

from collections.abc import Sequence

import numpy as np

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.steps import widen
from envbridge_trainer.acting.decisions import Choice
from envbridge_trainer.acting.screening import finite
from envbridge_trainer.data.segments import Array
from envbridge_trainer.data.weights import Weights
from envbridge_trainer.export.inputs import FORBIDDEN, MEMORY_IN, NORMAL, UNIFORM
from envbridge_trainer.export.weighted import WeightedGraph


def policy_rng(seed: int, actor: int = 0) -> np.random.Generator:
    """Not `default_rng(seed)`, which a game that is given the same seed may be drawing from."""
    return np.random.default_rng([seed % 2**32, actor, 1])


class GraphPolicy:
    """A `LoadablePolicy` on the CPU. With no `rng` it takes the likeliest actions."""

    def __init__(self, graph: bytes, weights: Weights, rng: np.random.Generator | None) -> None:
        self._graph, self._rng = graph, rng
        self.load(weights)
        inputs = self._session.inputs
        self._sensors = [name for name in inputs if name.startswith("obs_")]
        self.memory_size = inputs[MEMORY_IN][1] if MEMORY_IN in inputs else 0

    def load(self, weights: Weights) -> None:
        self._session = WeightedGraph(self._graph, weights.tensors)
        self.version = weights.version

    def choose(self, obs: Sequence[Array], forbidden: Array | None, memory: Array | None) -> Choice:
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
            if continuous is not results["continuous"]:  # or both are sound
                for_game = finite(for_game)
        next_memory = None if memory is None else finite(results["memory"])
        return Choice(
            ActionBuffers(for_game, results.get("discrete", none)), continuous, next_memory
        )
