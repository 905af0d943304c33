"""Runs a command that waits for a game in this process, and plays that game beside it."""

from concurrent.futures import ThreadPoolExecutor

from envbridge_trainer.cli import main
from tests.support import free_port


def against(game, *arguments):
    """`game(port)` plays in a thread. Gives the command's exit status and the game's result."""
    port = free_port()
    with ThreadPoolExecutor(1) as pool:
        played = pool.submit(game, port)
        status = main([*map(str, arguments), "--port", str(port), "--timeout-wait", "120"])
        return status, played.exception() or played.result()
