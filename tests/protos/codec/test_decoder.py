"""The conversation, entries and limits, on requests made here."""

import struct

import numpy as np
import pytest

from envbridge_protos import ActionSpec, EnvbridgeError, LimitError, Limits, ProtocolError
from envbridge_protos.codec import (
    BehaviorLayout,
    GameDecoder,
    Goodbye,
    decode_entries,
    read_action_spec,
)
from envbridge_protos.codec.envelope import Envelope
from envbridge_protos.codec.framing import field
from envbridge_protos.generated import communicator_objects_pb2 as pb
from tests.protos.wire import NAME, brain, entry, floats, game, hello, ready, request, steps

ONE = floats([1.0])


@pytest.mark.parametrize(("package", "major"), [("3.0.0-exp.1", 3), ("my engine", None)])
def test_hello_tells_the_package_and_the_action_fields(package, major):
    greeting = GameDecoder().decode(hello(package, "1.0.0", hybrid=False))
    assert (greeting.package_major, greeting.legacy_actions) == (major, True)
    assert not GameDecoder().decode(hello()).legacy_actions


@pytest.mark.parametrize("version", ["0.16.0", "2.0.0", "", "one"])
def test_other_major_versions_are_refused(version):
    with pytest.raises(ProtocolError, match="communication version"):
        GameDecoder().decode(hello(version=version))


@pytest.mark.parametrize("data", [ready(), request([entry(1, ONE)])])
def test_nothing_comes_before_the_handshake(data):
    with pytest.raises(ProtocolError, match="no handshake"):
        GameDecoder().decode(data)


@pytest.mark.parametrize(
    ("data", "words"), [(b"", "no header"), (b"\xff" * 9, "not a valid"), (ready(), "second call")]
)
def test_bad_requests_are_named(data, words):
    with pytest.raises(ProtocolError, match=words):
        game().decode(data)


def test_any_other_status_is_a_goodbye():
    assert game().decode(pb.UnityMessageProto(header={"status": 400}).SerializeToString()) == (
        Goodbye()
    )


def test_a_handshake_forgets_the_old_game():
    decoder = game()
    decoder.decode(request([entry(1, ONE)]))
    decoder.decode(hello())
    assert not decoder.specs
    assert decoder.decode(request([entry(1, ONE, ONE)], [brain(continuous=5)])).announced


def test_a_behavior_appears_with_its_first_entry():
    decoder = game()
    early = decoder.decode(request({NAME: [], "Late": []}, side_channel=b"abc"))
    assert (early.behaviors, early.announced, early.side_channel) == ({}, {}, b"abc")
    late = decoder.decode(request({"Late": [entry(1, ONE, done=True)]}, [brain("Late")]))
    assert list(late.announced) == list(late.behaviors) == list(decoder.specs) == ["Late"]
    assert late.behaviors["Late"].decisions.obs[0].shape == (0, 1)
    assert not decoder.decode(request({"Late": [entry(1, ONE)]}, [])).announced


@pytest.mark.parametrize(
    ("brains", "words"),
    [
        ([], "never announced"),
        ([brain(), brain(continuous=2)], "another behavior name"),
        ([brain(continuous=-1)], "negative"),
        ([brain(branches=(2, 0))], "no choices"),
        (
            [pb.BrainParametersProto(brain_name=NAME, action_spec={"num_discrete_actions": 2})],
            "0 branch sizes",
        ),
    ],
)
def test_bad_announcements_are_refused(brains, words):
    with pytest.raises(ProtocolError, match=f"Walker.*{words}"):
        game().decode(request([entry(1, ONE)], brains))


@pytest.mark.parametrize(
    ("kind", "sizes", "spec"), [(pb.continuous, [4], (4, ())), (pb.discrete, [2, 3], (0, (2, 3)))]
)
def test_old_builds_declare_actions_in_deprecated_fields(kind, sizes, spec):
    old = pb.BrainParametersProto(
        vector_action_size_deprecated=sizes, vector_action_space_type_deprecated=kind
    )
    assert read_action_spec(old) == spec


def test_entries_split_into_decisions_and_terminals():
    decisions, terminals, ended_after_deciding = steps(
        entry(0, floats([1]), done=True, max_step_reached=True, reward=2),
        entry(0, floats([2]), group_id=300, group_reward=0.5),
        entry(-5, floats([3]), reward=-1, action_mask=[0, 1, 1, 0, 0]),
        entry(-5, floats([4]), done=True, action_mask=[1] * 5),
    )
    assert (list(decisions), list(terminals)) == ([0, -5], [0, -5])
    assert (decisions.obs[0].tolist(), terminals.obs[0].tolist()) == ([[2], [3]], [[1], [4]])
    assert (decisions.reward.tolist(), terminals.reward.tolist()) == ([0, -1], [2, 0])
    assert (decisions[0].group_id, decisions[0].group_reward) == (300, 0.5)
    assert decisions.forbidden.tolist() == [[0] * 5, [0, 1, 1, 0, 0]]
    assert terminals.interrupted.tolist() == [True, False]
    assert ended_after_deciding.tolist() == [False, True]


