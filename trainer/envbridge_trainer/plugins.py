"""What a package needs to add a `trainer_type`: all that the built-in algorithms are made of."""

from envbridge_trainer.algorithms.algorithm import (
    Algorithm,
    Budget,
    LossLog,
    Report,
    Stateful,
    Update,
    mean_estimates,
)
from envbridge_trainer.algorithms.batch import Batch
from envbridge_trainer.algorithms.cloning import BehavioralCloning
from envbridge_trainer.algorithms.demonstrations import DemonstrationLoader, has_rewards
from envbridge_trainer.algorithms.descent import Adam, GradientDescent, Loss, SideWork, flatten
from envbridge_trainer.algorithms.experience_replay import ExperienceReplay
from envbridge_trainer.algorithms.imitation import (
    CloneGuard,
    CloneTrial,
    Demonstrated,
    Imitation,
    with_traces,
)
from envbridge_trainer.algorithms.losses import (
    OnPolicyRates,
    clipped_policy_loss,
    clipped_value_loss,
    masked_mean,
    scheduled,
    value_loss,
)
from envbridge_trainer.algorithms.memory_trial import MemoryTrial
from envbridge_trainer.algorithms.replay import ReplayBuffer
from envbridge_trainer.algorithms.replay_file import load_replay, save_replay
from envbridge_trainer.algorithms.returns import (
    AdvantageEstimator,
    ReturnScale,
    generalized_advantages,
    standardized,
)
from envbridge_trainer.algorithms.rollout import (
    Estimates,
    Rollout,
    RolloutBuffer,
    ValueEstimator,
    current_log_probs,
    sequence_length,
)
from envbridge_trainer.algorithms.signals import RewardSignals
from envbridge_trainer.algorithms.teamwork import group_means
from envbridge_trainer.data import Groupmates, Segments
from envbridge_trainer.graphs.tape import taped
from envbridge_trainer.networks import ActionDistribution, Actions, Critic, Policy, ValueHeads
from envbridge_trainer.networks.distributional import LARGEST_VALUE, Critics, NormedLayers
from envbridge_trainer.networks.group_critic import GroupCritic, GroupmateBatch
from envbridge_trainer.networks.twin_q import TwinLinear, TwinQ
from envbridge_trainer.settings import BehaviorSettings, Hyperparameters, NetworkSettings

__all__ = [
    "LARGEST_VALUE",
    "ActionDistribution",
    "Actions",
    "Adam",
    "AdvantageEstimator",
    "Algorithm",
    "Batch",
    "BehaviorSettings",
    "BehavioralCloning",
    "Budget",
    "CloneGuard",
    "CloneTrial",
    "Critic",
    "Critics",
    "Demonstrated",
    "DemonstrationLoader",
    "Estimates",
    "ExperienceReplay",
    "GradientDescent",
    "GroupCritic",
    "GroupmateBatch",
    "Groupmates",
    "Hyperparameters",
    "Imitation",
    "Loss",
    "LossLog",
    "MemoryTrial",
    "NetworkSettings",
    "NormedLayers",
    "OnPolicyRates",
    "Policy",
    "ReplayBuffer",
    "Report",
    "ReturnScale",
    "RewardSignals",
    "Rollout",
    "RolloutBuffer",
    "Segments",
    "SideWork",
    "Stateful",
    "TwinLinear",
    "TwinQ",
    "Update",
    "ValueEstimator",
    "ValueHeads",
    "clipped_policy_loss",
    "clipped_value_loss",
    "current_log_probs",
    "flatten",
    "generalized_advantages",
    "group_means",
    "has_rewards",
    "load_replay",
    "masked_mean",
    "mean_estimates",
    "save_replay",
    "scheduled",
    "sequence_length",
    "standardized",
    "taped",
    "value_loss",
    "with_traces",
]
