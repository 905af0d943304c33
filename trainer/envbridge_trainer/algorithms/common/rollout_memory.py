"""How much memory the buffer of PPO or POCA takes at its peak."""

import torch

from envbridge_trainer.algorithms.common.memory_budget import (
    Need,
    reserve,
    row_bytes,
)
from envbridge_trainer.data.segments import Segments
from envbridge_trainer.data.shapes import observation_bytes
from envbridge_trainer.networks import Policy
from envbridge_trainer.settings import BehaviorSettings

_BOOKKEEPING_BYTES = 28  # a row's rewards, group, exchange and version
_UPDATE_BYTES = 100  # a row's indices, values, returns and advantages
_ROWS_TO_JUDGE_BY = 1024  # the first segments are those of the shortest episodes


class RolloutMemory:
    """Reserves for what the settings imply, and then for what the games turn out to send."""

    def __init__(
        self, policy: Policy, settings: BehaviorSettings, buffers_ahead: float, device: torch.device
    ) -> None:
        """The games fill `buffers_ahead` more buffers during an update."""
        self._rows, self._buffers_ahead = settings.hyperparameters.buffer_size, buffers_ahead
        self._sensor_bytes = observation_bytes(policy.spec)
        # `Rollout` copies vectors to normalize them, and images to reorder their channels.
        self._copied = [
            device.type == "cpu"
            and (shape[0] > 1 if len(shape) == 3 else len(shape) == 1 and policy.settings.normalize)
            for shape in (sensor.shape for sensor in policy.spec.observation_specs)
        ]
        continuous, branches = policy.spec.action_spec
        self._other_bytes = _BOOKKEEPING_BYTES + sum(branches)
        self._other_bytes += 4 * (continuous + len(branches) + policy.memory_size)
        # Observations beside each row's own: a segment's last, and those of groupmates.
        self._extra = 1 / settings.time_horizon
        self._rows_seen = self._extra_seen = self._group_width = 0
        self._reserved = 0.0
        self._reserve()

    def note(self, segments: Segments) -> None:
        """Raises if a buffer of segments like these would not fit."""
        mates = segments.groupmates
        for columns in (segments.obs, segments.last_obs, *([mates.obs] if mates else [])):
            self._sensor_bytes = list(map(max, self._sensor_bytes, map(row_bytes, columns)))
        self._rows_seen += len(segments)
        self._extra_seen += len(segments.lengths)
        if mates:
            self._extra_seen += len(mates.continuous)
            self._group_width = max(self._group_width, mates.entries.shape[1])
        if self._rows_seen >= _ROWS_TO_JUDGE_BY:
            self._extra = self._extra_seen / self._rows_seen
        self._reserve()

    def _reserve(self) -> None:
        stored = (1 + self._extra) * sum(self._sensor_bytes)
        stored += self._other_bytes + 4 * self._group_width
        pairs = zip(self._sensor_bytes, self._copied, strict=True)
        copies = sum(size for size, copied in pairs if copied)
        joining = 2 * stored  # the segments, and their concatenation
        updating = (
            (1 + self._buffers_ahead) * stored + copies + _UPDATE_BYTES + 8 * self._group_width
        )
        each = max(joining, updating)
        if each > 1.02 * self._reserved:  # looking up the limit reads files
            what = f"A buffer of {self._rows:,} steps, at {each:,.0f} bytes each during an update,"
            reserve(self, Need("buffer_size", what, self._rows, each))
            self._reserved = each
