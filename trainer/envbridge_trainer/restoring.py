"""Puts stored weights into networks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.export.formats import export_model
from envbridge_trainer.interface.messages import Weights
from envbridge_trainer.interface.segments import Array
from envbridge_trainer.networks import Policy
from envbridge_trainer.settings import BehaviorSettings
from envbridge_trainer.shapes import describe, same_shapes
from envbridge_trainer.storage.checkpoint import Checkpoint
from envbridge_trainer.storage.sources import Source
from envbridge_trainer.transfer import grow, read_mlagents_checkpoint, read_mlagents_step


def as_tensors(arrays: Mapping[str, Array]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def policy_from(blueprint: Mapping[str, Any], tensors: Mapping[str, Array]) -> Policy:
    # Its first weights are thrown away, and drawing them must not disturb a seeded run.
    with torch.random.fork_rng(devices=[]):
        policy = Policy.from_blueprint(blueprint)
    policy.load_state_dict(as_tensors(tensors))
    return policy


def export_checkpoint(checkpoint: Checkpoint) -> bytes:
    """The ONNX model for the engine that it was trained with."""
    policy = policy_from(checkpoint.info.blueprint, checkpoint.part("policy"))
    return export_model(policy, checkpoint.info.model_format)


def require_same_shapes(behavior: str, stored: BehaviorSpec, now: BehaviorSpec, fix: str) -> None:
    if not same_shapes(stored, now):
        raise EnvbridgeError(
            f"{behavior} was trained with {describe(stored)}, but the game now has "
            f"{describe(now)}. {fix}"
        )


def serving_weights(
    behavior: str, spec: BehaviorSpec, settings: BehaviorSettings, source: Source | None
) -> Weights:
    """For inference, with the step as their version. Our checkpoints need no network settings."""
    step = 0
    if source is None or isinstance(source.checkpoint, Path):
        squash = settings.trainer_type == "sac"
        policy = Policy(spec, settings.network_settings, conditional_sigma=squash, squash=squash)
        if source is not None:
            state, _ = read_mlagents_checkpoint(source.where, spec, settings.network_settings)
            grow(state, spec, policy, spec)
            step = read_mlagents_step(source.where)
    else:
        step = source.checkpoint.info.step
        policy = policy_from(source.checkpoint.info.blueprint, source.checkpoint.part("policy"))
        require_same_shapes(behavior, policy.spec, spec, "Use the game that it was trained with.")
    tensors = {name: tensor.numpy() for name, tensor in policy.state_dict().items()}
    return Weights(behavior, step, policy.blueprint(), tensors)
