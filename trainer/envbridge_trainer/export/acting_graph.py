"""A policy as the graph that actors run. It holds no weights, and takes its chance as inputs."""

import torch
from onnx import TensorProto
from torch import Tensor

from envbridge_trainer.data.weights import Weights
from envbridge_trainer.export.graph import OnnxGraph
from envbridge_trainer.export.inputs import FORBIDDEN, MEMORY_IN, NORMAL, UNIFORM
from envbridge_trainer.export.operators import OPERATORS, Operator, OperatorWriter, Value
from envbridge_trainer.export.tracing import Trace
from envbridge_trainer.networks import Policy
from envbridge_trainer.networks.loading import policy_from


def acting_graph(weights: Weights) -> bytes:
    """For any weights of this shape. They are external data, named as in the `state_dict`.

    Its outputs are those that the policy has of `for_game`, `continuous` (the same as sampled),
    `discrete` and `memory`.
    """
    graph, policy = OnnxGraph(), policy_from(weights.blueprint, weights.tensors)
    trace = Trace(graph, OPERATORS | _FOR_ONNXRUNTIME, policy.state_dict(keep_vars=True))
    with torch.inference_mode():
        results = _decide(trace, policy)
        values = trace.write(results)
    for name, value in values.items():
        dtype = TensorProto.INT64 if name == "discrete" else TensorProto.FLOAT
        graph.output(name, value, results[name].shape[1:], dtype)
    data: bytes = graph.model().SerializeToString()
    return data


def _decide(trace: Trace, policy: Policy) -> dict[str, Tensor]:
    sensors, choices = policy.spec.observation_specs, sum(policy.spec.action_spec.discrete_branches)
    obs = [trace.input(f"obs_{i}", tuple(sensor.shape)) for i, sensor in enumerate(sensors)]
    forbidden = trace.input(FORBIDDEN, (choices,)).bool() if choices else None
    size = policy.memory_size
    memory = trace.input(MEMORY_IN, (size,), declared=(1, size)) if size else None
    encoding, memory = policy.body(policy.normalizer(obs), memory)
    distribution = policy.action_model(encoding, forbidden)
    results = {} if memory is None else {"memory": memory}
    if gaussian := distribution.gaussian:
        gaussian.log_sigma = trace.follow(gaussian.log_sigma)
        results["continuous"] = gaussian.sample()
        results["for_game"] = policy.action_model.to_game(results["continuous"])
    if distribution.branches:
        results["discrete"] = distribution.branches.sample()
    return results or {"nothing": encoding}  # a graph must have an output


def _drawn_by_the_actor(name: str) -> Operator:
    return lambda op, like: op.graph.input(name, like.shape[1:])


def _advance_memory(op: OperatorWriter, *arguments: object) -> list[str]:
    results = OPERATORS["advance"](op, *arguments)
    return [results[0], op("Flatten", results[1])]


def _index_select(op: OperatorWriter, x: Value, axis: int, index: Tensor) -> str:
    return op("Gather", x, op.graph.constant(index.numpy(), "int64"), axis=axis)


# What no game could import.
_FOR_ONNXRUNTIME: dict[str, Operator] = {
    "advance": _advance_memory,
    "argmin": lambda op, x, axis: op("ArgMin", x, axis=axis, keepdims=0),
    "bool": lambda op, x: op("Cast", x, to=TensorProto.BOOL),
    "index_select": _index_select,
    "log": lambda op, x: op("Log", x),
    "masked_fill": lambda op, x, mask, fill: op("Where", mask, fill, x),
    "nan_to_num": lambda op, x: op("Where", op("IsNaN", x), 0.0, x),
    "rand_like": _drawn_by_the_actor(UNIFORM),
    "randn_like": _drawn_by_the_actor(NORMAL),
    "view": OPERATORS["reshape"],
}
