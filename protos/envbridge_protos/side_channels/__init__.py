"""Data that travels beside observations and actions: settings, parameters, stats, users' own."""

from envbridge_protos.side_channels.channel import SideChannel, SideChannelManager
from envbridge_protos.side_channels.custom import FloatPropertiesChannel, RawBytesChannel
from envbridge_protos.side_channels.engine import (
    EngineConfig,
    EngineConfigurationChannel,
    EngineSettingsReader,
)
from envbridge_protos.side_channels.errors import SideChannelError, WrongDirectionError
from envbridge_protos.side_channels.messages import IncomingMessage, OutgoingMessage
from envbridge_protos.side_channels.parameters import (
    EnvironmentParametersChannel,
    ParametersReader,
)
from envbridge_protos.side_channels.records import join_records, split_records
from envbridge_protos.side_channels.stats import (
    EnvironmentStats,
    StatList,
    StatsAggregationMethod,
    StatsSideChannel,
    StatsWriter,
)

__all__ = [
    "EngineConfig",
    "EngineConfigurationChannel",
    "EngineSettingsReader",
    "EnvironmentParametersChannel",
    "EnvironmentStats",
    "FloatPropertiesChannel",
    "IncomingMessage",
    "OutgoingMessage",
    "ParametersReader",
    "RawBytesChannel",
    "SideChannel",
    "SideChannelError",
    "SideChannelManager",
    "StatList",
    "StatsAggregationMethod",
    "StatsSideChannel",
    "StatsWriter",
    "WrongDirectionError",
    "join_records",
    "split_records",
]
