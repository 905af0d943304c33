"""Log lines for the console and for a run's file, with control characters escaped."""

import json
import logging
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from envbridge_trainer.util.child import PACKAGES

LOG_FILE_BYTES = 2**21  # of the file, and of the one older file that is kept

_LONGEST_ENTRY = 2**13  # in characters
_MOST_WAITING = 1000


def printable(text: str) -> str:
    """Spells out control characters, which could forge a line or command the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def show_logs(
    stream: Literal["stdout", "stderr"], debug: bool = False, as_json: bool = False
) -> None:
    """A record may name its run, in the attribute `run`."""
    for name in PACKAGES:
        logger = logging.getLogger(name)
        files = [each for each in logger.handlers if isinstance(each, _BesideOthers)]
        logger.handlers = [_ConsoleHandler(stream, _as_json if as_json else _as_text), *files]
        logger.setLevel(logging.DEBUG if debug else logging.INFO)


class LogFile(logging.Handler):
    """Appends lines with their time. A full file replaces the `older` one, and begins anew.

    Lines wait in memory while `may_write` is false or writing fails. It makes no folder, and holds
    no file open, which on Windows would keep others from moving it.
    """

    def __init__(self, path: Path, older: Path, may_write: Callable[[], bool]) -> None:
        super().__init__()
        self.files = older, path
        self._may_write = may_write
        self._waiting: deque[bytes] = deque(maxlen=_MOST_WAITING)
        self._written = 0  # bytes, by this object

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Takes all of this process's records."""
        handler = _BesideOthers(self)
        for name in PACKAGES:
            logging.getLogger(name).addHandler(handler)
        try:
            yield
        finally:
            for name in PACKAGES:
                logging.getLogger(name).removeHandler(handler)
            self.flush()

    def note(self, level: int, text: str, error: BaseException | None = None) -> None:
        """For the file alone."""
        details = (type(error), error, error.__traceback__) if error else None
        self.handle(logging.LogRecord("", level, "", 0, text, None, details))

    def emit(self, record: logging.LogRecord) -> None:
        lines = [printable(record.getMessage()), *map(printable, _traceback(record).splitlines())]
        text = f"{_time(record)} [{record.levelname}] " + "\n    ".join(lines)
        if len(text) > _LONGEST_ENTRY:
            text = f"{text[: _LONGEST_ENTRY // 2]} [...] {text[-_LONGEST_ENTRY // 2 :]}"
        self._waiting.append(f"{text}\n".encode())
        self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        older, path = self.files
        with self._locked(), suppress(OSError):
            while self._waiting and self._may_write():
                line = self._waiting[0]
                if path.exists() and path.stat().st_size + len(line) > LOG_FILE_BYTES:
                    path.replace(older)
                self._append(line)
                self._waiting.popleft()

    def read(self, position: int | None = None) -> tuple[str, int]:
        """All that is kept, or what came after a position that it gave; and the new position."""
        with self._locked():
            data = b""
            for path in reversed(self.files):
                wanted = (
                    LOG_FILE_BYTES if position is None else self._written - position - len(data)
                )
                if wanted > 0 and not path.is_symlink():
                    with suppress(OSError), path.open("rb") as file:
                        file.seek(max(0, file.seek(0, 2) - wanted))
                        data = file.read(wanted) + data
            return data.decode(errors="replace"), self._written

    def _append(self, line: bytes) -> None:
        with self.files[1].open("ab", buffering=0) as file:
            size = file.tell()
            if file.write(line) < len(line):
                file.truncate(size)
                raise OSError("the disk is full")
        self._written += len(line)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.acquire()
        try:
            yield
        finally:
            self.release()


class _BesideOthers(logging.Handler):
    """Python prints warnings only while no handler is set, and a log file must not end that."""

    def __init__(self, file: LogFile) -> None:
        super().__init__()
        self._file = file

    def emit(self, record: logging.LogRecord) -> None:
        self._file.handle(record)
        handlers: list[logging.Handler] = []
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            handlers += logger.handlers
            logger = logger.parent if logger.propagate else None
        alone = all(isinstance(each, _BesideOthers) for each in handlers) and self in handlers[:1]
        if alone and logging.lastResort and record.levelno >= logging.lastResort.level:
            logging.lastResort.handle(record)


class _ConsoleHandler(logging.Handler):
    def __init__(self, stream: str, as_line: Callable[[logging.LogRecord], str]) -> None:
        super().__init__()
        self._stream, self._as_line = stream, as_line

    def emit(self, record: logging.LogRecord) -> None:
        line = self._as_line(record)
        # Looked up each time, since the live view replaces it. A closed pipe must not end a run.
        with suppress(OSError, ValueError):
            print(f"{line}\n", end="", file=getattr(sys, self._stream), flush=True)


def _as_text(record: logging.LogRecord) -> str:
    """ML-Agents' format."""
    run = getattr(record, "run", None)
    message = printable(f"{run}: {record.getMessage()}" if run else record.getMessage())
    return "\n".join(filter(None, [f"[{record.levelname}] {message}", _traceback(record)]))


def _as_json(record: logging.LogRecord) -> str:
    fields = {
        "time": _time(record),
        "level": record.levelname,
        "run": getattr(record, "run", None),
        "message": record.getMessage(),
        "traceback": _traceback(record) or None,
    }
    return json.dumps(fields)


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds")


def _traceback(record: logging.LogRecord) -> str:
    if record.exc_info:
        return logging.Formatter().formatException(record.exc_info)
    return record.exc_text or ""  # from a child process
