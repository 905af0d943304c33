import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from envbridge_client import Sensor
from envbridge_protos import codec, game_codec
from envbridge_protos.errors import ProtocolError
from envbridge_protos.game_codec import Entries, EntryEncoder, ReplyCommand, decode_reply, replies
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.specs import ActionSpec, BehaviorSpec
from tests.client.scripted import entries, farewell, reply

HYBRID = ActionSpec(2, (3, 200))
SENSORS = [
    Sensor.vector(0),
    Sensor.vector(3),
    Sensor.vector(40),
    Sensor.goal(2),
    Sensor.entities(3, 2),
    Sensor.image(2, 3, 4, png=False),
    *(Sensor.image(channels, 3, 4) for channels in (1, 2, 3, 4, 7)),
]
NAME = "Agent?team=0"


def step_of(sensors, *batches):
    spec = BehaviorSpec([sensor.spec for sensor in sensors], HYBRID)
    encoder = EntryEncoder(spec, [i for i, sensor in enumerate(sensors) if sensor.png])
    return spec, game_codec.encode_step(
        {NAME: b"".join(map(encoder.encode, batches))}, {NAME: HYBRID}, b"aside"
    )


@settings(max_examples=60, deadline=None)
@given(
    sensors=st.lists(st.sampled_from(SENSORS), min_size=1, max_size=4),
    ids=st.lists(st.integers(0, 2**31 - 1), min_size=1, max_size=5, unique=True),
    masked=st.booleans(),
    grouped=st.booleans(),
)
def test_the_trainer_decodes_what_the_game_encodes(sensors, ids, masked, grouped):
    rng, count = np.random.default_rng(ids), len(ids)
    obs = [
        rng.integers(256, size=(count, *s.spec.shape), dtype=np.uint8)
        if s.png
        else rng.normal(size=(count, *s.spec.shape))
        for s in sensors
    ]
    reward, interrupted = rng.normal(size=count), rng.random(count) < 0.5
    forbidden = (rng.random((count, 203)) < 0.5) & (np.arange(203) % 3 > 0) if masked else None
    common = {"ids": np.array(ids), "obs": obs, "reward": reward}
    if grouped:
        common |= {"group_ids": np.array(ids[::-1]), "group_reward": -reward}
    spec, data = step_of(
        sensors,
        Entries(**common, done=True, interrupted=interrupted),
        Entries(**common, forbidden=forbidden),
    )

    decoder = codec.GameDecoder()
    decoder.decode(game_codec.encode_hello())
    decoder.decode(game_codec.encode_ready())
    step = decoder.decode(data)
    assert step.announced == {NAME: spec} and step.side_channel == b"aside"
    decisions, terminals, _ = step.behaviors[NAME]
    for steps in (decisions, terminals):
        assert steps.agent_id.tolist() == ids
        assert steps.reward == pytest.approx(reward)
        assert steps.group_id.tolist() == (ids[::-1] if grouped else [0] * count)
        assert steps.group_reward == pytest.approx(-reward * grouped)
        for sensor, sent, got in zip(sensors, obs, steps.obs, strict=True):
            np.testing.assert_allclose(got, sent / 255 if sensor.png else sent, rtol=1e-6)
    np.testing.assert_array_equal(terminals.interrupted, interrupted)
    np.testing.assert_array_equal(decisions.forbidden, forbidden)


def test_a_gray_picture_is_an_rgb_file_as_in_unity():
    gray = np.arange(12, dtype=np.uint8).reshape(1, 1, 3, 4)
    _, data = step_of([Sensor.image(1, 3, 4)], Entries(np.arange(1), [gray]))
    (entry,) = entries(pb.UnityMessageProto.FromString(data), NAME)
    picture = np.asarray(Image.open(io.BytesIO(entry.observations[0].compressed_data)))
    np.testing.assert_array_equal(picture, np.stack([gray[0, 0]] * 3, axis=2))


@pytest.mark.parametrize("spec", [ActionSpec(40, ()), ActionSpec(0, (3, 2)), ActionSpec(2, (99,))])
@pytest.mark.parametrize("legacy", [False, True])
def test_ordinary_replies_are_read_without_a_pass_per_agent(spec, legacy, monkeypatch):
    monkeypatch.delattr(replies, "_read_one_by_one")
    sent = spec.random_action(5)
    got = decode_reply(codec.encode_actions({NAME: sent}, b"x", legacy), {NAME: (spec, 5)})
    assert got.side_channel == b"x"
    np.testing.assert_array_equal(got.actions[NAME].continuous, sent.continuous)
    np.testing.assert_array_equal(got.actions[NAME].discrete, sent.discrete)


def decode(message, waiting=2):
    return decode_reply(message.SerializeToString(), {NAME: (HYBRID, waiting)})


@pytest.mark.parametrize(
    ("rows", "continuous", "discrete"),
    [
        ([([1, 2], [1, 199]), ([3, 4], [2, 0])], [[1, 2], [3, 4]], [[1, 199], [2, 0]]),
        ([([], [1, 1]), ([3, 4], [])], [[0, 0], [3, 4]], [[1, 1], [0, 0]]),
        ([([1, 2], [1, 1])] * 3, [[1, 2]] * 2, [[1, 1]] * 2),
        ([], [[0, 0]] * 2, [[0, 0]] * 2),
    ],
    ids=["large choices", "empty parts are zeros", "extras are ignored", "no actions are zeros"],
)
def test_unusual_replies_mean_what_they_do_in_unity(rows, continuous, discrete):
    actions = decode(reply(actions={NAME: rows})).actions[NAME]
    assert (actions.continuous.tolist(), actions.discrete.tolist()) == (continuous, discrete)


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        (reply(actions={NAME: [([0, 0], [0, 0])]}), "1 actions for the 2 agents"),
        (reply(actions={"Other?team=0": []}), "never asked"),
        (reply(actions={NAME: [([0], [0, 0])] * 2}), "1 continuous actions"),
        # One choice of two bytes is as long as the two choices that are due.
        (reply(actions={NAME: [([0, 0], [130])] * 2}), "1 discrete actions"),
        (reply(command=9), "unknown command"),
        (pb.UnityMessageProto(header=pb.HeaderProto(status=200)), "no rl_input"),
        (pb.UnityMessageProto(), "no header"),
    ],
)
def test_a_reply_that_would_break_unity_is_refused(message, fault):
    with pytest.raises(ProtocolError, match=fault):
        decode(message)


def test_commands():
    assert decode(reply(pb.RESET, b"x")) == (ReplyCommand.RESET, {}, b"x")
    assert decode(reply(pb.QUIT)).command is decode(farewell()).command is ReplyCommand.QUIT


def test_the_welcome():
    welcome = codec.encode_welcome(-5, 2, "1.0")
    assert game_codec.decode_welcome(welcome) == (-5, 2)
    assert game_codec.decode_welcome(codec.encode_quit()) is None
    for data, fault in (
        (welcome.replace(b"1.5.0", b"2.0.0"), "speaks version '2.0.0'"),
        (codec.encode_reset(), "without its capabilities"),
        (b"\xff\xff", "not a UnityMessageProto"),
    ):
        with pytest.raises(ProtocolError, match=fault):
            game_codec.decode_welcome(data)
