"""Compares, describes and sizes behaviors by the shapes of their observations and actions."""

import math

from envbridge_protos.specs import BehaviorSpec


def same_shapes(first: BehaviorSpec, second: BehaviorSpec) -> bool:
    return first.action_spec == second.action_spec and _sensors(first) == _sensors(second)


def describe(spec: BehaviorSpec) -> str:
    """As in: observations (8) (3, 84, 84), 2 continuous actions and branches (3, 2)."""
    actions = spec.action_spec
    branches = ", ".join(map(str, actions.discrete_branches))
    return (
        f"observations {' '.join(_sensors(spec)) or '(none)'}, "
        f"{actions.continuous_size} continuous actions and branches ({branches})"
    )


def observation_bytes(spec: BehaviorSpec) -> list[int]:
    """Of one observation of each sensor. An image counts as 8-bit until a game shows otherwise."""
    return [math.prod(s.shape) * (1 if len(s.shape) == 3 else 4) for s in spec.observation_specs]


def _sensors(spec: BehaviorSpec) -> list[str]:
    return [
        f"{'goal' * bool(sensor.observation_type.value)}({', '.join(map(str, sensor.shape))})"
        for sensor in spec.observation_specs
    ]
