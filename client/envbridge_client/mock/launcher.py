"""Makes the mock game look like a built Unity player, for `--env`."""

import shlex
import sys
from pathlib import Path


def write_launcher(folder: Path, scene: str, *arguments: str) -> Path:
    """Writes a program into `folder` that runs `envbridge mock SCENE ARGUMENTS`; gives its path."""
    command = [sys.executable, "-m", "envbridge_trainer", "mock", scene, *arguments]
    if sys.platform == "win32":
        path = folder / "mock_game.bat"
        path.write_text(batch_file(command), encoding="utf-8")
    else:
        path = folder / "mock_game"
        path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', encoding="utf-8")
        path.chmod(0o755)
    return path


def batch_file(command: list[str]) -> str:
    words = ('"' + word.replace('"', '""').replace("%", "%%") + '"' for word in command)
    return f"@echo off\nchcp 65001 >nul\n{' '.join(words)} %*\n"
