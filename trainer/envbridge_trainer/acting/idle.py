"""Actions for agents that cannot wait for their policy."""

import numpy as np

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import DecisionSteps


def idle_actions(spec: BehaviorSpec, decisions: DecisionSteps) -> ActionBuffers:
    """Zeros, and the first choice that each branch allows."""
    actions = spec.action_spec.empty_action(len(decisions))
    for branch, forbidden in enumerate(decisions.action_mask or ()):
        actions.discrete[:, branch] = np.argmin(forbidden, axis=1)
    return actions
