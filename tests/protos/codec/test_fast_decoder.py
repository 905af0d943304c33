"""The fast decoder equals the plain one, and no bytes raise anything but ProtocolError."""

import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envbridge_protos import ProtocolError
from envbridge_protos.codec import Step, decoder
from envbridge_protos.codec.fast import FastDecoder
from tests.protos import wire

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

INT32 = st.integers(-(2**31), 2**31 - 1) | st.integers(0, 3)
REAL = st.floats(width=32, allow_nan=False) | st.just(0.0)
SHAPES = st.sampled_from([(0,), (1,), (3,), (40,), (2, 3), (1, 2, 2), (3, 2, 1)])
EDITS = st.lists(
    st.tuples(st.integers(0, 10_000), st.integers(0, 1), st.binary(max_size=2)),
    min_size=1,
    max_size=3,
)


@st.composite
def entries(draw):
    shapes = draw(st.lists(SHAPES, max_size=3))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    scale = np.float32(draw(st.sampled_from([255, -7])))
    return [
        wire.entry(
            draw(INT32),
            *(wire.floats(rng.integers(256, size=shape, dtype="u1") / scale) for shape in shapes),
            reward=draw(REAL),
            done=draw(st.booleans()),
            max_step_reached=draw(st.booleans()),
            action_mask=rng.integers(2, size=draw(st.sampled_from([0, 5]))).tolist(),
            group_id=draw(INT32),
            group_reward=draw(REAL),
        )
        for _ in range(draw(st.integers(1, 5)))
    ]


def comparable(value):
    if isinstance(value, np.ndarray):
        # A NaN's payload is not kept by every path.
        flat = ["nan" if math.isnan(number) else number for number in value.ravel().tolist()]
        return value.dtype, value.shape, flat
    if isinstance(value, list | tuple):
        return [comparable(part) for part in value]
    return comparable(sorted(vars(value).items())) if hasattr(value, "__dict__") else value


def outcome(data, package="4.1.0"):
    try:
        step = wire.game(package, decoded_bytes=10**6).decode(data)
    except ProtocolError as error:
        return type(error), str(error)
    return comparable(list(step.behaviors.items())) if isinstance(step, Step) else step


def plain_outcome(data, package="4.1.0"):
    with mock.patch.object(FastDecoder, "decode", return_value=None):
        return outcome(data, package)


def edit(data, edits):
    for place, removed, inserted in edits:
        at = place % len(data)
        data = data[:at] + inserted + data[at + removed :]
    return data


@seeded
@given(entries(), st.sampled_from(["2.0.1", "3.0.0", "4.1.0"]))
def test_ordinary_entries_take_the_fast_path_to_the_same_steps(infos, package):
    data = wire.request(infos)
    with mock.patch.object(decoder, "decode_entries", side_effect=AssertionError("not fast")):
        fast = outcome(data, package)
    assert fast == plain_outcome(data, package)


@seeded
@given(entries(), entries())
@pytest.mark.slow
def test_mismatched_entries_give_the_same_error(some, others):
    data = wire.request(some + others)
    assert outcome(data) == plain_outcome(data)


@seeded
@given(entries(), EDITS)
def test_edited_requests_give_the_same_steps_or_error(infos, edits):
    data = edit(wire.request(infos), edits)
    assert outcome(data) == plain_outcome(data)


def test_every_changed_byte_gives_the_same_steps_or_error():
    sensors = wire.floats([1, 2]), wire.floats(np.ones((1, 1, 2)))
    full = {"reward": 1, "action_mask": [0, 1, 0, 0, 1], "group_id": 200, "group_reward": 2}
    ended = wire.entry(-1, *sensors, done=True, max_step_reached=True)
    data = wire.request([wire.entry(300, *sensors, **full), ended])
    for at, byte in enumerate(data):
        for other in (0, byte ^ 1, byte ^ 2, byte ^ 0x80):
            changed = data[:at] + bytes([other]) + data[at + 1 :]
            assert outcome(changed) == plain_outcome(changed)


@seeded
@given(st.binary(max_size=60))
def test_garbage_is_refused_or_says_nothing(garbage):
    for data in (garbage, wire.ready() + garbage):
        result = outcome(data)
        assert not result or isinstance(result, decoder.Goodbye) or result[0] is ProtocolError


@seeded
@given(EDITS, st.sampled_from([None, "P"]))
def test_an_edited_png_is_refused(edits, mode):
    file = wire.png(np.arange(60, dtype=np.uint8).reshape(3, 4, 5), mode)
    edited = edit(file, edits)
    result = outcome(wire.request([wire.entry(1, wire.compressed(edited, (3, 4, 5)))]))
    assert (result[0] is ProtocolError) == (edited != file)
