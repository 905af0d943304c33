"""Actors as child processes, each on the far side of its standard input and output."""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.child_processes import settle_in_child, start_child
from envbridge_trainer.fleet.outpost import Outpost
from envbridge_trainer.fleet.wire import LineLostError

_EXIT_SECONDS = 5


class Processes:
    def enter(self) -> int:
        return 1

    def start_actor(self) -> "Pipes":
        try:
            return Pipes()
        except OSError as error:
            raise EnvbridgeError(f"Cannot start an actor: {error}. Lower --actors.") from None

    def leave(self) -> None:
        pass


class Pipes:
    """The child ends when its input does: with the run, however that ends."""

    def __init__(self) -> None:
        self._process = start_child(__name__)
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout

    def write(self, orders: bytes) -> None:
        try:
            _write(self._input, orders)
        except (OSError, ValueError):
            raise LineLostError from None

    def read(self) -> bytes:
        try:
            return bytes(pickle.load(self._output))
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            raise LineLostError(f"its process ended with status {self._process.wait()}") from None

    def cut(self) -> None:
        self._process.kill()
        with suppress(OSError):
            self._input.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
            self._output.close()


def main() -> None:
    orders, reports = settle_in_child()
    outpost = Outpost()

    def send_reports() -> None:
        with suppress(OSError):
            while True:
                _write(reports, outpost.collect())

    threading.Thread(target=outpost.work, name="outpost", daemon=True).start()
    threading.Thread(target=send_reports, name="to run", daemon=True).start()
    try:
        while True:
            outpost.deliver(pickle.load(orders))
    except (EOFError, OSError, pickle.UnpicklingError):
        os._exit(0)
    except Exception:
        sys.excepthook(*sys.exc_info())
        os._exit(1)


def _write(pipe: IO[bytes], data: bytes) -> None:
    pickle.dump(data, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
