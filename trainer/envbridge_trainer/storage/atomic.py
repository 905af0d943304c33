"""Writes a file so that a crash leaves the old content or the new, never a part."""

import logging
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

log = logging.getLogger(__name__)

PARTIAL_SUFFIX = ".partial"
_ATTEMPTS = 10


def write_atomically(
    path: Path, content: bytes | str | Iterable[bytes], outdates: Path | None = None
) -> None:
    """`outdates` is a file derived from the old content. It is removed just before the swap."""
    if isinstance(content, str):
        content = content.encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        if outdates:
            _with_retries(lambda: outdates.unlink(missing_ok=True))
        _with_retries(lambda: partial.replace(path))
        _sync_folder(path.parent)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def remove(path: Path) -> bool:
    """Removes a file that is no longer needed. Failing to is only worth a warning."""
    try:
        _with_retries(lambda: path.unlink(missing_ok=True))
    except OSError as error:
        _warn_once(f"Could not remove {describe_failure(error, path)}")
        return False
    return True


def describe_failure(error: OSError, path: Path) -> str:
    """The file and the cause, as in "a/b.onnx: Permission denied. Close the program that…"."""
    name = str(error.filename2 or error.filename or path).removesuffix(PARTIAL_SUFFIX)
    held = " Close any program that has it open." if isinstance(error, PermissionError) else ""
    return f"{name}: {error.strerror or error}.{held}"


def append_whole(path: Path, content: bytes) -> None:
    """Appends all of `content`, or none of it if the disk is full."""
    with path.open("ab", buffering=0) as file:
        size, rest = file.tell(), memoryview(content)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            error.filename = str(path)
            file.truncate(size)
            raise


def _sync_folder(folder: Path) -> None:
    """Makes a rename durable, so that a power cut cannot lose both the old and the new file."""
    with suppress(OSError):  # Windows cannot open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _with_retries(change: Callable[[], object]) -> None:
    # Windows refuses while a reader, such as a virus scanner or Unity's importer, has it open.
    for _ in range(_ATTEMPTS - 1):
        try:
            change()
            return
        except PermissionError:
            time.sleep(0.1)
    change()


@lru_cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
