"""Builds the algorithm that a `trainer_type` names, if it fits into memory."""

import logging
from typing import Any

import torch

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.algorithms.common.algorithm import Algorithm
from envbridge_trainer.algorithms.common.memory_budget import (
    Need,
    checking_weights,
    explaining_memory_errors,
    reserve,
)
from envbridge_trainer.data.segments import Segments
from envbridge_trainer.networks import Policy
from envbridge_trainer.settings import BehaviorSettings, OnPolicySettings
from envbridge_trainer.settings.trainer_types import BUILT_IN, algorithm_of, keys_used_by
from envbridge_trainer.settings.unused import without_effect_on_sensors

log = logging.getLogger(__name__)


def make_algorithm(
    spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device
) -> Algorithm:
    """Raises EnvbridgeError if it would not fit into memory."""
    name = settings.trainer_type
    make = algorithm_of(name) if name in BUILT_IN else _plugin(settings)
    with explaining_memory_errors("building the networks"), checking_weights(device) as needs:
        algorithm: Algorithm = make(spec, settings, device)
    for need in (*needs, *_self_play_needs(algorithm.policy, settings)):
        reserve(algorithm.policy, need)
    for remark in without_effect_on_sensors(settings.network_settings, spec):
        log.info("%s", remark)
    return algorithm


def _plugin(settings: BehaviorSettings) -> Any:
    """Its class, made to update the normalizer unless it declares that it does so itself."""
    name = settings.trainer_type
    plugin = algorithm_of(name)
    if not settings.network_settings.normalize or "network_settings.normalize" in keys_used_by(
        name
    ):
        return plugin

    def add(self: Algorithm, segments: Segments) -> None:
        self.policy.normalizer.update([torch.from_numpy(column) for column in segments.obs])
        plugin.add(self, segments)

    return type(plugin.__name__, (plugin,), {"add": add})


def _self_play_needs(policy: Policy, settings: BehaviorSettings) -> list[Need]:
    if (play := settings.self_play) is None:
        return []
    sizes = settings.hyperparameters
    # Snapshots that are taken between the same two updates share their weights.
    per_update = sizes.buffer_size if isinstance(sizes, OnPolicySettings) else 1
    count = min(play.window, 1 + settings.max_steps // max(play.save_steps, per_update))
    each = sum(tensor.nbytes for tensor in policy.state_dict().values())
    what, fix = f"A window of {count:,} past policies", "Lower self_play.window or hidden_units."
    return [Need("self_play.window", what, count, each, fix)]
