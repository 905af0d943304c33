"""Puts stored weights into networks."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.data import Array
from envbridge_trainer.networks import Policy
from envbridge_trainer.settings import BehaviorSettings
from envbridge_trainer.settings.trainer_types import algorithm_of


def as_tensors(arrays: Mapping[str, Array]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def policy_from(blueprint: Mapping[str, Any], tensors: Mapping[str, Array]) -> Policy:
    # Its first weights are thrown away, and drawing them must not disturb a seeded run.
    with torch.random.fork_rng(devices=[]):
        policy = Policy.from_blueprint(blueprint)
    policy.load_state_dict(as_tensors(tensors))
    return policy


def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
    """The algorithm's policy, with fresh weights and without the rest of the algorithm."""
    policy_class: type[Policy] = getattr(
        algorithm_of(settings.trainer_type), "policy_class", Policy
    )
    return policy_class(spec, settings.network_settings)
