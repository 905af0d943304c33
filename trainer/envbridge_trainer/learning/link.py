"""The run's line to its learner, in another process or in this one. Importing it needs no torch."""

import logging
import os
import pickle
import queue
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from envbridge_trainer.child_processes import start_child
from envbridge_trainer.interface.messages import Failed, FromLearner, LearnerSetup, ToLearner

log = logging.getLogger(__name__)

Receiver = Callable[[FromLearner], None]

_EXIT_SECONDS = 5
# A learner speaks between any two minibatches, and once in this time when it is idle.
HEARTBEAT_SECONDS = 1.0
_BEATS_TO_WARN = 120
_BEATS_TO_GIVE_UP = 900
_TUNING = {
    # glibc would give each large tensor's pages back, and fault them in again a minibatch later.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    "MALLOC_ARENA_MAX": "1",  # or each lane would hold that much by itself
}
_RESUME = "--resume continues from the last checkpoint."


class Link(Protocol):
    def send(self, message: ToLearner) -> None:
        """Messages arrive in order, and so do the replies."""

    def close(self) -> None: ...


class InlineLink:
    """Learns in the sender's thread, to the end of every update that is due. Reproducible."""

    def __init__(self, setup: LearnerSetup, receiver: Receiver) -> None:
        import torch

        from envbridge_trainer.devices import set_up_learning
        from envbridge_trainer.learning.learner import Learner

        set_up_learning(setup.seed)
        self._count_threads = torch.get_num_threads
        self._receiver = receiver
        self._learner = Learner(setup, receiver)
        self._inbox: deque[ToLearner] = deque()
        self._working = False

    def send(self, message: ToLearner) -> None:
        self._inbox.append(message)
        if self._working:  # a reply has led back here
            return
        self._working = True
        # Each of gRPC's threads takes up torch's thread count only when asked for it. Until then
        # MKL spreads even small products over all cores, which makes them ten times slower.
        self._count_threads()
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

    Sending never blocks. The outbox is bounded by the pace, which holds the games. A learner
    that dies or hangs is reported as `Failed`.
    """

    def __init__(self, setup: LearnerSetup, receiver: Receiver) -> None:
        self._receiver = receiver
        self._over = threading.Event()  # closed by us, or given up
        self._missed_beats = 0
        self._outbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._outbox.put((setup, logging.getLogger("envbridge_trainer").getEffectiveLevel()))
        self._process = start_child(
            "envbridge_trainer.learning.process", _TUNING | dict(os.environ)
        )
        self._threads = [
            threading.Thread(target=self._write, name="to learner", daemon=True),
            threading.Thread(target=self._read, name="from learner", daemon=True),
            threading.Thread(target=self._watch, name="learner watch", daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def send(self, message: ToLearner) -> None:
        self._outbox.put(message)

    def close(self) -> None:
        """Does not wait for work: wait for `Saved` first."""
        self._over.set()
        self._outbox.put(None)
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):  # stuck in a driver, it cannot even be killed
                self._process.wait(_EXIT_SECONDS)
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
                    self._missed_beats = 0
                    if isinstance(message, logging.LogRecord):
                        logging.getLogger(message.name).handle(message)
                    elif message is not None:
                        self._receiver(message)
            cause = (
                f"The learner's process ended with status {self._process.wait()}. If nothing "
                "above says why, it may have run out of memory: lower buffer_size."
            )
        except Exception as error:
            log.exception("The run failed on a message from its learner.")
            cause = f"The run failed: {error}."
        if not self._over.is_set():
            self._over.set()
            self._receiver(Failed(None, f"{cause} {_RESUME}"))

    def _watch(self) -> None:
        """Counts beats and not the clock, which also runs while the machine sleeps."""
        patience = _BEATS_TO_GIVE_UP * HEARTBEAT_SECONDS
        while not self._over.wait(HEARTBEAT_SECONDS):
            self._missed_beats += 1
            if self._missed_beats == _BEATS_TO_WARN:
                log.warning(
                    "The learner has been silent for %.0f s. At %.0f s the run will end.",
                    *(_BEATS_TO_WARN * HEARTBEAT_SECONDS, patience),
                )
            elif self._missed_beats >= _BEATS_TO_GIVE_UP:
                self._over.set()
                self._process.kill()
                cause = (
                    f"The learner hung: it was silent for {patience:.0f} s. Check the GPU's "
                    "driver, the disk and free memory."
                )
                self._receiver(Failed(None, f"{cause} {_RESUME}"))
