"""Prints log lines in ML-Agents' format, with control characters escaped."""

import logging
import sys
from contextlib import suppress
from typing import Literal

from envbridge_trainer.util.child import PACKAGES


def printable(text: str) -> str:
    """Spells out control characters, which could forge a line or command the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class _ConsoleHandler(logging.Handler):
    def __init__(self, stream: str) -> None:
        super().__init__()
        self._stream = stream

    def emit(self, record: logging.LogRecord) -> None:
        line = f"[{record.levelname}] {printable(record.getMessage())}"
        if record.exc_info:
            line += "\n" + logging.Formatter().formatException(record.exc_info)
        elif record.exc_text:  # from a child process
            line += "\n" + record.exc_text
        # Looked up each time, since the live view replaces it. A closed pipe must not end a run.
        with suppress(OSError, ValueError):
            print(line, file=getattr(sys, self._stream), flush=True)


def show_logs(stream: Literal["stdout", "stderr"], debug: bool = False) -> None:
    for name in PACKAGES:
        logger = logging.getLogger(name)
        logger.handlers = [_ConsoleHandler(stream)]
        logger.setLevel(logging.DEBUG if debug else logging.INFO)
