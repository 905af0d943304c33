"""Decodes a recording's observations."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.codec import BehaviorLayout, ImageOrder, decode_entries
from envbridge_protos.codec.image_order import OrderFinder, in_order
from envbridge_protos.errors import ProtocolError
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.specs import ActionSpec, ObservationSpec
from envbridge_protos.steps import widen

log = logging.getLogger(__name__)

_BYTES_AT_A_TIME = 2**26
_IMAGES_COMPARED = 64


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
        if is_raw_image and image_order is None and sensor.order == "chw":
            finder = OrderFinder(sensor.spec.shape, "chw")
            finder.look(column[:: max(1, len(column) // _IMAGES_COMPARED)])
            if finder.order == "hwc":
                log.info("%s: reading %r in H, W, C order, as it looks.", path, sensor.spec.name)
                column = in_order(column, "hwc")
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
