"""PNG files, back to back. Their sizes are known before any pixel is decoded."""

import io
import struct
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from envbridge_protos.errors import ProtocolError

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK = struct.Struct(">I4s")
_HEADER = struct.Struct(">IIBBxxB")
_NEEDED_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
_PALETTE = 3
_MODES = {0: "L", 2: "RGB", _PALETTE: "RGB", 4: "LA", 6: "RGBA"}
_UNWRITTEN = 0x5B
_PILLOW_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    IndexError,
    struct.error,
    zlib.error,
    Image.DecompressionBombError,
)


class PngFile(NamedTuple):
    height: int
    width: int
    mode: str
    """Pillow's name for the planes, one letter each."""
    data: bytes
    """The joined pixel chunks if `bare`, else the file with only the chunks that they need."""
    bare: bool


def split_pngs(data: bytes, most: int) -> list[PngFile]:
    """Walks each file's chunks to its end, since a signature can also occur among pixels."""
    files: list[PngFile] = []
    start = 0
    while start < len(data) or not files:
        if len(files) == most:
            raise ProtocolError("it holds more PNG files than it has channels for; send fewer")
        file, start = _read_file(data, start)
        files.append(file)
    return files


def _read_file(data: bytes, start: int) -> tuple[PngFile, int]:
    if not data.startswith(_SIGNATURE, start):
        raise ProtocolError(f"no PNG file starts at byte {start}; send whole files, back to back")
    view = memoryview(data)
    at = start + len(_SIGNATURE)
    header = None
    pixels = []
    needed = []  # Pillow would parse the other chunks too, and trip over some
    has_palette = False
    kind = b""
    while kind != b"IEND":
        length, kind = _CHUNK.unpack_from(data, at) if at + 8 <= len(data) else (0, b"")
        end = at + 8 + length
        if end + 4 > len(data):
            raise ProtocolError("its PNG is cut short; send the whole file")
        if zlib.crc32(view[at + 4 : end]) != int.from_bytes(view[end : end + 4], "big"):
            raise _damaged("a checksum is wrong")
        if (kind == b"IHDR") != (header is None) or (kind == b"IHDR" and length != _HEADER.size):
            raise _damaged("it needs one header, at its start")
        if kind == b"IHDR":
            header = _HEADER.unpack_from(data, at + 8)
        elif kind == b"IDAT":
            pixels.append(view[at + 8 : end])
        elif kind == b"PLTE" and not pixels:
            has_palette = True
        if kind in _NEEDED_CHUNKS:
            needed.append(view[at : end + 4])
        at = end + 4
    assert header is not None
    width, height, depth, color, interlaced = header
    if depth > 8 or color not in _MODES:
        raise ProtocolError(f"its PNG has {depth} bits and color type {color}; send 8-bit RGB")
    if color == _PALETTE and not has_palette:
        raise _damaged("its palette is missing")
    bare = depth == 8 and color != _PALETTE and not interlaced
    body = b"".join(pixels) if bare else b"".join([_SIGNATURE, *needed])
    return PngFile(height, width, _MODES[color], body, bare), at


def decode_png(file: PngFile) -> NDArray[np.uint8]:
    """The planes, [len(mode), height, width], as a read-only view."""
    try:
        image = _inflate(file) if file.bare else _open(file)
    except _PILLOW_ERRORS as error:
        raise _damaged("its pixels cannot be decoded") from error
    # ";L" keeps each row's planes apart, so that copying to [C, H, W] moves whole rows.
    rows = image.tobytes("raw", file.mode if file.mode == "L" else file.mode + ";L")
    return np.frombuffer(rows, np.uint8).reshape(file.height, -1, file.width).transpose(1, 0, 2)


def _inflate(file: PngFile) -> Image.Image:
    """Hands the pixels straight to Pillow's decoder, sparing it a second walk in Python."""
    unwritten = _UNWRITTEN if file.mode == "L" else (_UNWRITTEN,) * len(file.mode)
    image = Image.new(file.mode, (file.width, file.height), unwritten)
    image.frombytes(file.data, "zip", file.mode)
    # Pillow accepts data that ends some rows early. Count them if the last looks untouched.
    if image.getpixel((0, file.height - 1)) == unwritten:
        size = file.height * (1 + file.width * len(file.mode))
        if len(zlib.decompressobj().decompress(file.data, size)) < size:
            raise _damaged("it has fewer rows than its header says")
    return image


def _open(file: PngFile) -> Image.Image:
    return Image.open(io.BytesIO(file.data), formats=["PNG"]).convert(file.mode)


def _damaged(why: str) -> ProtocolError:
    return ProtocolError(f"its PNG is damaged ({why}); check the game's encoder")
