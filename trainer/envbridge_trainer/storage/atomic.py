"""Writes a file so that a crash leaves the old content or the new, never a part."""

import os
import time
from contextlib import suppress
from pathlib import Path

PARTIAL_SUFFIX = ".partial"
_REPLACE_ATTEMPTS = 10


def write_atomically(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
        _sync_folder(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def append_whole(path: Path, content: bytes) -> None:
    """Adds all of it or, on a full disk, none."""
    with path.open("ab", buffering=0) as file:
        size, rest = file.tell(), memoryview(content)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)
            raise


def _sync_folder(folder: Path) -> None:
    """Without this, a power cut could keep the removal of an older file and lose the new name."""
    with suppress(OSError):  # Windows opens no folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _replace(source: Path, target: Path) -> None:
    # Windows refuses while a reader, such as a virus scanner or Unity's importer, has it open.
    for _ in range(_REPLACE_ATTEMPTS - 1):
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(0.1)
    source.replace(target)
