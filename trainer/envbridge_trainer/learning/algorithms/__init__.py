"""One module for each `trainer_type`, imported only when a behavior uses it."""

from pkgutil import resolve_name

import torch

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.learning.algorithm import Algorithm
from envbridge_trainer.settings import BehaviorSettings
from envbridge_trainer.settings.trainer_types import load_plugin

_BUILT_IN = {
    "ppo": "envbridge_trainer.learning.algorithms.ppo:PPO",
    "sac": "envbridge_trainer.learning.algorithms.sac:SAC",
    "poca": "envbridge_trainer.learning.algorithms.poca:POCA",
}


def make_algorithm(
    spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device
) -> Algorithm:
    name = settings.trainer_type
    make = resolve_name(_BUILT_IN[name]) if name in _BUILT_IN else load_plugin(name)
    algorithm: Algorithm = make(spec, settings, device)
    return algorithm
