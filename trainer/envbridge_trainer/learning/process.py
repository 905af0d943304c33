"""The learning process: the far end of `ProcessLink`."""

import logging
import os
import pickle
import queue
import threading
import traceback
from typing import Any, BinaryIO

from envbridge_trainer.child_processes import settle_in_child
from envbridge_trainer.cores import keep_to


class _Outbox:
    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()

    def send(self, message: object) -> None:
        try:
            with self._lock:
                pickle.dump(message, self._pipe, pickle.HIGHEST_PROTOCOL)
                self._pipe.flush()
        except OSError:
            os._exit(0)


class _LogForwarder(logging.Handler):
    def __init__(self, outbox: _Outbox) -> None:
        super().__init__()
        self._outbox = outbox

    def emit(self, record: logging.LogRecord) -> None:
        record.exc_info = None
        if isinstance(record.args, tuple):
            record.args = tuple(a if isinstance(a, int | float) else str(a) for a in record.args)
        self._outbox.send(record)


def main() -> None:
    from_run, to_run = settle_in_child()
    outbox = _Outbox(to_run)
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_read, args=(from_run, inbox), daemon=True).start()
    setup, log_level = inbox.get()
    logger = logging.getLogger("envbridge_trainer")
    logger.setLevel(log_level)
    logger.addHandler(_LogForwarder(outbox))

    # These take seconds, during which the process must already end with its parent.
    import torch

    from envbridge_protos.errors import EnvbridgeError
    from envbridge_trainer.devices import set_up_learning
    from envbridge_trainer.interface.messages import Failed
    from envbridge_trainer.learning.learner import Learner
    from envbridge_trainer.learning.link import HEARTBEAT_SECONDS

    set_up_learning(setup.seed)
    if setup.core is not None and torch.get_num_threads() == 1:
        keep_to(setup.core)
    torch.set_flush_denormal(True)  # Adam's moments decay into them, and they are slow
    try:
        learner = Learner(setup, outbox.send)
        while True:
            if learner.busy and inbox.empty():
                learner.work()
                continue
            try:
                message = inbox.get(timeout=HEARTBEAT_SECONDS)
            except queue.Empty:
                outbox.send(None)  # from this thread, since it is the one that could hang
            else:
                learner.receive(message)
    except EnvbridgeError as error:
        outbox.send(Failed(None, str(error)))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)  # the reading thread would hold up a normal exit


def _read(pipe: BinaryIO, inbox: "queue.SimpleQueue[Any]") -> None:
    try:
        while True:
            inbox.put(pickle.load(pipe))
    except (EOFError, OSError, pickle.UnpicklingError):
        os._exit(0)  # at once, since the lock on the run's folder may have gone with the parent
    except Exception:
        traceback.print_exc()
        os._exit(1)
