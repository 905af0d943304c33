"""The policy, the critic and their parts, with ML-Agents' numerics and initialization.

Observations are a sequence of tensors, one per sensor, each [N, ...]: float32, or for images uint8
meaning byte / 255. With memory, the N rows are B sequences of equal length, one after the other.
"""

from envbridge_trainer.networks.action_model import ActionModel
from envbridge_trainer.networks.body import Body
from envbridge_trainer.networks.critic import Critic, ValueHeads
from envbridge_trainer.networks.distributions import ActionDistribution, ActionLogProbs, Actions
from envbridge_trainer.networks.normalizer import Normalizer
from envbridge_trainer.networks.policy import Policy
from envbridge_trainer.networks.sensors import SensorEncoder

__all__ = [
    "ActionDistribution",
    "ActionLogProbs",
    "ActionModel",
    "Actions",
    "Body",
    "Critic",
    "Normalizer",
    "Policy",
    "SensorEncoder",
    "ValueHeads",
]
