"""A recorded conversation: JSON lines, a header and then one exchange a line, in base64."""

import base64
import codecs
import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from envbridge_protos.errors import EnvbridgeError

logger = logging.getLogger(__name__)

FORMAT = "envbridge-recording"
VERSION = 1


class RecordingError(EnvbridgeError):
    """A recording cannot be read or written."""


class Exchange(NamedTuple):
    """A request and its reply, or the text of the error that it got instead."""

    request: bytes
    reply: bytes | None = None
    error: str | None = None


class RecordingWriter:
    """Writes each exchange at once, so a crash loses none. A file left empty is removed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._empty = True
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("x", encoding="utf-8", newline="\n")
        except OSError as error:
            raise RecordingError(
                f"Cannot record to {path}: {error.strerror}. Choose another name."
            ) from None
        self._write({"format": FORMAT, "version": VERSION})

    def add(self, exchange: Exchange) -> None:
        self._write(
            {
                key: base64.b64encode(value).decode() if isinstance(value, bytes) else value
                for key, value in exchange._asdict().items()
                if value is not None
            }
        )
        self._empty = False

    def close(self) -> None:
        with suppress(OSError):  # only what `add` has failed to write is left to flush
            self._file.close()
        if self._empty:
            self._path.unlink(missing_ok=True)

    def _write(self, record: dict[str, Any]) -> None:
        try:
            print(json.dumps(record), file=self._file, flush=True)
        except OSError as error:
            raise RecordingError(f"Cannot write to {self._path}: {error.strerror}.") from None


def read_recording(path: str | Path) -> list[Exchange]:
    """The header may be missing. A last line that a crash cut short is left out, with a warning."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise RecordingError(f"Cannot read the recording {path}: {error.strerror}.") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines = data.decode("utf-16" if wide else "utf-8-sig", errors="replace").splitlines()
    unfinished = 0 if data.rstrip(b"\0").endswith((b"\n", b"\r")) else len(lines)
    exchanges: list[Exchange] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            if "format" in record and not exchanges:
                _check_header(record, path)
            else:
                exchanges.append(_exchange(record))
        except (ValueError, TypeError, KeyError, RecursionError):
            if number != unfinished or not exchanges:
                raise RecordingError(
                    f'{path}, line {number}: this is not JSON with a base64 "request". '
                    "Give a file that `envbridge doctor --record` wrote."
                ) from None
            logger.warning("%s, line %d is cut short, and is left out.", path, number)
    if not exchanges:
        raise RecordingError(f"{path} holds no exchange. Record it again.")
    return exchanges


def _check_header(header: dict[str, Any], path: str | Path) -> None:
    if header["format"] != FORMAT:
        raise ValueError
    if str(header["version"]) != str(VERSION):
        raise RecordingError(
            f"{path} has version {header['version']!r:.20}, and this envbridge reads {VERSION}. "
            "Upgrade envbridge."
        )


def _exchange(record: dict[str, Any]) -> Exchange:
    request = base64.b64decode(record["request"], validate=True)
    reply = record.get("reply")
    reply = None if reply is None else base64.b64decode(reply, validate=True)
    return Exchange(request, reply, record.get("error"))
