"""What a package needs to add a `trainer_type`. These names are kept stable."""

from envbridge_trainer.algorithms.common.adam import Adam
from envbridge_trainer.algorithms.common.algorithm import Algorithm, Report, Update
from envbridge_trainer.data.segments import Segments
from envbridge_trainer.networks import Actions, Critic, Policy
from envbridge_trainer.settings import BehaviorSettings, Hyperparameters

__all__ = [
    "Actions",
    "Adam",
    "Algorithm",
    "BehaviorSettings",
    "Critic",
    "Hyperparameters",
    "Policy",
    "Report",
    "Segments",
    "Update",
]
