"""Writes a batch of pictures as PNG. On small ones, Pillow spends most of its time setting up."""

import math
import struct
import zlib

import numpy as np
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_RGB = 2
_FILTER_UP = 2  # a line is stored as its difference from the line above


def encode_pngs(pictures: NDArray[np.uint8]) -> list[bytes]:
    """Each [C, H, W] as RGB files back to back, three channels a file. Gray fills all three."""
    count, channels, height, width = pictures.shape
    files = math.ceil(channels / 3)
    planes = np.zeros((count, 3 * files, height, width), np.uint8)
    planes[:, : 3 if channels == 1 else channels] = pictures
    pixels = planes.reshape(count, files, 3, height, width).transpose(0, 1, 3, 4, 2)
    lines = np.full((count, files, height, 1 + 3 * width), _FILTER_UP, np.uint8)
    lines[..., 1:] = pixels.reshape(count, files, height, 3 * width)
    lines[:, :, 1:, 1:] -= lines[:, :, :-1, 1:]

    head = _SIGNATURE + _chunk(b"IHDR", struct.pack(">IIBB3x", width, height, 8, _RGB))
    tail = _chunk(b"IEND", b"")
    return [
        b"".join(head + _chunk(b"IDAT", zlib.compress(file, 1)) + tail for file in picture)
        for picture in lines
    ]


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
