import json

import numpy as np
import pytest

from envbridge_client import Sensor
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.demos import DemoError, DemoWriter, find_demos, read_demo
from envbridge_protos.demos.layout import HEADER_BYTES, delimited, messages
from envbridge_protos.game_codec import Entries
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.specs import ActionSpec, BehaviorSpec
from envbridge_protos.steps import DecisionSteps, TerminalSteps, widen

SPEC = BehaviorSpec([Sensor.vector(1).spec, Sensor.image(4, 3, 5).spec], ActionSpec(1, (9,)))


def seen(states):
    """Each state is a number, which shows in both sensors."""
    states = np.array(states, np.float32)
    pixels = states.astype(np.uint8)[:, None, None, None] + np.arange(60, dtype=np.uint8).reshape(
        4, 3, 5
    )
    return [states[:, None], pixels]


def exchange(writer, deciding, ending=None):
    """Both map agent ids to states. In state s, the actions are s / 100 and s % 9."""
    ending = ending or {}
    states, ends = np.array(list(deciding.values())), np.array(list(ending.values()))
    ids, ended = np.array(list(deciding), np.int32), np.array(list(ending), np.int32)
    forbidden = np.arange(9) == (states[:, None] + 1) % 9
    writer.add(
        DecisionSteps(
            seen(states), states * 0.5, ids, None, ids * 0, ids * 0.0, forbidden=forbidden
        ),
        TerminalSteps(seen(ends), ends * 0.5, ends % 2 == 1, ended, ended * 0, ended * 0.0),
        ActionBuffers(states[:, None] / 100, states[:, None] % 9),
    )


@pytest.fixture
def demo(tmp_path):
    with DemoWriter(tmp_path / "two agents.demo", "Walker?team=0", SPEC) as writer:
        exchange(writer, {1: 10, 2: 20})
        exchange(writer, {1: 11, 2: 21})
        exchange(writer, {1: 12, 2: 30}, {2: 22})
        exchange(writer, {2: 31}, {1: 13})
        exchange(writer, {1: 40, 2: 32})
        exchange(writer, {1: 41})
    return writer.path


def test_agents_are_written_one_episode_after_another(demo):
    recording = read_demo(demo)
    states = [20, 21, 22, 10, 11, 12, 13, 30, 31, 32, 40, 41]
    assert (recording.behavior, recording.spec) == ("Walker?team=0", SPEC)
    for column, expected in zip(recording.obs, seen(states), strict=True):
        np.testing.assert_array_equal(column, expected)
    assert recording.obs[0][recording.done, 0].tolist() == [22, 13, 32]
    assert recording.obs[0][recording.interrupted, 0].tolist() == [13, 32]
    assert recording.reward.tolist() == [state / 2 for state in states]


def test_each_state_is_paired_with_the_action_taken_in_it(demo):
    recording = read_demo(demo)
    states = recording.obs[0][recording.decisions]
    assert states[:, 0].tolist() == [20, 21, 10, 11, 12, 30, 31, 40]
    np.testing.assert_allclose(recording.actions.continuous, states / 100)
    np.testing.assert_array_equal(recording.actions.discrete, states % 9)
    masks = recording.forbidden[recording.decisions]
    np.testing.assert_array_equal(masks.argmax(1), (states[:, 0] + 1) % 9)


def test_the_file_is_laid_out_as_unity_does_it(demo):
    data = demo.read_bytes()
    header = data[1 : 1 + data[0]]
    meta = pb.DemonstrationMetaProto.FromString(header)
    assert (meta.api_version, meta.demonstration_name) == (1, "two agents")
    assert (meta.number_steps, meta.number_episodes, meta.mean_reward) == (12, 4, 283 / 2 / 4)
    assert data.endswith(header)
    assert read_demo(demo).stored_actions.discrete[:4, 0].tolist() == [0, 20 % 9, 21 % 9, 0]


@pytest.mark.parametrize("tail", [b"", b"\x90\x03cut off", bytes(50)])
def test_a_crashed_recording_keeps_its_finished_episodes(tmp_path, tail):
    with DemoWriter(tmp_path / "open.demo", "Walker?team=0", SPEC) as writer:
        exchange(writer, {1: 10})
        exchange(writer, {1: 11})
        exchange(writer, {1: 20}, {1: 12})
        (tmp_path / "crashed.demo").write_bytes(writer.path.read_bytes() + tail)
    recording = read_demo(tmp_path / "crashed.demo")
    assert not recording.closed
    assert recording.actions.discrete[:, 0].tolist() == [1, 2]


def test_actions_of_actuator_components_are_found_in_the_records(demo):
    data = demo.read_bytes()
    _, end = next(messages(data, HEADER_BYTES))
    brain = pb.BrainParametersProto(brain_name="Walker?team=0").SerializeToString()
    demo.write_bytes(data[:HEADER_BYTES] + delimited(brain) + data[end:])
    recording = read_demo(demo)
    assert recording.branches_guessed
    assert recording.spec.action_spec == ActionSpec(1, (5,))


