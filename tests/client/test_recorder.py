import numpy as np
import pytest

from envbridge_client import Recorder, Sensor, UsageError
from envbridge_client.mock.demonstration import record_expert
from envbridge_client.mock.scenes import make_scene
from envbridge_protos.demos import read_demo
from envbridge_protos.steps import widen


def test_a_player_is_recorded_with_no_trainer(tmp_path):
    path = tmp_path / "demos" / "me.demo"
    with Recorder(path, "Hero", [Sensor.vector(1)], continuous=1, branches=[3]) as recorder:
        recorder.add(np.array([[1.0]]), continuous=[[0.5]], discrete=[[2]])
        recorder.add(np.array([[2.0]]), continuous=[[-1]], discrete=[[1]], reward=0.25)
        recorder.end(np.array([[3.0]]), ids=0, reward=1.0)
    recording = read_demo(path)
    assert recording.behavior == "Hero?team=0"
    assert recording.obs[0].tolist() == [[1], [2], [3]]
    assert recording.actions.continuous.tolist() == [[0.5], [-1]]
    assert recording.actions.discrete.tolist() == [[2], [1]]
    assert (recording.reward.tolist(), recording.done.tolist()) == ([0, 0.25, 1], [0, 0, 1])


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({}, r"discrete= .* takes shape \(1, 1\), not \(1, 0\)"),
        ({"discrete": [1]}, r"takes shape \(1, 1\), not \(1,\)"),
        ({"discrete": [[3]]}, r"outside its branches \(3,\)"),
    ],
)
def test_wrong_actions_are_refused(tmp_path, actions, message):
    recorder = Recorder(tmp_path / "me.demo", "Hero", [Sensor.vector(1)], branches=[3])
    with recorder, pytest.raises(UsageError, match=message):
        recorder.add(np.zeros((1, 1)), **actions)


@pytest.mark.parametrize("name", ["discrete", "continuous", "camera"])
def test_a_recorded_expert_is_paired_with_what_it_saw(tmp_path, name):
    scene = make_scene(name, 4)
    recording = read_demo(record_expert(scene, tmp_path / "expert.demo", episodes=8))
    rows = recording.decisions
    expert = scene.expert([widen(column[rows]) for column in recording.obs], rows)
    assert recording.done.sum() >= 8
    np.testing.assert_allclose(recording.actions.continuous, expert.continuous, atol=1e-6)
    np.testing.assert_array_equal(recording.actions.discrete, expert.discrete)
