"""The side channels of a run: engine settings, the games' statistics, and the user's own."""

import logging
from collections.abc import Sequence

from envbridge_protos.errors import ProtocolError
from envbridge_protos.side_channels import (
    EngineConfigurationChannel,
    EnvironmentStats,
    SideChannel,
    SideChannelManager,
    StatsSideChannel,
)
from envbridge_trainer.settings import EngineSettings
from envbridge_trainer.util.throttle import Throttle

log = logging.getLogger(__name__)


class Channels:
    def __init__(self, engine: EngineSettings | None, custom: Sequence[SideChannel]) -> None:
        """With no `engine`, games keep their own speed and screen."""
        self._stats = StatsSideChannel()
        self._custom = custom
        self._manager = SideChannelManager([self._stats, *custom])
        self._warnings = Throttle()
        # What a custom channel queued before any game came is meant for every game.
        self.opening = _engine_records(engine) + self.outgoing()

    def receive(self, data: bytes) -> EnvironmentStats:
        try:
            self._manager.process_side_channel_message(data)
        except ProtocolError:
            raise
        except Exception:
            if self._warnings.due():
                log.exception("A custom side channel failed. Training goes on.")
        return self._stats.get_and_reset_stats()

    def outgoing(self) -> bytes:
        """What the custom channels have queued."""
        return bytes(self._manager.generate_side_channel_messages()) if self._custom else b""


def _engine_records(engine: EngineSettings | None) -> bytes:
    if engine is None:
        return b""
    channel = EngineConfigurationChannel()
    channel.set_configuration_parameters(
        engine.width,
        engine.height,
        engine.quality_level,
        engine.time_scale,
        engine.target_frame_rate,
        engine.capture_frame_rate,
    )
    return bytes(SideChannelManager([channel]).generate_side_channel_messages())
