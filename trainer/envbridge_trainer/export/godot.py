"""The inputs and outputs that the in-engine inference of Godot RL Agents expects around a policy.

It feeds each observation flat, under its own name, and reads all actions from one row. It does the
choosing and the sampling itself, so the model holds no chance.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor

from envbridge_protos.godot import ONE_HOT, NamedAction, columns
from envbridge_trainer.export.errors import ExportError
from envbridge_trainer.export.graph import OnnxGraph
from envbridge_trainer.export.sessions import Session
from envbridge_trainer.export.tracing import Trace
from envbridge_trainer.export.verify import check_weights, compare_with_policy, probe
from envbridge_trainer.networks import Policy


def export(policy: Policy, actions: Sequence[NamedAction]) -> bytes:
    """`actions` are in the game's declared order. The policy sees only vectors, with no memory."""
    check_weights(policy)
    policy = copy.deepcopy(policy).cpu().requires_grad_(False)
    model = build(policy, actions)
    _verify(model, policy, actions)
    data: bytes = model.SerializeToString()
    return data


def build(policy: Policy, actions: Sequence[NamedAction]) -> onnx.ModelProto:
    graph = OnnxGraph()
    trace = Trace(graph)
    with torch.no_grad():
        obs = [_observe(trace, each.name, *each.shape) for each in policy.spec.observation_specs]
        row = _decide(policy, obs, actions)
        graph.output("output", trace.write({"row": row})["row"], row.shape[1:])
    graph.output("state_outs", graph.input("state_ins", ()), ())  # required, and never used
    return graph.model()


def _observe(trace: Trace, sensor: str, size: int) -> Tensor:
    if not sensor.endswith(ONE_HOT):
        return trace.input(sensor, (size,))
    distance = trace.input(sensor.removesuffix(ONE_HOT), (1,)) - torch.arange(size).float()[None]
    return (1.0 - distance * distance).clamp(0.0, 1.0)


def _decide(policy: Policy, obs: list[Tensor], actions: Sequence[NamedAction]) -> Tensor:
    """Logits for a discrete action. Means, then in a hybrid log deviations, for the others."""
    model = policy.action_model
    encoding, _ = policy.body(policy.normalizer(obs), None)
    continuous, discrete = [], []
    if model.branches is not None:
        discrete.append(model.branches.logits(encoding, forbidden=None))
    if model.gaussian is not None:
        gaussian = model.gaussian(encoding)
        continuous.append(model.to_game(gaussian.mode()))
        if discrete:
            log_scale = 0.0 if model.squash else -math.log(3)  # as `to_game` scales the means
            continuous.append(continuous[0] * 0.0 + (gaussian.log_sigma + log_scale))
    places = columns(actions)
    parts = [
        values[:, places[action.name]]
        for action in actions
        for values in (discrete if action.discrete else continuous)
    ]
    return torch.cat(parts, 1)


def _verify(model: onnx.ModelProto, policy: Policy, actions: Sequence[NamedAction]) -> None:
    generator = torch.Generator().manual_seed(0)
    obs, forbidden, memory = probe(policy, generator)
    feed = {"state_ins": np.ones(len(memory), np.float32)}
    for i, sensor in enumerate(policy.spec.observation_specs):
        values = obs[i]
        if sensor.name.endswith(ONE_HOT):
            values = torch.randint(sensor.shape[0], (len(values), 1), generator=generator)
            obs[i] = (values == torch.arange(sensor.shape[0])).float()
        feed[sensor.name.removesuffix(ONE_HOT)] = values.float().numpy()
    try:
        onnx.checker.check_model(model, full_check=True)
        output = Session(model).run(feed)["output"]
    except Exception as error:  # onnx and onnxruntime have no common base class for theirs
        raise ExportError(f"The exported model does not run: {error}") from error
    inputs = obs, torch.zeros_like(forbidden), memory
    compare_with_policy(_read(output, actions), policy, inputs, generator, {"continuous_actions"})


def _read(output: NDArray[Any], actions: Sequence[NamedAction]) -> dict[str, NDArray[Any]]:
    """Walks along the row as the plugin does, and puts the actions back in the policy's order."""
    hybrid, start, slots = any(action.discrete for action in actions), 0, {}
    for action in actions:
        slots[action] = output[:, start : start + action.size]
        start += action.size * (2 if hybrid and not action.discrete else 1)
    means = [slots[action] for action in sorted(actions) if not action.discrete]
    logits = [torch.tensor(slots[action]) for action in sorted(actions) if action.discrete]
    found = {
        "deterministic_continuous_actions": means,
        "probabilities": [branch.softmax(1).numpy() for branch in logits],
    }
    return {name: np.hstack(parts) for name, parts in found.items() if parts}
