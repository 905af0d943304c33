"""Recordings of Godot RL Agents, in JSON."""

import json
from pathlib import Path

from envbridge_protos.demos import DemoError
from envbridge_protos.demos.faults import find_faults
from envbridge_protos.demos.godot import read_godot, with_actions
from envbridge_protos.specs import ActionSpec


def seeds() -> list[bytes]:
    episodes = [
        [[[0.5, True], [1, None], [2, 7]], [[-0.5, 1], [0.25, 2]]],
        [[[[1], [2]], [[3], [4]]], [[0, 0]]],
    ]
    return [json.dumps(episodes[:n]).replace("7", "-nan").encode() for n in (1, 2)]


def check(data: bytes) -> bool:
    try:
        recording = read_godot(Path("input.json"), data)
    except DemoError:
        return False
    for each in recording, with_actions(recording, ActionSpec(1, (2,))):
        find_faults(each)
        (sensor,), actions = each.spec
        assert each.obs[0].shape == (len(each), *sensor.shape)
        assert each.actions.continuous.shape == (len(each.decisions), actions.continuous_size)
        assert each.actions.discrete.shape == (len(each.decisions), actions.discrete_size)
    return True
