"""Specs, policies and inputs for the tests of networks, export and transfer."""

import torch

from envbridge_protos.specs import (
    ActionSpec,
    BehaviorSpec,
    DimensionProperty,
    ObservationSpec,
    ObservationType,
)
from envbridge_trainer.networks import Policy
from envbridge_trainer.settings import MemorySettings, NetworkSettings

_PROPERTIES = {1: (1,), 2: (4, 1), 3: (1, 2, 2)}


def sensor(*shape, goal=False, name="sensor"):
    properties = tuple(map(DimensionProperty, _PROPERTIES[len(shape)]))
    kind = ObservationType.GOAL_SIGNAL if goal else ObservationType.DEFAULT
    return ObservationSpec(shape, properties, kind, name)


def behavior(*sensors, continuous=2, branches=(3, 2)):
    return BehaviorSpec(list(sensors), ActionSpec(continuous, tuple(branches)))


def network(memory=0, hidden_units=16, **settings):
    memory = MemorySettings(memory_size=memory) if memory else None
    return NetworkSettings(hidden_units=hidden_units, memory=memory, **settings)


def observations(spec, rows):
    """Random, with about half the rows of each buffer sensor left as padding."""
    obs = []
    for each in spec.observation_specs:
        values = (torch.rand if len(each.shape) == 3 else torch.randn)(rows, *each.shape)
        if len(each.shape) == 2:
            values *= torch.rand(rows, each.shape[0], 1) < 0.5
        obs.append(values)
    return obs


def disturbed(module, amount=0.1):
    """Moves every parameter off its initial value, so that zero biases hide nothing."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=amount)
    return module


def used_policy(spec, sac=False, compact=False, **settings):
    """A seeded policy whose weights and normaliser are not the initial ones."""
    torch.manual_seed(0)
    options = {"conditional_sigma": sac, "squash": sac, "compact": compact}
    policy = disturbed(Policy(spec, network(**settings), **options))
    if policy.traces:
        policy.traces.gate.fill_(1)
    policy.normalizer.update([2 * obs + 1 for obs in observations(spec, 20)])
    return policy


EVERY_SENSOR = behavior(
    sensor(3), sensor(4, 2), sensor(0), sensor(3, 20, 22), sensor(2, goal=True), sensor(3, 5)
)
# A camera whose sides are no multiples of its blocks, and a grid that is not shrunk.
COMPACT_SENSORS = behavior(sensor(3), sensor(5, 2), sensor(2, 13, 50), sensor(2), sensor(8, 3, 2))

# name: (spec, arguments of used_policy)
VARIETIES = {
    "continuous": (behavior(sensor(5), branches=()), {"normalize": True}),
    "discrete": (behavior(sensor(5), sensor(2), continuous=0, branches=(4,)), {}),
    "equal branches": (behavior(sensor(5), continuous=1, branches=(2, 2)), {"num_layers": 0}),
    "sac": (behavior(sensor(5)), {"sac": True}),
    "memory": (behavior(sensor(5)), {"memory": 12}),
    "goal, one layer": (behavior(sensor(5), sensor(2, goal=True)), {"num_layers": 1}),
    "goal, unconditioned": (behavior(sensor(2, goal=True)), {"goal_conditioning_type": "none"}),
    "image goal": (behavior(sensor(2), sensor(1, 20, 20, goal=True)), {}),
    "buffer alone": (behavior(sensor(0), sensor(4, 3)), {}),
    "blind": (behavior(sensor(0)), {"normalize": True}),
    "simple": (behavior(sensor(3, 20, 29)), {}),
    "nature_cnn": (behavior(sensor(1, 45, 36)), {"vis_encode_type": "nature_cnn"}),
    "resnet": (behavior(sensor(2, 15, 24)), {"vis_encode_type": "resnet"}),
    "match3": (behavior(sensor(4, 5, 6)), {"vis_encode_type": "match3"}),
    "fully_connected": (behavior(sensor(2, 1, 3)), {"vis_encode_type": "fully_connected"}),
    "everything": (EVERY_SENSOR, {"normalize": True, "memory": 8}),
    "compact": (COMPACT_SENSORS, {"compact": True, "normalize": True, "traces": True}),
    "compact lists": (behavior(sensor(1, 3), sensor(0), sensor(7, 2)), {"compact": True}),
    "boards": (
        behavior(sensor(42), sensor(2), sensor(2, 6, 7), continuous=0, branches=(7,)),
        {"compact": True, "normalize": True, "boards": True},
    ),
    "traces": (behavior(sensor(5), sensor(2)), {"compact": True, "traces": True}),
}


def variety(name):
    spec, settings = VARIETIES[name]
    return used_policy(spec, **settings)
