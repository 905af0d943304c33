"""The weights with which a behavior is played when nothing is learned."""

from pathlib import Path

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.data import Weights, describe, same_shapes
from envbridge_trainer.networks import Policy
from envbridge_trainer.networks.growth import Growth, require_same_layers
from envbridge_trainer.networks.loading import make_policy, policy_from
from envbridge_trainer.networks.mlagents_checkpoint import (
    read_mlagents_checkpoint,
    read_mlagents_step,
)
from envbridge_trainer.settings import BehaviorSettings
from envbridge_trainer.storage.sources import Source


def serving_weights(
    behavior: str, spec: BehaviorSpec, settings: BehaviorSettings, source: Source | None
) -> Weights:
    """For inference, with the step as their version. Our checkpoints need no network settings."""
    step = 0
    if source is None or isinstance(source.checkpoint, Path):
        policy = make_policy(spec, settings)
        if source is not None:
            state, _ = read_mlagents_checkpoint(source.where, spec, settings.network_settings)
            Growth(policy, policy).load(state, policy)
            require_same_layers(Policy(spec, settings.network_settings), policy)
            step = read_mlagents_step(source.where)
    else:
        step = source.checkpoint.info.step
        policy = policy_from(source.checkpoint.info.blueprint, source.checkpoint.part("policy"))
        if not same_shapes(policy.spec, spec):
            raise EnvbridgeError(
                f"{behavior} was trained with {describe(policy.spec)}, but the game now has "
                f"{describe(spec)}. Use the game that it was trained with."
            )
    tensors = {name: tensor.numpy() for name, tensor in policy.state_dict().items()}
    return Weights(behavior, step, policy.blueprint(), tensors)