def test_a_done_entrys_mask_is_stale_and_ignored():
    decisions, _, late = steps(entry(1, ONE), entry(2, ONE, done=True, action_mask=[1]))
    assert decisions.forbidden is None
    assert late is None
    assert [mask.tolist() for mask in decisions.action_mask] == [[[0, 0]], [[0, 0, 0]]]


def test_non_finite_values_and_empty_sensors_pass():
    sensors = floats([]), pb.ObservationProto(shape=[0]), floats([np.nan, -np.inf])
    decisions = steps(entry(1, *sensors, reward=np.inf)).decisions
    assert [array.shape for array in decisions.obs] == [(1, 0), (1, 0), (1, 2)]
    np.testing.assert_array_equal(decisions.obs[2], [[np.nan, -np.inf]])
    assert decisions.reward[0] == np.inf


def test_floats_may_be_unpacked():
    unpacked = b"".join(b"\x0d" + struct.pack("<f", value) for value in (1.5, -2))
    observation = pb.ObservationProto(shape=[2]).SerializeToString() + field(4, unpacked)
    message = Envelope.FromString(request([]))
    message.unity_output.rl_output.agentInfos[NAME].value.append(field(13, observation))
    step = game().decode(message.SerializeToString())
    assert step.behaviors[NAME].decisions.obs[0].tolist() == [[1.5, -2]]


SIX = floats(np.zeros((2, 3)))


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (entry(7, floats([0] * 5, (2, 3)), floats([0] * 7, (2, 3))), "0 'joints'.* 5 values"),
        (entry(7, SIX, floats(np.zeros((3, 2)))), r"1 'joints'.*\(3, 2\)"),
        (entry(7, SIX), "sent 1 observations"),
        (entry(7, SIX, SIX, action_mask=[1, 0]), "mask has 2 values"),
    ],
)
def test_data_must_agree_with_its_shape_whatever_the_totals(bad, words):
    with pytest.raises(ProtocolError, match=f"Walker.*agent 7.*{words}"):
        steps(
            entry(1, SIX, SIX), bad, entry(8, SIX, SIX, SIX) if len(bad.observations) < 2 else bad
        )


@pytest.mark.parametrize(
    ("sensor", "words"),
    [
        (floats([1], ()), "0 axes"),
        (floats([1], (1, 1, 1, 1)), "4 axes"),
        (floats([1], (-1, -1)), "positive"),
        (floats([], (0, 2, 2)), "positive"),
        (floats([1], dimension_properties=[1, 1]), "dimension_properties"),
        (floats([1], observation_type=2), "observation_type"),
    ],
)
def test_senseless_sensors_are_refused(sensor, words):
    with pytest.raises(ProtocolError, match=f"agent 3, sensor 0 'joints'.*{words}"):
        steps(entry(3, sensor))


def test_a_game_may_not_repeat_a_deciding_id_but_a_recording_does():
    entries = [entry(4, ONE), entry(4, ONE)]
    with pytest.raises(ProtocolError, match="agent 4: it asks for 2 decisions"):
        steps(*entries)
    layout = BehaviorLayout(NAME, ActionSpec(1, ()), entries[0])
    assert list(decode_entries(entries, layout).decisions) == [4, 4]
    assert not decode_entries([], layout).decisions


TWO_BEHAVIORS = request(
    {NAME: [entry(1, SIX, ONE)], "B": [entry(2, SIX, ONE)]}, [brain(), brain("B")]
)


@pytest.mark.parametrize(
    ("limit", "needed"),
    [
        ("message_bytes", len(TWO_BEHAVIORS)),
        ("decoded_bytes", 2 * (4 * 7 + 5)),
        ("behaviors", 2),
        ("agents_per_message", 2),
        ("sensors", 2),
        ("observation_size", 6),
        ("action_size", 6),
        ("name_length", len(NAME)),
    ],
)
def test_each_limit_is_exact_and_named(limit, needed):
    assert len(game(**{limit: needed}).decode(TWO_BEHAVIORS).behaviors) == 2
    with pytest.raises(LimitError, match=f"`{limit}`"):
        game(**{limit: needed - 1}).decode(TWO_BEHAVIORS)


def with_raw_list(entries):
    lists = field(2, field(1, NAME.encode()) + field(2, entries))
    return request({}) + field(2, field(1, lists))


def test_swarms_of_empty_messages_are_refused_before_parsing():
    with pytest.raises(LimitError, match=r"other fields.*`agents_per_message`"):
        game().decode(with_raw_list(field(1, b"") * 5_000_000))
    with pytest.raises(LimitError, match=r"other fields.*`sensors`"):
        game().decode(with_raw_list(field(1, field(13, b"") * 600_000)))


def test_large_honest_requests_pass_the_count():
    wide = floats(np.ones(300_000))
    data = request([entry(agent, wide, reward=1) for agent in range(8)])
    assert game().decode(data).behaviors[NAME].decisions.obs[0].sum() == 2_400_000
    with pytest.raises(ProtocolError, match="not a valid"):
        game().decode(data[:-3])


def test_bad_options_are_refused():
    with pytest.raises(EnvbridgeError, match="`games` must be 1 or more"):
        Limits(games=0)
    with pytest.raises(EnvbridgeError, match="'chw' or 'hwc'"):
        GameDecoder(image_order="whc")
