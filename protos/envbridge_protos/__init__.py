"""The language that games and the trainer share: specs, steps and actions."""

from envbridge_protos.actions import ActionBuffers, ActionTuple
from envbridge_protos.errors import EnvbridgeError, LimitError, ProtocolError
from envbridge_protos.limits import Limits
from envbridge_protos.specs import (
    ActionSpec,
    BehaviorSpec,
    DimensionProperty,
    ObservationSpec,
    ObservationType,
)
from envbridge_protos.steps import DecisionStep, DecisionSteps, TerminalStep, TerminalSteps

__all__ = [
    "ActionBuffers",
    "ActionSpec",
    "ActionTuple",
    "BehaviorSpec",
    "DecisionStep",
    "DecisionSteps",
    "DimensionProperty",
    "EnvbridgeError",
    "LimitError",
    "Limits",
    "ObservationSpec",
    "ObservationType",
    "ProtocolError",
    "TerminalStep",
    "TerminalSteps",
]
