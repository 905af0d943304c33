import sys
from contextlib import suppress

import psutil


def mock_build(folder, scene="hybrid", wrapped=False):
    """An executable that plays a mock scene, as --env wants one.

    A `wrapped` one also starts a helper, as xvfb-run does, which only a kill will end.
    """
    command = f'"{sys.executable}" -m envbridge_trainer mock {scene} --sleep 0.005'
    build = folder / ("game.bat" if sys.platform == "win32" else "game.x86_64")
    script = f'#!/bin/sh\n{"sleep 987 &" * wrapped}\nexec {command} "$@"\n'
    text = f"@{command} %*" if sys.platform == "win32" else script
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
