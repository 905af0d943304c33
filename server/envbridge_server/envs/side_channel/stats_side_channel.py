from envbridge_protos.side_channels import (
    EnvironmentStats,
    StatList,
    StatsAggregationMethod,
    StatsSideChannel,
)

__all__ = ["EnvironmentStats", "StatList", "StatsAggregationMethod", "StatsSideChannel"]
