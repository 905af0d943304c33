"""Engine settings, from trainer to game: screen, quality and speed."""

import logging
from enum import IntEnum
from typing import NamedTuple
from uuid import UUID

from envbridge_protos.side_channels.channel import SendOnlyChannel, SideChannel
from envbridge_protos.side_channels.errors import SideChannelError
from envbridge_protos.side_channels.messages import IncomingMessage, OutgoingMessage

logger = logging.getLogger(__name__)

_CHANNEL_ID = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")


class EngineConfig(NamedTuple):
    """None leaves a setting as the game has it."""

    width: int | None
    height: int | None
    quality_level: int | None
    time_scale: float | None
    target_frame_rate: int | None
    capture_frame_rate: int | None

    @staticmethod
    def default_config() -> "EngineConfig":
        return EngineConfig(80, 80, 1, 20.0, -1, 60)


class EngineConfigurationChannel(SendOnlyChannel):
    """The trainer's end."""

    class ConfigurationType(IntEnum):
        SCREEN_RESOLUTION = 0
        QUALITY_LEVEL = 1
        TIME_SCALE = 2
        TARGET_FRAME_RATE = 3
        CAPTURE_FRAME_RATE = 4

    def __init__(self) -> None:
        super().__init__(_CHANNEL_ID)

    def set_configuration_parameters(
        self,
        width: int | None = None,
        height: int | None = None,
        quality_level: int | None = None,
        time_scale: float | None = None,
        target_frame_rate: int | None = None,
        capture_frame_rate: int | None = None,
    ) -> None:
        if (width is None) != (height is None):
            raise SideChannelError("Set the screen's width and height together, or neither.")
        if width is not None and height is not None:
            self._send_integers(_Kind.SCREEN_RESOLUTION, width, height)
        if quality_level is not None:
            self._send_integers(_Kind.QUALITY_LEVEL, quality_level)
        if time_scale is not None:
            message = OutgoingMessage()
            message.write_int32(_Kind.TIME_SCALE)
            message.write_float32(time_scale)
            self.queue_message_to_send(message)
        if target_frame_rate is not None:
            self._send_integers(_Kind.TARGET_FRAME_RATE, target_frame_rate)
        if capture_frame_rate is not None:
            self._send_integers(_Kind.CAPTURE_FRAME_RATE, capture_frame_rate)

    def set_configuration(self, config: EngineConfig) -> None:
        self.set_configuration_parameters(*config)

    def _send_integers(self, *values: int) -> None:
        message = OutgoingMessage()
        for value in values:
            message.write_int32(value)
        self.queue_message_to_send(message)


_Kind = EngineConfigurationChannel.ConfigurationType


class EngineSettingsReader(SideChannel):
    """The game's end. `config` holds the latest value of each setting."""

    def __init__(self) -> None:
        super().__init__(_CHANNEL_ID)
        self.config = EngineConfig(None, None, None, None, None, None)

    def on_message_received(self, msg: IncomingMessage) -> None:
        match kind := msg.read_int32():
            case _Kind.SCREEN_RESOLUTION:
                self.config = self.config._replace(width=msg.read_int32(), height=msg.read_int32())
            case _Kind.QUALITY_LEVEL:
                self.config = self.config._replace(quality_level=msg.read_int32())
            case _Kind.TIME_SCALE:
                self.config = self.config._replace(time_scale=msg.read_float32())
            case _Kind.TARGET_FRAME_RATE:
                self.config = self.config._replace(target_frame_rate=msg.read_int32())
            case _Kind.CAPTURE_FRAME_RATE:
                self.config = self.config._replace(capture_frame_rate=msg.read_int32())
            case _:
                logger.warning("Skipping an engine setting of unknown kind %d.", kind)
