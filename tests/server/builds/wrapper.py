"""Builds for tests. Each is a wrapper script around Python, and so a tree of processes."""

import sys

import psutil


def write_build(folder, source):
    program = folder / "game.py"
    program.write_text(source, encoding="utf-8")
    if sys.platform == "win32":
        path, text = folder / "game.bat", f'@"{sys.executable}" "{program}" %*\n'
    else:
        path, text = (
            folder / "game.sh",
            f'#!/bin/sh\n"{sys.executable}" "{program}" "$@"\nexit $?\n',
        )
    path.write_text(text, encoding="utf-8")
    path.chmod(0o755)
    return path


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
