"""Describes a recording, a checkpoint or a model as plain JSON."""

import math
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from envbridge_protos.demos import read_demo
from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.storage.checkpoint import read_checkpoint

Description = dict[str, Any]


def describe_file(path: Path) -> Description:
    kinds = {".demo": _demo, ".safetensors": _checkpoint, ".pt": _mlagents, ".onnx": _model}
    describe = kinds.get(path.suffix.lower())
    try:
        if not path.is_file():
            fault = "is a folder" if path.is_dir() else "was not found"
            raise EnvbridgeError(f"{path} {fault}. Name a file: {', '.join(kinds)}.")
        if describe is None:
            raise EnvbridgeError(f"{path} is of no known kind. Name one of: {', '.join(kinds)}.")
        return describe(path)
    except OSError as error:
        raise EnvbridgeError(f"Cannot read {path}: {error.strerror}.") from None


def _demo(path: Path) -> Description:
    recording = read_demo(path)
    sensors, actions = recording.spec
    return {
        "kind": "demo",
        "behavior": recording.behavior,
        "records": len(recording),
        "decisions": len(recording.decisions),
        "episodes_ended": int(recording.done.sum()),
        "reward_sum": _number(recording.reward.sum(dtype=float)),
        "closed": recording.closed,
        "continuous_size": actions.continuous_size,
        "discrete_branches": list(actions.discrete_branches),
        "observations": [
            {
                "name": sensor.name,
                "shape": list(sensor.shape),
                "sum": _number(column.sum(dtype=float) / (255 if column.dtype == "u1" else 1)),
            }
            for sensor, column in zip(sensors, recording.obs, strict=True)
        ],
    }


def _checkpoint(path: Path) -> Description:
    checkpoint = read_checkpoint(path)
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
    }


def _mlagents(path: Path) -> Description:
    from envbridge_trainer.transfer import read_mlagents_step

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

    def port(value: onnx.ValueInfoProto) -> Description:
        axes = value.type.tensor_type.shape.dim
        shape = [axis.dim_value if axis.HasField("dim_value") else axis.dim_param for axis in axes]
        return {"name": value.name, "shape": shape}

    return {
        "kind": "model",
        "producer": f"{model.producer_name} {model.producer_version}".strip(),
        "opset": next((each.version for each in model.opset_import if not each.domain), None),
        "values": sum(weights.values()),
        "inputs": [port(value) for value in graph.input if value.name not in weights],
        "outputs": [port(value) for value in graph.output],
        "operators": dict(sorted(Counter(node.op_type for node in graph.node).items())),
    }


def _number(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if math.isfinite(value) else None
