"""PNG files back to back. Checksums are mended first, or no mutation would get past them."""

import io
import struct
import zlib

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from envbridge_protos.codec.png import decode_png, split_pngs
from envbridge_protos.errors import ProtocolError
from tests.protos import wire

_LARGEST_SIDE = 64  # the decoder, too, compares sizes with the sensor's before it decodes


def seeds() -> list[bytes]:
    planes = np.arange(80, dtype=np.uint8).reshape(4, 4, 5)
    files = [wire.png(planes[:count]) for count in (1, 2, 3, 4)]
    files += [wire.png(planes[:3], "1"), wire.png(planes[:3] // 64, "P")]
    stored = wire.handmade_png(2, 2, zlib.compress(bytes(14), level=0))
    return [*files, stored, files[2] + stored, *_with_extras(planes[1])]


def check(data: bytes) -> bool:
    try:
        for file in split_pngs(_mended(data), most=4):
            if 0 < file.height <= _LARGEST_SIDE and 0 < file.width <= _LARGEST_SIDE:
                assert decode_png(file).shape == (len(file.mode), file.height, file.width)
    except ProtocolError:
        return False
    return True


def _with_extras(plane: NDArray[np.uint8]) -> list[bytes]:
    """Files of under 8 bits or with a palette take another path, through Pillow's reader."""
    image, text = Image.fromarray(plane), PngImagePlugin.PngInfo()
    text.add_text("Title", "frame", zip=True)
    still, animated = io.BytesIO(), io.BytesIO()
    image.quantize(4).save(still, "PNG", pnginfo=text, transparency=1, icc_profile=b"profile")
    frames = image.convert("1"), Image.new("1", image.size, 1)
    frames[0].save(animated, "PNG", save_all=True, append_images=frames[1:], dpi=(72, 72))
    return [still.getvalue(), animated.getvalue()]


def _mended(data: bytes) -> bytes:
    mended, at = bytearray(data), 8
    while at + 12 <= len(data):
        end = at + 8 + int.from_bytes(data[at : at + 4], "big")
        if end + 4 > len(data):
            break
        struct.pack_into(">I", mended, end, zlib.crc32(data[at + 4 : end]))
        at = end + (12 if data[at + 4 : at + 8] == b"IEND" else 4)
    return bytes(mended)
