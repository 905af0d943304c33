"""The run's line to its learner, in another process or in this one. Importing it needs no torch."""

import logging
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from envbridge_trainer.interface.messages import Failed, FromLearner, LearnerSetup, ToLearner

log = logging.getLogger(__name__)

Receiver = Callable[[FromLearner], None]

# Not `multiprocessing`: its spawn imports the user's script again, and adds a third process.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from envbridge_trainer.learning.process import main; main()"
)
_EXIT_SECONDS = 5


class Link(Protocol):
    def send(self, message: ToLearner) -> None:
        """Messages arrive in order, and so do the replies."""

    def close(self) -> None: ...


class InlineLink:
    """Learns in the sender's thread, to the end of every update that is due. Reproducible."""

    def __init__(self, setup: LearnerSetup, receiver: Receiver) -> None:
        from envbridge_trainer.learning.learner import Learner

        self._receiver = receiver
        self._learner = Learner(setup, receiver)
        self._inbox: deque[ToLearner] = deque()
        self._working = False

    def send(self, message: ToLearner) -> None:
        self._inbox.append(message)
        if self._working:  # a reply has led back here
            return
        self._working = True
        try:
            while self._inbox or self._learner.busy:
                if self._inbox:
                    self._learner.receive(self._inbox.popleft())
                else:
                    self._learner.work()
        except Exception as error:
            log.exception("The learner failed.")
            self._receiver(Failed(None, f"The learner failed: {error}"))
        finally:
            self._working = False

    def close(self) -> None:
        pass


class ProcessLink:
    """Learns in a child process, which ends when its standard input does: with us, however we end.

    Sending never blocks. The outbox is bounded by the pace, which holds the games.
    """

    def __init__(self, setup: LearnerSetup, receiver: Receiver) -> None:
        self._receiver = receiver
        self._closing = False
        self._outbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._outbox.put((setup, logging.getLogger("envbridge_trainer").getEffectiveLevel()))
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **_out_of_reach_of_ctrl_c(),
        )
        self._threads = [
            threading.Thread(target=self._write, name="to learner", daemon=True),
            threading.Thread(target=self._read, name="from learner", daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def send(self, message: ToLearner) -> None:
        self._outbox.put(message)

    def close(self) -> None:
        """Does not wait for work: wait for `Saved` first."""
        self._closing = True
        self._outbox.put(None)
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        for thread in self._threads:
            thread.join(_EXIT_SECONDS)

    def _write(self) -> None:
        assert self._process.stdin is not None
        with suppress(OSError), self._process.stdin as pipe:  # the reader reports a dead learner
            while (message := self._outbox.get()) is not None:
                pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
                pipe.flush()

    def _read(self) -> None:
        assert self._process.stdout is not None
        try:
            with suppress(EOFError, pickle.UnpicklingError), self._process.stdout as pipe:
                while True:
                    message = pickle.load(pipe)
                    if isinstance(message, logging.LogRecord):
                        logging.getLogger(message.name).handle(message)
                    else:
                        self._receiver(message)
            cause = (
                f"The learner's process ended with status {self._process.wait()}. If nothing "
                "above says why, it may have run out of memory: lower buffer_size."
            )
        except Exception as error:
            log.exception("The run failed on a message from its learner.")
            cause = f"The run failed: {error}."
        if not self._closing:
            self._receiver(Failed(None, f"{cause} --resume continues from the last checkpoint."))


def _out_of_reach_of_ctrl_c() -> dict[str, Any]:
    """The learner must outlive Ctrl-C, to save."""
    if os.name == "nt":
        return {"creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP")}  # noqa: B009
    return {"start_new_session": True}
