"""A channel, and the manager that shares one field of the wire among many."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from uuid import UUID

from envbridge_protos.side_channels.errors import SideChannelError, WrongDirectionError
from envbridge_protos.side_channels.messages import IncomingMessage, OutgoingMessage
from envbridge_protos.side_channels.records import join_records, split_records

logger = logging.getLogger(__name__)

# ML-Agents' trainer writes to this channel unasked. We drop it without a word.
_ANALYTICS_ID = UUID("b664a4a9-d86f-5a5f-95cb-e8353a7e8356")
_MAX_UNKNOWN_IDS = 32


class SideChannel(ABC):
    """One conversation with the channel that has the same id on the other side."""

    def __init__(self, channel_id: UUID) -> None:
        self._channel_id = channel_id
        self.message_queue: list[bytearray] = []

    @property
    def channel_id(self) -> UUID:
        return self._channel_id

    def queue_message_to_send(self, msg: OutgoingMessage) -> None:
        """The message leaves with the next step or reset."""
        self.message_queue.append(msg.buffer)

    @abstractmethod
    def on_message_received(self, msg: IncomingMessage) -> None:
        """Called once for each message from the other side, in order."""


class SendOnlyChannel(SideChannel):
    def on_message_received(self, msg: IncomingMessage) -> None:
        raise WrongDirectionError(
            f"A message arrived for {type(self).__name__} ({self.channel_id}), which only sends. "
            "Give the other side's channel an id of its own."
        )


class SideChannelManager:
    """Hands incoming records to their channels, and gathers what the channels have queued."""

    def __init__(self, side_channels: Iterable[SideChannel] | None = None) -> None:
        self._channels: dict[UUID, SideChannel] = {}
        self._unknown_ids = {_ANALYTICS_ID}
        for channel in side_channels or ():
            if not isinstance(channel.channel_id, UUID):
                raise SideChannelError(
                    f"The id of {type(channel).__name__} is {channel.channel_id!r}. "
                    "Make it a uuid.UUID."
                )
            if channel.channel_id in self._channels:
                raise SideChannelError(
                    f"Two side channels have the id {channel.channel_id}. Give each its own."
                )
            self._channels[channel.channel_id] = channel

    def process_side_channel_message(self, data: bytes | bytearray) -> None:
        for channel_id, payload in split_records(data):
            if (channel := self._channels.get(channel_id)) is not None:
                channel.on_message_received(IncomingMessage(payload))
            elif channel_id not in self._unknown_ids and len(self._unknown_ids) < _MAX_UNKNOWN_IDS:
                self._unknown_ids.add(channel_id)
                logger.warning("Skipping messages on side channel %s: no reader.", channel_id)

    def generate_side_channel_messages(self) -> bytearray:
        """Empties the queues, channel by channel."""
        records: list[tuple[UUID, bytearray]] = []
        for channel_id, channel in self._channels.items():
            queued, channel.message_queue = channel.message_queue, []
            records += [(channel_id, payload) for payload in queued]
        return bytearray(join_records(records))
