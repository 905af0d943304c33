"""The parts of the adapter that need no socket."""

import json
import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envbridge_client.godot.frames import parse_frame
from envbridge_client.godot.policies import read_policies
from envbridge_client.godot.steps import read_reset, read_step
from envbridge_client.godot.time_limits import TimeLimit
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.errors import ProtocolError
from envbridge_protos.limits import Limits
from tests.client.godot.plugin import box, continuous, discrete, env_info, step

ROWS = {"space": "repeated", "size": 2, "max_length": 3}
CHOICE = {"space": "discrete", "size": 3}


def observe(space, value, name="x"):
    policies = read_policies(env_info(obs={name: space}), Limits())
    (report,) = read_reset({"obs": [{name: value}]}, policies)
    return report.obs[0][0]


def test_bare_words_are_numbers_except_inside_text():
    message = parse_frame(rb'{"type":"a\"nan","info":"inf","obs":[nan,-nan,inf,-inf,1]}')
    assert (message["type"], message["info"]) == ('a"nan', "inf")
    np.testing.assert_equal(message["obs"], [math.nan, math.nan, math.inf, -math.inf, 1])


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b'{"type":1}', b"\xff\x00", b"[" * 10**5, b'"' + b'\\"' * 10**6, b"1" * 10**4],
    ids=lambda body: repr(body[:10]),
)
def test_other_bytes_get_a_short_error(body):
    with pytest.raises(ProtocolError, match="Sync node") as error:
        parse_frame(body)
    assert len(str(error.value)) < 200


@pytest.mark.parametrize(
    ("name", "space", "value", "expected"),
    [
        ("x", box(4), [True, False, None, 1e300], [1, 0, math.nan, math.inf]),
        ("x", box(2, 2), [[1, 2], [3, 4]], [1, 2, 3, 4]),
        ("x", box(2.0), [1, 2], [1, 2]),
        ("pos2d", box(2), [1, 2], [1, 2]),
        ("x", CHOICE, 2.0, [0, 0, 1]),
        ("x", ROWS, [[1, 2]], [[1, 2], [0, 0], [0, 0]]),
        ("x", ROWS, [], np.zeros((3, 2))),
    ],
)
def test_observations(name, space, value, expected):
    np.testing.assert_array_equal(observe(space, value, name), expected)


@pytest.mark.parametrize("declared", [(4, 5, 6), (6, 5, 4)], ids=["godot 4", "godot 3"])
def test_an_image_is_read_in_its_true_layout(declared):
    pixels = np.arange(120, dtype=np.uint8).reshape(5, 6, 4)
    image = observe(box(*declared), pixels.tobytes().hex(), "camera_2d")
    np.testing.assert_array_equal(image, np.moveaxis(pixels, 2, 0))


@pytest.mark.parametrize(
    ("name", "space", "value", "advice"),
    [
        ("x", box(2), None, "script error"),
        ("x", box(2), [1, 2, 3], "has 3 values.*declared with 2"),
        ("x", box(2), ["(1, 2)", 1], "x and y"),
        ("x", CHOICE, 3, "from 0 to 2"),
        ("x", CHOICE, 0.5, "from 0 to 2"),
        ("x", ROWS, [[1, 2]] * 4, "up to 3 rows of 2"),
        ("x", {"space": "text", "size": 1}, 0, "box, discrete or repeated"),
        ("x", box(2**20, 2**20), 0, "observation_size"),
        ("eye_2d", box(3, 5, 5), None, "--no-graphics"),
        ("eye_2d", box(3, 5, 5), "00" * 100, "transparency"),
        ("eye_2d", box(3, 5, 5), "zz", "hex"),
        ("eye_2d", box(5, 5, 5), "", "take 2d out"),
    ],
)
def test_a_wrong_observation_names_its_fix(name, space, value, advice):
    with pytest.raises(ProtocolError, match=advice):
        observe(space, value, name)


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"n_agents": 0}, "group AGENT"),
        ({"n_agents": 10**9}, "agents_per_message"),
        ({"observation_space": None}, "script error"),
        ({"action_space": [None, None]}, "get_action_space gave null"),
        ({"action_space": {"a": {"action_type": "binary"}}}, "continuous or discrete"),
        ({"action_space": {"a": discrete(0)}}, "from 1 up"),
        ({"action_space": [{"a": discrete(2)}, {"a": discrete(3)}]}, "another policy_name"),
        ({"agent_policy_names": ["a", "\ud800"]}, "one line of text"),
        ({"n_agents": 100, "observation_space": {"x": box(2**24)}}, "decoded_bytes"),
    ],
)
def test_a_wrong_introduction_names_its_fix(fields, advice):
    with pytest.raises(ProtocolError, match=advice):
        read_policies(env_info(2) | fields, Limits())