@pytest.mark.parametrize("interleaved", [False, True])
def test_the_order_of_uncompressed_images_is_worked_out(tmp_path, interleaved):
    images = np.zeros((2, 3, 8, 8), np.float32)
    images[:, 0, 2:6, 1:5], images[:, 2] = 0.3, 0.7
    written = images.transpose(0, 2, 3, 1).reshape(images.shape) if interleaved else images
    spec = BehaviorSpec([Sensor.image(3, 8, 8).spec], ActionSpec(1, ()))
    with DemoWriter(tmp_path / "raw.demo", "Eye?team=0", spec) as writer:
        for image in written:
            writer.add_entries(Entries(np.arange(1), [image[None]]), ActionBuffers([[0.0]]))
    np.testing.assert_array_equal(read_demo(writer.path).obs[0], images)
    np.testing.assert_array_equal(read_demo(writer.path, "chw").obs[0], written)


def test_an_agent_that_vanishes_is_written_out_and_leaves_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("envbridge_protos.demos.writer._MOST_SILENCE", 3)
    with DemoWriter(tmp_path / "a.demo", "A?team=0", SPEC) as writer:
        exchange(writer, {1: 1, 2: 2})
        for _ in range(5):
            exchange(writer, {2: 2})
        assert list(writer._open) == [2]


def test_a_recording_is_never_overwritten(demo):
    before = demo.read_bytes()
    with pytest.raises(DemoError, match="exists already"):
        DemoWriter(demo, "Walker?team=0", SPEC)
    assert demo.read_bytes() == before


def test_a_folder_means_the_demos_in_it(demo, tmp_path):
    for name in ("A.DEMO", "A.demo.meta", "._A.demo"):
        (tmp_path / name).touch()
    assert [path.name for path in find_demos(tmp_path)] == ["A.DEMO", demo.name]
    (tmp_path / "empty").mkdir()
    with pytest.raises(DemoError, match=r"holds no \.demo files"):
        find_demos(tmp_path / "empty")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "is not a .demo recording"),
        (lambda data: b"behaviors:\n  Walker:\n    trainer_type: ppo\n" * 9, "is not a .demo"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: data[:-100], "ends after 11 of its 12 records"),
        (lambda data: data[:2] + b"\x02" + data[3:], "version 2 of the format"),
    ],
)
def test_a_bad_file_is_explained(demo, change, message):
    demo.write_bytes(change(demo.read_bytes()))
    with pytest.raises(DemoError, match=message):
        read_demo(demo)


def test_damage_anywhere_gives_a_recording_or_a_clear_error(demo):
    data, rng, refused = demo.read_bytes(), np.random.default_rng(0), 0
    for place in range(0, 600, 2):
        demo.write_bytes(data[:place] + rng.bytes(1) + data[place + 1 :])
        try:
            read_demo(demo)
        except DemoError:
            refused += 1
    assert 0 < refused < 300


def test_real_recordings_read_as_expected(shared):
    expectations = json.loads((shared / "real/expected.json").read_text(encoding="utf-8"))["demos"]
    assert len(expectations) == 16
    for name, expected in expectations.items():
        recording = read_demo(shared / "real" / name, image_order="chw")
        actions, stored = recording.spec.action_spec, recording.stored_actions
        found = {
            "behavior_name": recording.behavior,
            "num_pairs": len(recording),
            "num_done": recording.done.sum(),
            "num_max_step_reached": recording.interrupted.sum(),
            "reward_sum": recording.reward.sum(dtype=float),
            "group_reward_sum": recording.group_reward.sum(dtype=float),
            "action_mask_true_count": recording.forbidden.sum(),
            "continuous_action_sum": stored.continuous.sum(dtype=float),
            "discrete_action_sum": stored.discrete.sum(),
        }
        assert found == pytest.approx({key: expected.get(key, 0) for key in found}), name
        assert [actions[0], list(actions[1])] == list(expected["action_spec"].values()), name
        sensors = zip(recording.spec.observation_specs, recording.obs, strict=True)
        for (sensor, column), wanted in zip(sensors, expected["observations"], strict=True):
            values = widen(column).astype(float)
            if list(sensor.shape) != wanted["decoded_shape"]:  # Those are given as H, W, C.
                values = values.transpose(0, 2, 3, 1)
            assert [sensor.name, *values.shape[1:]] == [wanted["name"], *wanted["decoded_shape"]]
            totals = values.sum(0).ravel()
            assert totals.sum() == pytest.approx(wanted["sum"]), name
            if "index_weighted_sum" in wanted:
                weighted = totals @ np.arange(1, len(totals) + 1)
                assert weighted == pytest.approx(wanted["index_weighted_sum"]), name


@pytest.mark.parametrize("name", ["unity_test", "unity_Expert3DBall"])
def test_real_actions_explain_what_happened_next(shared, name):
    """In 3DBall, the first action tilts the platform. The two files store actions differently."""
    recording = read_demo(shared / f"real/demos/{name}.demo")
    tilt, rows = recording.obs[0][:, 0], recording.decisions
    assert np.corrcoef(tilt[rows + 1] - tilt[rows], recording.actions.continuous[:, 0])[0, 1] > 0.9


def test_the_earliest_layout_holds_the_previous_action(shared):
    recording = read_demo(shared / "real/demos/unity_ExpertBasic_pre1.0_format.demo")
    assert set(recording.actions.discrete[:, 0]) == {2}


def test_a_real_interleaved_grid_is_put_in_order(shared):
    """Its second channel marks the agent itself: one cell in every record."""
    grid = read_demo(shared / "real/demos/user_colony_chw_raw_group_masks.demo").obs[2]
    assert (widen(grid)[:, 1].sum((1, 2)) == 1).all()
