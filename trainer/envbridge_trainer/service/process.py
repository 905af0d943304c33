"""The service's end of one process of one run."""

import itertools
import os
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any

from grpc import StatusCode

from envbridge_trainer.child_processes import start_child
from envbridge_trainer.service.errors import ServiceError
from envbridge_trainer.service.messages import (
    Command,
    Control,
    Ended,
    Launch,
    Line,
    Opened,
    Reply,
    Stop,
)

_COMMAND_SECONDS = 300


class RunProcess:
    """`listener` gets the run's statuses, metrics and log lines."""

    def __init__(self, launch: Launch, listener: Callable[[object], None]) -> None:
        self._listener = listener
        self._numbers = itertools.count()
        self._replies: dict[int, futures.Future[Reply]] = {}
        self._opened: futures.Future[None] = futures.Future()
        self._ended: futures.Future[Ended] = futures.Future()
        # A launched build inherits this environment, and has no business with the tokens.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not (name.startswith("ENVBRIDGE_") and name.endswith("_TOKEN"))
        }
        self._process = start_child("envbridge_trainer.service.child", environment)
        assert self._process.stdin and self._process.stdout
        self._line = Line(self._process.stdout, self._process.stdin)
        self._line.send(launch)
        threading.Thread(target=self._read, name="from run", daemon=True).start()

    def wait_until_open(self) -> None:
        """Raises what kept the run from taking its folder and its port."""
        self._wait_for(self._opened)

    def call(self, method: Control, *arguments: object) -> None:
        number = next(self._numbers)
        future = self._replies[number] = futures.Future()
        try:
            self._line.send(Command(number, method, arguments))
            reply = self._wait_for(future)
        finally:
            del self._replies[number]
        if reply.code is not StatusCode.OK:
            raise ServiceError(reply.code, reply.error)

    def stop(self, quit_games: bool) -> None:
        self._line.send(Stop(quit_games))

    def kill(self) -> None:
        self._process.kill()

    def wait(self) -> Ended:
        return self._ended.result()

    def _wait_for(self, future: futures.Future[Any]) -> Any:
        futures.wait([future, self._ended], _COMMAND_SECONDS, futures.FIRST_COMPLETED)
        if future.done():
            return future.result()
        if not self._ended.done():
            raise ServiceError(StatusCode.DEADLINE_EXCEEDED, "The run does not answer. Stop it.")
        ended = self._ended.result()
        if ended.error:
            raise ServiceError(ended.code, ended.error)
        raise ServiceError(StatusCode.FAILED_PRECONDITION, f"The run has {ended.ending}.")

    def _read(self) -> None:
        ended = None
        for message in self._line.messages():
            match message:
                case Opened():
                    self._opened.set_result(None)
                case Reply():
                    if future := self._replies.get(message.number):
                        future.set_result(message)
                case Ended():
                    ended = message
                case _:
                    self._listener(message)
        self._line.close()
        crash = f"The run's process ended with status {self._process.wait()}."
        self._ended.set_result(ended or Ended("failed", StatusCode.UNAVAILABLE, crash))
