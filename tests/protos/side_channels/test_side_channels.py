import base64
import json
import statistics
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbridge_protos.errors import ProtocolError
from envbridge_protos.generated.communicator_objects_pb2 import UnityMessageProto
from envbridge_protos.side_channels import (
    EngineConfig,
    EngineConfigurationChannel,
    EngineSettingsReader,
    EnvironmentParametersChannel,
    FloatPropertiesChannel,
    IncomingMessage,
    OutgoingMessage,
    ParametersReader,
    RawBytesChannel,
    SideChannelError,
    SideChannelManager,
    StatsAggregationMethod,
    StatsSideChannel,
    StatsWriter,
    WrongDirectionError,
    join_records,
    split_records,
)

CUSTOM = UUID("01234567-89ab-cdef-0123-456789abcdef")


def sent_by(channel):
    return SideChannelManager([channel]).generate_side_channel_messages()


def deliver(data, *channels):
    SideChannelManager(channels).process_side_channel_message(data)


def test_time_scale_on_the_wire():
    channel = EngineConfigurationChannel()
    channel.set_configuration_parameters(time_scale=20)
    assert sent_by(channel).hex() == "2c3451e97e4fea11b238784f4387d1f708000000020000000000a041"
    assert sent_by(channel) == b""


def test_values_come_back_and_then_defaults():
    out = OutgoingMessage()
    out.write_bool(True)
    out.write_int32(-7)
    out.write_string("wind")
    out.write_float32_list([0.5, 2.0])
    msg = IncomingMessage(out.buffer)
    reads = [msg.read_bool, msg.read_int32, msg.read_string, msg.read_float32_list]
    assert [read() for read in reads] == [True, -7, "wind", [0.5, 2.0]]
    assert [read() for read in reads] == [False, 0, "", []]
    assert msg.read_float32(1.5) == 1.5
    assert msg.get_raw_bytes() == out.buffer


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: OutgoingMessage().write_string("Höhe"),
        lambda: OutgoingMessage().write_int32(2**31),
        lambda: OutgoingMessage().write_float32(1e40),
        lambda: EngineConfigurationChannel().set_configuration_parameters(width=84),
        lambda: SideChannelManager([StatsSideChannel(), StatsSideChannel()]),
        lambda: SideChannelManager([RawBytesChannel(str(CUSTOM))]),
    ],
)
def test_misuse_is_refused(misuse):
    with pytest.raises(SideChannelError):
        misuse()


@pytest.mark.parametrize(
    "data",
    [
        CUSTOM.bytes_le + b"\0\0",
        CUSTOM.bytes_le + b"\5\0\0\0abc",
        CUSTOM.bytes_le + b"\xec\xff\xff\xff",
        *(
            join_records([(StatsSideChannel().channel_id, payload)])
            for payload in (
                b"\xff\xff\xff\x7fkey",
                b"\xfc\xff\xff\xffkey",
                b"\1\0\0\0\xff",
                b"\1\0\0\0k\0\0",
                b"\1\0\0\0k\0\0\0\0\x09\0\0\0",
            )
        ),
    ],
)
def test_malformed_data_is_a_protocol_error(data):
    with pytest.raises(ProtocolError):
        deliver(data, StatsSideChannel())


@given(st.lists(st.tuples(st.uuids(), st.binary(max_size=40))))
def test_records_survive_framing(records):
    assert split_records(join_records(records)) == records


def test_a_send_only_channel_refuses_messages():
    writer = StatsWriter()
    writer.add("key", 1.0)
    with pytest.raises(WrongDirectionError):
        deliver(sent_by(writer), StatsWriter())


def test_an_unknown_channel_warns_once(caplog):
    deliver(join_records([(CUSTOM, b"a"), (CUSTOM, b"b")]))
    assert caplog.text.count(str(CUSTOM)) == 1


def test_float_properties_reach_the_other_table():
    ours, theirs = FloatPropertiesChannel(), FloatPropertiesChannel()
    ours.set_property("mass", 2.5)
    deliver(sent_by(ours), theirs)
    assert theirs.get_property_dict_copy() == ours.get_property_dict_copy() == {"mass": 2.5}
    assert (theirs.list_properties(), theirs.get_property("size")) == (["mass"], None)


