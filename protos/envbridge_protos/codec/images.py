"""From PNG planes to an image's channels, and from floats to bytes where that loses nothing."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.codec.png import PngFile, decode_png, split_pngs
from envbridge_protos.errors import ProtocolError
from envbridge_protos.specs import ObservationSpec
from envbridge_protos.steps import widen

# Nothing but the name tells Unity's grid sensor from a camera.
_GRID_NAME = re.compile("GridSensor|-OneHot")
_RGB = 3
_MOST_PLANES_PER_CHANNEL = 4  # a gray frame in an RGBA file


def narrow(images: NDArray[np.float32]) -> NDArray[Any]:
    """The same values as uint8 if every one is exactly some byte / 255, else unchanged."""
    # A sample turns away most images that are not 8-bit, at next to no cost.
    for part in (images.reshape(-1)[::997], images):
        with np.errstate(invalid="ignore", over="ignore"):
            scaled = part * np.float32(255)
            narrowed: NDArray[np.uint8] = np.rint(scaled, out=scaled).astype(np.uint8)
            if not np.array_equal(widen(narrowed), part):
                return images
    return narrowed


def read_png_image(data: bytes, mapping: Sequence[int], spec: ObservationSpec) -> NDArray[Any]:
    """One compressed observation as [C, H, W]: uint8, or float32 if planes were averaged."""
    channels, height, width = spec.shape
    if len(mapping) > _MOST_PLANES_PER_CHANNEL * channels:  # each entry would admit another file
        raise ProtocolError(
            f"its channel mapping has {len(mapping)} entries for {channels} channel(s); "
            f"send at most {_MOST_PLANES_PER_CHANNEL} planes for each channel"
        )
    is_grid = _GRID_NAME.search(spec.name) is not None
    files = split_pngs(data, most=len(mapping) or channels)
    parts = [_decode_upright(file, height, width, is_grid) for file in files]
    planes = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if mapping:
        if len(planes) != len(mapping):
            planes = _restore_filler(planes, len(mapping))
        return _mix(planes, _sources(tuple(mapping), channels), is_grid)
    if not len(planes) - len(parts[-1]) < channels <= len(planes):
        raise ProtocolError(
            f"its {len(files)} PNG file(s) hold {len(planes)} planes for {channels} channel(s); "
            "send one RGB file for every three channels, or a channel mapping"
        )
    if channels == 1 and len(planes) >= _RGB:
        return _mix(planes, ((0, 1, 2),), is_grid)
    return planes[:channels]


def _decode_upright(file: PngFile, height: int, width: int, is_grid: bool) -> NDArray[np.uint8]:
    if (file.height, file.width) == (height, width):
        return decode_png(file)
    if is_grid and (file.width, file.height) == (height, width):
        return decode_png(file).transpose(0, 2, 1)  # Unity declares a grid's sides swapped.
    raise ProtocolError(
        f"its PNG is {file.height} high and {file.width} wide, but its shape says "
        f"{height} high and {width} wide; change the image or the sensor's shape"
    )


def _restore_filler(planes: NDArray[np.uint8], wanted: int) -> NDArray[np.uint8]:
    """Before package 4.1, a stack's empty frames are one black PNG, however many a frame takes.

    They come first, so the missing planes are black ones at the front.
    """
    files, missing = wanted // _RGB, (wanted - len(planes)) // _RGB
    if missing > 0 and wanted % _RGB == len(planes) % _RGB == 0:
        for per_frame in range(2, len(planes) // _RGB):
            fillers, rest = divmod(missing, per_frame - 1)
            fits = rest == files % per_frame == 0 and fillers < files // per_frame
            if fits and not planes[: fillers * _RGB].any():
                return np.pad(planes, ((missing * _RGB, 0), (0, 0), (0, 0)))
    raise ProtocolError(
        f"its PNG files hold {len(planes)} planes, but its channel mapping has {wanted} entries; "
        "give one entry for each plane"
    )


@lru_cache(maxsize=16)
def _sources(mapping: tuple[int, ...], channels: int) -> tuple[tuple[int, ...], ...]:
    """For each channel, the planes that go into it."""
    sources: dict[int, list[int]] = {}
    for plane, channel in enumerate(mapping):
        if channel != -1:
            sources.setdefault(channel, []).append(plane)
    if len(sources) != channels or min(sources) != 0 or max(sources) != channels - 1:
        raise ProtocolError(
            f"its channel mapping does not fill channels 0 to {channels - 1} exactly; "
            "name each at least once, and use -1 for spare planes"
        )
    return tuple(tuple(sources[channel]) for channel in range(channels))


def _mix(
    planes: NDArray[np.uint8], sources: Sequence[Sequence[int]], is_grid: bool
) -> NDArray[Any]:
    # A one-channel grid is mapped like a gray camera, but only its red plane holds data.
    if is_grid or all(len(group) == 1 for group in sources):
        return planes[[group[0] for group in sources]]
    mixed = np.empty((len(sources), *planes.shape[1:]), np.float32)
    for channel, group in zip(mixed, sources, strict=True):
        planes[list(group)].sum(axis=0, dtype=np.float32, out=channel)
        channel /= np.float32(255 * len(group))
    return mixed
