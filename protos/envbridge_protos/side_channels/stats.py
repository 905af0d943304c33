"""The game's own statistics, from game to trainer."""

from collections import defaultdict
from collections.abc import Mapping
from enum import Enum
from uuid import UUID

from envbridge_protos.errors import ProtocolError
from envbridge_protos.side_channels.channel import SendOnlyChannel, SideChannel
from envbridge_protos.side_channels.messages import IncomingMessage, OutgoingMessage

_CHANNEL_ID = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")


class StatsAggregationMethod(Enum):
    """How the values of one summary period become one."""

    AVERAGE = 0
    MOST_RECENT = 1
    SUM = 2
    HISTOGRAM = 3


StatList = list[tuple[float, StatsAggregationMethod]]
EnvironmentStats = Mapping[str, StatList]


class StatsSideChannel(SideChannel):
    """The trainer's end."""

    def __init__(self) -> None:
        super().__init__(_CHANNEL_ID)
        self.stats: defaultdict[str, StatList] = defaultdict(list)

    def on_message_received(self, msg: IncomingMessage) -> None:
        key, value, number = msg.read_string(), msg.read_float32(), msg.read_int32()
        try:
            aggregation = StatsAggregationMethod(number)
        except ValueError:
            raise ProtocolError(
                f"The statistic {key[:80]!r} asks for aggregation {number}. "
                "Use 0 (average), 1 (most recent), 2 (sum) or 3 (histogram)."
            ) from None
        self.stats[key].append((value, aggregation))

    def get_and_reset_stats(self) -> EnvironmentStats:
        stats, self.stats = self.stats, defaultdict(list)
        return stats


class StatsWriter(SendOnlyChannel):
    """The game's end."""

    def __init__(self) -> None:
        super().__init__(_CHANNEL_ID)

    def add(
        self,
        key: str,
        value: float,
        aggregation: StatsAggregationMethod = StatsAggregationMethod.AVERAGE,
    ) -> None:
        """As in Unity, a character of the key that is not ASCII arrives as `?`."""
        message = OutgoingMessage()
        message.write_string(key.encode("ascii", "replace").decode("ascii"))
        message.write_float32(value)
        message.write_int32(aggregation.value)
        self.queue_message_to_send(message)