def test_samplers_draw_afresh_and_restart_when_sent_again():
    channel, game = EnvironmentParametersChannel(), ParametersReader()
    channel.set_uniform_sampler_parameters("uniform", 1, 3, seed=1)
    channel.set_gaussian_sampler_parameters("gaussian", 5, 2, seed=2)
    channel.set_multirangeuniform_sampler_parameters("ranges", [(0, 1), (10, 13)], seed=3)
    channel.set_multirangeuniform_sampler_parameters("point", [(4, 4)], seed=3)
    data = sent_by(channel)
    deliver(data, game)
    uniform, gaussian, ranges = (
        [game.get(key, -1) for _ in range(2000)] for key in ("uniform", "gaussian", "ranges")
    )
    assert (min(uniform), max(uniform)) == pytest.approx((1, 3), abs=0.02)
    assert (statistics.mean(gaussian), statistics.stdev(gaussian)) == pytest.approx((5, 2), abs=0.2)
    assert all(0 <= value <= 1 or 10 <= value <= 13 for value in ranges)
    assert statistics.mean(value >= 10 for value in ranges) == pytest.approx(0.75, abs=0.04)
    assert (game.get("point", -1), game.get("absent", -1)) == (4, -1)
    deliver(data, game)
    assert game.get("uniform", -1) == uniform[0]


@pytest.fixture
def recorded(shared):
    """Per exchange: the game's side-channel bytes, the trainer's, and what ML-Agents read."""
    path = shared / "real/transcripts/side_channels.jsonl"
    expected = json.loads(path.with_suffix(".expected.json").read_text(encoding="utf-8"))
    exchanges = []
    for line, reading in zip(path.read_bytes().splitlines(), expected["exchanges"], strict=True):
        request, reply = (
            UnityMessageProto.FromString(base64.b64decode(json.loads(line)[side]))
            for side in ("request", "reply")
        )
        from_game = request.unity_output.rl_output.side_channel
        exchanges.append((from_game, reply.unity_input.rl_input.side_channel, reading))
    return exchanges


def test_reads_what_unity_sent(recorded):
    stats, custom = StatsSideChannel(), RawBytesChannel(CUSTOM)
    assert any(from_game for from_game, _, _ in recorded)
    for from_game, _, reading in recorded:
        deliver(from_game, stats, custom)
        assert reading.get("stats", {}) == {
            key: [[value, method.name] for value, method in values]
            for key, values in stats.get_and_reset_stats().items()
        }
        assert reading.get("other_side_channels", []) == [
            [str(CUSTOM), data.hex()] for data in custom.get_and_clear_received_messages()
        ]


def test_writes_stats_as_unity_does(recorded):
    writer = StatsWriter()
    writer.add("Game/Höhe", 1.0)
    assert sent_by(writer) in recorded[4][0]
    writer.add("Game/Histogram", 0.25, StatsAggregationMethod.HISTOGRAM)
    assert sent_by(writer) in recorded[3][0]


def test_reads_and_writes_settings_as_ml_agents_does(recorded, caplog):
    engine, parameters = EngineSettingsReader(), ParametersReader()
    first_reply = recorded[1][1]
    deliver(first_reply, engine, parameters)
    assert engine.config == EngineConfig(320, 240, 2, 15.0, 120, 50)
    assert sorted(parameters.keys()) == ["gravity", "level", "mass", "size", "wind"]
    assert (parameters.get("gravity", -1), parameters.get("level", -1)) == (9.5, 0)
    assert not caplog.text

    settings = EngineConfigurationChannel()
    settings.set_configuration(engine.config)
    assert sent_by(settings) in first_reply
    channel = EnvironmentParametersChannel()
    channel.set_float_parameter("gravity", 9.5)
    channel.set_uniform_sampler_parameters("mass", 1, 2, seed=11)
    channel.set_multirangeuniform_sampler_parameters("size", [(1, 2), (5, 6)], seed=12)
    channel.set_gaussian_sampler_parameters("wind", 0, 0.5, seed=13)
    assert len(set(split_records(sent_by(channel))) & set(split_records(first_reply))) == 4
