"""Decodes a recording's observations."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.codec import BehaviorLayout, ImageOrder, decode_entries
from envbridge_protos.errors import ProtocolError
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.specs import ActionSpec, ObservationSpec
from envbridge_protos.steps import widen

log = logging.getLogger(__name__)

_BYTES_AT_A_TIME = 2**26
_IMAGES_COMPARED = 64
_CLEARLY_SMOOTHER = 0.8


def read_observations(
    path: Path, behavior: str, infos: Sequence[pb.AgentInfoProto], image_order: ImageOrder | None
) -> tuple[list[ObservationSpec], list[NDArray[Any]]]:
    """The sensors, and for each a column with a row per record."""
    if not infos:
        return [], []
    layout = BehaviorLayout(behavior, ActionSpec(0, ()), infos[0], None, image_order)
    size = max(1, _BYTES_AT_A_TIME // max(1, layout.entry_bytes))
    chunks = [
        decode_entries(map(_as_decision, infos[start : start + size]), layout).decisions.compact_obs
        for start in range(0, len(infos), size)
    ]
    columns = []
    for sensor, first, *parts in zip(layout.sensors, infos[0].observations, *chunks, strict=True):
        if len({part.dtype for part in parts}) > 1:
            parts = [widen(part) for part in parts]
        column = np.concatenate(parts)
        is_raw_image = column.ndim == 4 and not first.HasField("compressed_data")
        if (
            is_raw_image
            and image_order is None
            and not sensor.interleaved
            and _is_scrambled(column)
        ):
            log.info("%s: reading %r in H, W, C order, as it looks.", path, sensor.spec.name)
            column = np.ascontiguousarray(_deinterleaved(column))
        columns.append(column)
    return layout.spec.observation_specs, columns


def first_unreadable(behavior: str, infos: Sequence[pb.AgentInfoProto]) -> int:
    """Which record made `read_observations` fail."""
    index = 0
    with suppress(ProtocolError):
        layout = BehaviorLayout(behavior, ActionSpec(0, ()), infos[0])
        for info in infos:
            decode_entries([_as_decision(info)], layout)
            index += 1
    return index if index < len(infos) else 0


def _as_decision(info: pb.AgentInfoProto) -> pb.AgentInfoProto:
    """The decoder would set done entries apart, and lose their place."""
    return pb.AgentInfoProto(id=info.id, observations=info.observations) if info.done else info


def _is_scrambled(images: NDArray[Any]) -> bool:
    """Packages 3.0.0 and 4.0.0 declare (C, H, W) yet write H, W, C, and a file names no version.

    Neighbouring pixels are alike only when they are read in the right order.
    """
    sample = widen(images[:: max(1, len(images) // _IMAGES_COMPARED)])
    return _roughness(_deinterleaved(sample)) < _CLEARLY_SMOOTHER * _roughness(sample)


def _deinterleaved(images: NDArray[Any]) -> NDArray[Any]:
    count, channels, height, width = images.shape
    return images.reshape(count, height, width, channels).transpose(0, 3, 1, 2)


def _roughness(images: NDArray[np.float32]) -> float:
    with np.errstate(invalid="ignore", over="ignore"):
        return float(sum(np.abs(np.diff(images, axis=axis)).sum() for axis in (2, 3)))
