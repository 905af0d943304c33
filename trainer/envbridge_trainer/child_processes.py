"""Starts a module of ours in a process of its own, with a pipe each way."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import BinaryIO


def start_child(module: str, env: Mapping[str, str] | None = None) -> "subprocess.Popen[bytes]":
    """Runs the module's `main`, out of the reach of Ctrl-C, which it must outlive to save."""
    # Not `multiprocessing`: its spawn imports the user's script again, and adds a third process.
    program = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import main; main()"
    return subprocess.Popen(
        [sys.executable, "-c", program, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=env,
        start_new_session=True,  # Windows ignores this, and only Windows has the flag below
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def settle_in_child() -> tuple[BinaryIO, BinaryIO]:
    """Gives the pipes in and out, and leaves libraries and builds other standard streams.

    On Windows, a library that looks at standard input hangs while another thread reads it.
    """
    # A service manager or Ctrl-Break signals every process, but the run decides when to stop.
    for name in "SIGINT", "SIGTERM", "SIGBREAK":
        if number := getattr(signal, name, None):
            signal.signal(number, lambda *_: None)  # builds would inherit SIG_IGN
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return pipes
