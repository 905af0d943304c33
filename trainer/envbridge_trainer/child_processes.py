"""Starts a module of ours in a process of its own, with a pipe each way."""

import subprocess
import sys
from collections.abc import Mapping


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
