"""One module for each `trainer_type`."""

from collections.abc import Callable

import torch

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.learning.algorithm import Algorithm
from envbridge_trainer.learning.algorithms.ppo import PPO
from envbridge_trainer.settings import BehaviorSettings

ALGORITHMS: dict[str, Callable[[BehaviorSpec, BehaviorSettings, torch.device], Algorithm]] = {
    "ppo": PPO,
}
