"""Side-channel records, given to every reader on the trainer's side and the game's."""

from envbridge_protos import side_channels as channels
from envbridge_protos.errors import ProtocolError


def seeds() -> list[bytes]:
    stats, properties = channels.StatsWriter(), channels.FloatPropertiesChannel()
    parameters = channels.EnvironmentParametersChannel()
    engine = channels.EngineConfigurationChannel()
    stats.add("Game/Shots", 3, channels.StatsAggregationMethod.SUM)
    properties.set_property("gravity", 9.8)
    parameters.set_float_parameter("mass", 2)
    parameters.set_uniform_sampler_parameters("size", 1, 2, 7)
    parameters.set_gaussian_sampler_parameters("wind", 0, 1, 7)
    parameters.set_multirangeuniform_sampler_parameters("gap", [(1, 2), (4, 5)], 7)
    engine.set_configuration_parameters(84, 84, 5, 20, -1, 60)
    return [
        bytes(channels.SideChannelManager([writer]).generate_side_channel_messages())
        for writer in (stats, properties, parameters, engine)
    ]


def check(data: bytes) -> bool:
    parameters = channels.ParametersReader()
    readers = [
        parameters,
        channels.StatsSideChannel(),
        channels.FloatPropertiesChannel(),
        channels.EngineSettingsReader(),
    ]
    try:
        assert channels.join_records(channels.split_records(data)) == data
        channels.SideChannelManager(readers).process_side_channel_message(data)
    except ProtocolError:
        return False
    for name in ("mass", "size", "wind", "gap"):
        assert isinstance(parameters.get(name, 0.0), float)
    return True
