"""The plain decoder: reads parsed entries one by one, and says what is wrong with a bad one."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.codec.behavior import BehaviorLayout
from envbridge_protos.codec.columns import Columns, split_steps
from envbridge_protos.codec.framing import prefix
from envbridge_protos.codec.images import narrow, read_png_image
from envbridge_protos.codec.sensor import SensorLayout
from envbridge_protos.errors import ProtocolError
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.steps import BehaviorSteps, widen


def decode_entries(infos: Iterable[pb.AgentInfoProto], layout: BehaviorLayout) -> BehaviorSteps:
    """One behavior's entries, from a request or a recording, as steps in the same order."""
    entries = []
    for entry in infos:
        entries.append(entry)
        if len(entry.observations) != len(layout.sensors):
            raise ProtocolError(
                f"{layout.who(entry)}: it sent {len(entry.observations)} observations, but the "
                f"behavior's first agent sent {len(layout.sensors)}; give its agents the same "
                "sensors, or different behavior names."
            )
    if not entries:
        return BehaviorSteps(layout.no_decisions, layout.no_terminals)
    what = f"Behavior {layout.name!r}: the decoded size of its entries"
    layout.limits.check("decoded_bytes", len(entries) * layout.entry_bytes, what)
    columns = Columns(
        [_read_column(entries, index, layout) for index in range(len(layout.sensors))],
        np.array([entry.reward for entry in entries], np.float32),
        np.array([entry.id for entry in entries], np.int32),
        np.array([entry.group_id for entry in entries], np.int32),
        np.array([entry.group_reward for entry in entries], np.float32),
        [entry.done for entry in entries],
        [entry.max_step_reached for entry in entries],
        [_read_mask(entry, layout) for entry in entries],
    )
    return split_steps(columns, layout)


def _read_mask(entry: pb.AgentInfoProto, layout: BehaviorLayout) -> bytes | None:
    mask = entry.action_mask
    if entry.done or not mask or not layout.mask_size:
        return None
    if len(mask) != layout.mask_size:
        raise ProtocolError(
            f"{layout.who(entry)}: its action mask has {len(mask)} values, but its branches "
            f"have {layout.mask_size} choices in all; send one value per choice, or no mask."
        )
    return bytes(mask[:])


def _read_column(
    entries: Sequence[pb.AgentInfoProto], index: int, layout: BehaviorLayout
) -> NDArray[Any]:
    sensor = layout.sensors[index]
    rows: list[Any] = []
    for entry in entries:
        observation = entry.observations[index]
        try:
            if observation.shape[:4] != sensor.wire_shape:
                raise ProtocolError(
                    f"its shape is {tuple(observation.shape[:8])}, but the behavior's first agent "
                    f"had {tuple(sensor.wire_shape)}; give its agents the same sensors, or "
                    "different behavior names"
                )
            if observation.HasField("compressed_data"):
                rows.append(_read_png(observation, sensor, layout, len(entries)))
            else:
                rows.append(_read_floats(observation, sensor))
        except ProtocolError as error:
            raise layout.blame(error, entry, index) from None

    if all(isinstance(row, bytes) for row in rows):
        return sensor.from_floats(b"".join(rows), len(rows))
    images = [sensor.from_floats(row, 1)[0] if isinstance(row, bytes) else row for row in rows]
    if all(image.dtype == np.uint8 for image in images):
        return np.array(images, order="C")
    return narrow(np.array([widen(image) for image in images], order="C"))


def _read_floats(observation: pb.ObservationProto, sensor: SensorLayout) -> bytes:
    floats = observation.float_data
    if len(floats.data) != sensor.size:
        raise ProtocolError(
            f"it sent {len(floats.data)} values, but its shape {tuple(sensor.wire_shape)} needs "
            f"{sensor.size}; change the sensor or its declared size"
        )
    # Writing them out again gives packed floats without a Python object for each.
    start = len(prefix(1, 4 * sensor.size))
    return floats.SerializeToString()[start : start + 4 * sensor.size]


def _read_png(
    observation: pb.ObservationProto, sensor: SensorLayout, layout: BehaviorLayout, entries: int
) -> NDArray[Any]:
    if observation.compression_type != pb.PNG or len(sensor.wire_shape) != 3:
        raise ProtocolError(
            "it sent compressed data, which needs compression_type PNG and a shape with three "
            "axes; set those, or send floats"
        )
    mapping = observation.compressed_channel_mapping
    if mapping:  # It can ask for more planes than the shape, which was checked, accounts for.
        _, height, width = sensor.spec.shape
        layout.limits.check("observation_size", len(mapping), "the length of its channel mapping")
        size = entries * len(mapping) * height * width
        layout.limits.check("decoded_bytes", size, "the decoded size of its PNG planes")
    return read_png_image(observation.compressed_data, mapping[:], sensor.spec)
