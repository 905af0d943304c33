"""Describes a recording, a checkpoint or a model as plain JSON, with what is wrong in it."""

import math
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from envbridge_client.errors import ModelError
from envbridge_protos.demos import salvage_demo
from envbridge_protos.demos.faults import find_faults
from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.data import Array
from envbridge_trainer.storage.checkpoint import (
    Checkpoint,
    DamagedCheckpointError,
    read_checkpoint,
    read_info,
)
from envbridge_trainer.storage.sources import refuse_sb3_checkpoint

if TYPE_CHECKING:
    import onnx

Description = dict[str, Any]


def describe_file(path: Path) -> Description:
    kinds = {
        ".demo": _demo,
        ".json": _demo,
        ".safetensors": _checkpoint,
        ".pt": _mlagents,
        ".onnx": _model,
    }
    describe = kinds.get(path.suffix.lower())
    try:
        refuse_sb3_checkpoint(path)
        if not path.is_file():
            fault = "is a folder" if path.is_dir() else "was not found"
            raise EnvbridgeError(f"{path} {fault}. Name a file: {', '.join(kinds)}.")
        if describe is None:
            raise EnvbridgeError(f"{path} is of no known kind. Name one of: {', '.join(kinds)}.")
        with np.errstate(invalid="ignore"):  # a sum over both infinities
            description = describe(path)
    except OSError as error:
        raise EnvbridgeError(f"Cannot read {path}: {error.strerror}.") from None
    return {key: value for key, value in description.items() if key != "problems" or value}


def _demo(path: Path) -> Description:
    recording = salvage_demo(path)
    sensors, actions = recording.spec
    godot = recording.flat_actions is not None
    return {
        "kind": "demo",
        **({"engine": "Godot"} if godot else {"behavior": recording.behavior}),
        "records": len(recording),
        "decisions": len(recording.decisions),
        "episodes_ended": int(recording.done.sum()),
        "reward_sum": None if godot else _number(recording.reward.sum(dtype=float)),
        "closed": recording.closed,
        "continuous_size": actions.continuous_size,
        "discrete_branches": list(actions.discrete_branches),
        **({"kinds_of_actions": "guessed from their values"} if godot else {}),
        "observations": [
            {
                "name": sensor.name,
                "shape": list(sensor.shape),
                "sum": _number(column.sum(dtype=float) / (255 if column.dtype == "u1" else 1)),
            }
            for sensor, column in zip(sensors, recording.obs, strict=True)
        ],
        "problems": find_faults(recording),
    }


def _checkpoint(path: Path) -> Description:
    try:
        checkpoint = read_checkpoint(path)
        problems = _weight_problems(checkpoint.tensors)
    except DamagedCheckpointError as error:
        checkpoint, problems = Checkpoint(read_info(path), {}), [str(error)]
    info, blueprint = checkpoint.info, checkpoint.info.blueprint
    values: Counter[str] = Counter()
    for name, tensor in sorted(checkpoint.tensors.items()):
        values[name.partition(".")[0]] += tensor.size
    return {
        "kind": "checkpoint",
        "behavior": info.behavior,
        "step": info.step,
        "reward": None if info.reward is None else _number(info.reward),
        "created": datetime.fromtimestamp(info.created, timezone.utc).isoformat(timespec="seconds"),
        "trainer_type": info.trainer_type,
        "reward_signals": info.reward_signals,
        "continuous_size": blueprint["continuous_size"],
        "discrete_branches": blueprint["discrete_branches"],
        "observations": [{"name": s["name"], "shape": s["shape"]} for s in blueprint["sensors"]],
        "network_settings": blueprint["network_settings"],
        "values": dict(values),
        "problems": problems,
    }


def _mlagents(path: Path) -> Description:
    from envbridge_trainer.networks.mlagents_checkpoint import read_mlagents_step

    return {"kind": "ML-Agents checkpoint", "step": read_mlagents_step(path)}


def _model(path: Path) -> Description:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(path.read_bytes())
        if not model.graph.output:
            raise DecodeError
    except DecodeError:
        raise EnvbridgeError(
            f"{path} is not an ONNX model, or is damaged. Copy or export it again."
        ) from None
    graph = model.graph
    weights = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}

    facts, problems = _examine(model)

    def port(value: onnx.ValueInfoProto) -> Description:
        axes = value.type.tensor_type.shape.dim
        shape = [axis.dim_value if axis.HasField("dim_value") else axis.dim_param for axis in axes]
        return {"name": value.name, "shape": shape}

    return {
        "kind": "model",
        **facts,
        "producer": f"{model.producer_name} {model.producer_version}".strip(),
        "opset": next((each.version for each in model.opset_import if not each.domain), None),
        "values": sum(weights.values()),
        "inputs": [port(value) for value in graph.input if value.name not in weights],
        "outputs": [port(value) for value in graph.output],
        "operators": dict(sorted(Counter(node.op_type for node in graph.node).items())),
        "problems": problems,
    }


def _examine(model: "onnx.ModelProto") -> tuple[Description, list[str]]:
    """Which engine a model is for, with its actions where it records them, and its problems."""
    from onnx import external_data_helper, numpy_helper

    from envbridge_client.models.metadata import ACTION_BOUNDS, read_layout, read_metadata
    from envbridge_client.models.policy import OnnxPolicy, engine_of

    facts: Description = {"engine": None}
    weights, problems = model.graph.initializer, []
    try:
        if (engine := engine_of(model)) != "Unity":  # which is only the default
            facts["engine"] = engine
        if any(map(external_data_helper.uses_external_data, weights)):
            return facts, ["Its weights are in another file, which not every engine can load."]
        problems += _weight_problems({each.name: numpy_helper.to_array(each) for each in weights})
        policy = OnnxPolicy(model.SerializeToString())
        if engine == "Unity":
            facts |= {"engine": engine, "model_version": policy.version}
        elif engine == "Gymnasium":
            facts["action_bounds"] = read_metadata(model, ACTION_BOUNDS)
        elif engine == "Godot" and (layout := read_layout(model)):
            facts["actions"] = [
                {"name": leaf.name, "discrete": leaf.is_choice, "size": leaf.sizes[0]}
                for leaf in layout.actions
            ]
    except ModelError as error:
        problems.append(str(error))
    except (KeyError, TypeError, ValueError) as error:
        problems.append(f"It is damaged ({error}). Copy or export it again.")
    return facts, problems


def _weight_problems(tensors: Mapping[str, Array]) -> list[str]:
    names = [n for n, x in tensors.items() if x.dtype.kind == "f" and not np.isfinite(x).all()]
    if not names:
        return []
    return [f"{len(names)} of its {len(tensors)} tensors hold NaN or infinity, such as {names[0]}."]


def _number(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if math.isfinite(value) else None
