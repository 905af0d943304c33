"""Finds the order of an image's floats from their values, where its declaration may mislead.

Packages 3.0.0 and 4.0.0 declare (C, H, W) yet write H, W, C. A patched package, a checkout or a
sensor that writes by flat index sends C, H, W under the same version, and a recording names none.
"""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.steps import widen

ImageOrder = Literal["chw", "hwc"]

_MOST_IMAGES, _MOST_VALUES, _MOST_BATCHES, _MOST_CHANNELS = 256, 2**20, 2000, 1024
_LEVELS = 4
_CLEARLY_SHORTER, _FEWEST_BITS_SAVED = 0.75, 64
_FEWEST_PLACES = 6  # at which a single mark must have been seen


def in_order(images: NDArray[Any], order: ImageOrder) -> NDArray[Any]:
    """[N, C, H, W], from an array of that shape whose floats lie as they were sent."""
    if order == "chw":
        return images
    count, channels, height, width = images.shape
    pixels = images.reshape(count, height, width, channels)
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))


class OrderFinder:
    """Keeps to the `expected` order unless a sensor's first images only make sense in the other.

    In the right order an image compresses better, since its neighbors predict each value. A sparse
    grid does not, but it often has a channel that marks exactly one cell, such as the player's.
    """

    def __init__(self, shape: tuple[int, ...], expected: ImageOrder) -> None:
        self.order = self.expected = expected
        self._other: ImageOrder = "chw" if expected == "hwc" else "hwc"
        self._wanted = min(_MOST_IMAGES, _MOST_VALUES // math.prod(shape))
        self.settled = not (self._wanted and 1 < shape[0] <= _MOST_CHANNELS)
        self._images: dict[bytes, NDArray[np.float32]] = {}  # a repeated image is no new evidence
        self._compared = self._batches = 0

    def look(self, images: NDArray[Any]) -> None:
        """Takes [N, C, H, W] as it was sent. Once the order is `settled`, this does nothing."""
        if self.settled:
            return
        for image in np.nan_to_num(widen(images[: self._wanted])).clip(-1e6, 1e6):
            self._images[image.tobytes()] = image
        self._batches += 1
        self.settled = len(self._images) >= self._wanted or self._batches >= _MOST_BATCHES
        if self._images and (self.settled or len(self._images) >= 2 * self._compared):
            self._compared = len(self._images)
            self._compare(np.stack(list(self._images.values())))
        if self.settled:
            self._images.clear()

    def _compare(self, sent: NDArray[np.float32]) -> None:
        expected, other = in_order(sent, self.expected), in_order(sent, self._other)
        bits = {self.expected: _bits(expected), self._other: _bits(other)}
        fewer, more = sorted(bits.values())
        if fewer < min(_CLEARLY_SHORTER * more, more - _FEWEST_BITS_SAVED):
            self.order, self.settled = min(bits, key=bits.__getitem__), True
        elif _has_single_mark(other) and not _has_single_mark(expected):
            self.order = self._other
        else:
            self.order = self.expected


def _bits(images: NDArray[np.float32]) -> float:
    """The length of a code for each value, given its channel and the values before it."""
    share = (images - images.min()) / (np.ptp(images) or 1)
    levels = np.rint(share * (_LEVELS - 1)).astype(np.int32)
    padded = np.pad(levels, ((0, 0), (1, 0), (1, 0), (1, 0)))
    neighbors = padded[:, :-1, 1:, 1:], padded[:, 1:, :-1, 1:], padded[:, 1:, 1:, :-1]
    taken = (levels.cumsum(1) > levels).astype(np.int8)  # its cell, by an earlier channel
    channel = np.arange(images.shape[1])[:, None, None]
    sizes = len(channel), 2, *4 * [_LEVELS]
    cases = np.ravel_multi_index((channel, taken, *neighbors, levels), sizes)
    counts = np.bincount(cases.ravel(), minlength=math.prod(sizes)).reshape(-1, _LEVELS)
    surprise = np.log2(counts.sum(1, keepdims=True).clip(1) / counts.clip(1))
    return float((counts * surprise + np.log2(1 + counts) / 2).sum())  # the counts cost bits too


def _has_single_mark(images: NDArray[np.float32]) -> bool:
    marks = images.reshape(*images.shape[:2], -1) != 0
    single = (marks.sum(2) == 1).all(0)
    return bool((single & (marks.any(0).sum(1) >= _FEWEST_PLACES)).any())
