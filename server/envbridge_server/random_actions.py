"""Random actions that respect the action masks."""

import numpy as np

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.specs import ActionSpec
from envbridge_protos.steps import DecisionSteps


def random_actions(
    spec: ActionSpec, decisions: DecisionSteps, rng: np.random.Generator
) -> ActionBuffers:
    """Uniform in [-1, 1], and over the choices that each branch allows."""
    actions = spec.empty_action(len(decisions))
    actions.continuous[:] = rng.uniform(-1, 1, actions.continuous.shape)
    for branch, forbidden in enumerate(decisions.action_mask or ()):
        actions.discrete[:, branch] = np.argmax(rng.random(forbidden.shape) - forbidden, axis=1)
    return actions
