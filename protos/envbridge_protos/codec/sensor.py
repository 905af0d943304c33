"""How one sensor's data lies on the wire, worked out from its first observation."""

import logging
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.codec.image_order import ImageOrder, OrderFinder, in_order
from envbridge_protos.codec.images import narrow
from envbridge_protos.codec.png import split_pngs
from envbridge_protos.codec.requests import major_version
from envbridge_protos.errors import ProtocolError
from envbridge_protos.generated.communicator_objects_pb2 import ObservationProto
from envbridge_protos.limits import Limits
from envbridge_protos.specs import DimensionProperty, ObservationSpec, ObservationType

log = logging.getLogger(__name__)

_CHANNELS_FIRST = (1, 2, 2)
_CHANNELS_LAST = (2, 2, 1)
_KNOWN_PROPERTIES = range(8)
# These releases declare (C, H, W), yet write their floats in H, W, C order.
_INTERLEAVING_PACKAGES = re.compile(r"[34]\.0\.0(?![0-9])")


@dataclass
class SensorLayout:
    spec: ObservationSpec
    wire_shape: list[int]
    size: int
    order: ImageOrder  # of an image's floats
    finder: OrderFinder | None  # until that order is certain

    def from_floats(self, data: bytes, rows: int) -> NDArray[Any]:
        """The joined float data of `rows` agents, as [rows, *spec.shape] in compact form."""
        shape = self.spec.shape
        values = np.frombuffer(data, np.float32)
        if len(shape) != 3:
            return values.reshape(rows, *shape)
        images = narrow(values).reshape(rows, *shape)
        if finder := self.finder:
            finder.look(images)
            self.order, self.finder = finder.order, None if finder.settled else finder
            if finder.settled and finder.order != finder.expected:
                log.info(
                    "Sensor %r is read in %s order, as its values show. --image-order sets it.",
                    *(self.spec.name, finder.order),
                )
        return in_order(images, self.order)


def read_sensor(
    first: ObservationProto, package: str | None, image_order: ImageOrder | None, limits: Limits
) -> SensorLayout:
    limits.check("name_length", len(first.name), "the length of its name")
    if not 1 <= len(first.shape) <= 3:
        raise ProtocolError(f"its shape has {len(first.shape)} axes; use one, two or three")
    shape = tuple(first.shape)
    if min(shape) < (1 if len(shape) == 3 else 0):
        raise ProtocolError(f"its shape is {shape}; give each axis a positive length")
    size = math.prod(shape)
    limits.check("observation_size", max(size, *shape), "its size")
    properties = tuple(first.dimension_properties[:4]) or (0,) * len(shape)
    if len(properties) != len(shape) or any(flag not in _KNOWN_PROPERTIES for flag in properties):
        raise ProtocolError(
            f"its dimension_properties do not fit its shape {shape}; give 0, 1, 2 or 4 per axis"
        )
    try:
        kind = ObservationType(first.observation_type)
    except ValueError:
        raise ProtocolError(
            f"its observation_type is {first.observation_type}; use DEFAULT or GOAL_SIGNAL"
        ) from None

    order: ImageOrder = "chw"
    finder = None
    if len(shape) == 3:
        properties = _CHANNELS_FIRST
        if _declares_channels_last(first, package):
            shape, order = (shape[2], shape[0], shape[1]), "hwc"
        elif image_order is not None:
            order = image_order
        elif _INTERLEAVING_PACKAGES.match(package or ""):
            finder = OrderFinder(shape, "hwc")
    spec = ObservationSpec(shape, tuple(map(DimensionProperty, properties)), kind, first.name)
    return SensorLayout(spec, list(first.shape), size, order, finder)


def _declares_channels_last(image: ObservationProto, package: str | None) -> bool:
    properties = tuple(image.dimension_properties)
    if properties in (_CHANNELS_FIRST, _CHANNELS_LAST):
        return properties == _CHANNELS_LAST
    if image.compressed_data:
        most = max(len(image.compressed_channel_mapping), *image.shape)
        file = split_pngs(image.compressed_data, most)[0]
        sides = [file.height, file.width]
        if (sides == image.shape[:2]) != (sides == image.shape[1:]):
            return sides == image.shape[:2]
    if package is None:
        return True  # Only old packages leave the properties out of a recording.
    major = major_version(package)
    return major is not None and major < 3
