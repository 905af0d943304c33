import sys
from contextlib import suppress

import psutil


def mock_build(folder, scene="hybrid"):
    """An executable that plays a mock scene, as --env wants one."""
    command = f'"{sys.executable}" -m envbridge_trainer mock {scene} --sleep 0.005'
    build = folder / ("game.bat" if sys.platform == "win32" else "game.x86_64")
    text = f"@{command} %*" if sys.platform == "win32" else f'#!/bin/sh\nexec {command} "$@"\n'
    build.write_text(text, encoding="utf-8")
    build.chmod(0o755)
    return build


def children_with(word):
    """Those below this process whose command line has the word."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if word in " ".join(child.cmdline()):
                found.append(child)
    return found


def playing(trainer):
    return {game.id: game.worker for game in trainer.status().games if game.state == "playing"}


def step_of(trainer):
    return sum(behavior.step for behavior in trainer.status().behaviors)