def test_columns_follow_names_and_not_the_order_of_declaration():
    spaces = {"z": continuous(1), "gear": discrete(5), "a": continuous(2), "brake": discrete(2)}
    actions = ActionBuffers(np.array([[0.25, 0.5, 1]]), np.array([[1, 4]]))
    for declared in (spaces, dict(reversed(spaces.items()))):
        (policy,) = read_policies(env_info(actions=declared), Limits())
        assert policy.write(actions) == [{"a": [0.25, 0.5], "z": [1], "brake": 1, "gear": 4}]


@pytest.mark.parametrize(
    ("info", "last_seen", "interrupted"),
    [
        (None, 2, False),
        ({"terminal_observation": {"obs": [9, 9]}}, 9, False),
        ({"terminal_observation": {"obs": [9, 9]}, "TimeLimit.truncated": True}, 9, True),
        ({"TimeLimit.truncated": True}, 1, True),
    ],
)
def test_an_ending_takes_the_reward_and_the_best_last_observation(info, last_seen, interrupted):
    policies = read_policies(env_info(2), Limits())
    message = step([{"obs": [2, 2]}] * 2, [3, 4], [False, True], info=[{}, info])
    (report,) = read_step(message, step([{"obs": [1, 1]}] * 2), policies, [TimeLimit("p", 2)])
    assert (report.obs[0].tolist(), report.reward.tolist()) == ([[2, 2]] * 2, [3, 0])
    agents, obs, reward, cut, _ = report.endings
    assert (agents, obs[0][0, 0], reward.tolist(), cut) == ([1], last_seen, [4], [interrupted])


def test_the_ending_that_a_reset_causes_is_no_episode():
    seen = [{"obs": [2, 2]}] * 2
    message, policies = step(seen, [3, 4], [False, True]), read_policies(env_info(2), Limits())
    (report,) = read_step(message, {"type": "reset", "obs": seen}, policies, [TimeLimit("p", 2)])
    assert (report.reward.tolist(), report.endings) == ([3, 0], None)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=5,
)


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.data(), JSON)
def test_any_value_in_any_place_is_read_or_refused(data, value):
    spaces = {"v": box(2), "c": CHOICE, "r": ROWS, "i2d": box(1, 1, 2)}
    seen = {"v": [1, 2], "c": 1, "r": [[1, 2]], "i2d": "00ff"}
    info = env_info(1, [spaces], agent_policy_names=["p"])
    ending = step([seen], [1], [True], info=[{"terminal_observation": seen}])
    messages = json.loads(json.dumps([info, ending]))
    holder, key = data.draw(st.sampled_from(list(places(messages))))
    holder[key] = value
    with suppress(ProtocolError):
        info, message = (parse_frame(json.dumps(each).encode()) for each in messages)
        (policy,) = read_policies(info, Limits(observation_size=1000))
        (report,) = read_step(message, ending, [policy], [TimeLimit("p", len(policy.agents))])
        assert [x.shape for x in report.obs] == [
            (1, *o.sensor_shape) for o in policy.layout.observations
        ]
