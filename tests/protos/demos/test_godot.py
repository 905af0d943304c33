"""Recordings of Godot RL Agents."""

import json

import pytest

from envbridge_protos.demos import DemoError, find_demos, godot, read_demo
from envbridge_protos.demos.faults import find_faults
from envbridge_protos.specs import ActionName, ActionSpec, NamedActions

EPISODES = [
    [[[1, True], [2, False], [3, False]], [[2, 0.5, -1], [0, 0.25, 1]]],
    [[[9, False]], []],
    [[[4, True], [5, True]], [[1, 0, 0]]],
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "laps.json"


@pytest.mark.parametrize(
    ("encoding", "indent"), [("utf-8", None), ("utf-8-sig", "\t"), ("utf-16", 2)]
)
def test_each_action_goes_with_the_observation_before_it(path, encoding, indent):
    path.write_text(json.dumps(EPISODES, indent=indent) + "\n", encoding=encoding)
    assert find_demos(path.parent) == [path]
    recording = read_demo(path)
    assert recording.obs[0][recording.decisions].tolist() == [[1, 1], [2, 0], [4, 1]]
    assert recording.done.tolist() == [False, False, True, False, True]
    assert recording.spec.action_spec == ActionSpec(2, (3,))
    assert recording.actions.continuous.tolist() == [[0.5, -1], [0.25, 1], [0, 0]]
    assert recording.actions.discrete.tolist() == [[2], [0], [1]]
    assert not find_faults(recording)


def test_the_games_declared_order_says_which_number_is_which_action(path):
    path.write_text(json.dumps(EPISODES), encoding="utf-8")
    names = [ActionName("gear", True, 0), ActionName("turn", False, 1), ActionName("aim", False, 0)]
    recording = godot.with_actions(read_demo(path), NamedActions.of(ActionSpec(2, (5,)), names))
    assert recording.actions.continuous.tolist() == [[-1, 0.5], [1, 0.25], [0, 0]]
    assert recording.actions.discrete.tolist() == [[2], [0], [1]]
    names[:2] = ActionName("gear", False, 1), ActionName("turn", True, 0)
    wrong = godot.with_actions(recording, NamedActions.of(ActionSpec(2, (5,)), names))
    assert "Discrete branch 0 has the choices 0 to 4" in find_faults(wrong)[0]


def test_it_is_read_under_any_name_and_other_json_in_its_folder_is_not(tmp_path):
    (tmp_path / "expert.demo").write_text(json.dumps(EPISODES), encoding="utf-8")
    (tmp_path / "levels.json").write_text("[[1, 2]]", encoding="utf-8")
    assert [len(read_demo(file)) for file in find_demos(tmp_path)] == [5]


def test_godots_own_words_for_nan_are_a_fault_in_the_values(path):
    path.write_text("[[[[1],[-nan],[inf]],[[0.5],[0.5]]]]", encoding="utf-8")
    assert "NaN or infinite in 2 of 3 records" in find_faults(read_demo(path))[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "cut short"),
        ("[[[[1],[2]],[[0", "cut short"),
        ("[]", "no finished episode"),
        ('{"a": 1}', "not a recording"),
        pytest.param("[" * 200_000, "not a recording|cut short", id="deep"),
        ("[[1, 2]]", "episode 1 is not a pair"),
        ("[[[[1],[2]],[[0],[0]]]]", "2 observations for 2 actions"),
        ('[[[["(1, 2)"],["(1, 2)"]],[[0]]]]', "Make get_obs give only numbers"),
        ("[[[[1],[2,3]],[[0]]]]", "all of one length"),
        ('[[[[1],[2]],[{"move":1}]]]', "Make get_action give only numbers"),
        ("[[[[1],[2]],[[]]]]", "Make get_action give only numbers"),
        ("[[[[1],[2]],[[0]]],[[[1],[2]],[[0,0]]]]", "episode 2: its actions have 2 values"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(path, text, cause):
    path.write_text(text, encoding="utf-8")
    with pytest.raises(DemoError, match=f"laps.json.*({cause})"):
        read_demo(path)


def test_a_file_past_the_limit_is_refused(path, monkeypatch):
    monkeypatch.setattr(godot, "MOST_BYTES", 1000)
    path.write_text(json.dumps(EPISODES * 20), encoding="utf-8")
    with pytest.raises(DemoError, match="past the limit"):
        read_demo(path)
