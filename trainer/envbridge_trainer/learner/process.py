"""The learner's process. Its first message is the `LearnerConfig` and the log level.

This module imports little, since a command starts the process before its own imports.
"""

import gc
import os
import pickle
import threading
from collections import deque
from typing import Any

from envbridge_trainer.util.child import Pipe, connect_to_parent, forward_logs
from envbridge_trainer.util.dlls import dll_advice
from envbridge_trainer.util.mailbox import Mailbox

HEARTBEAT_SECONDS = 1.0
_MALLOC_TUNING = {
    # glibc would give each large tensor's pages back, and fault them in again a minibatch later.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    "MALLOC_ARENA_MAX": "1",  # or each thread would hold that much by itself
}


def environment() -> dict[str, str]:
    return _MALLOC_TUNING | dict(os.environ)


def main() -> None:
    pipe, inbox = connect_to_parent(), Mailbox()
    threading.Thread(target=_read, args=(pipe, inbox), daemon=True).start()

    # These take seconds, during which the process must already end with its parent.
    gc.disable()  # collecting among their many new objects would slow them down
    try:
        import torch

        from envbridge_trainer.learner.learner import Learner, failure_report
        from envbridge_trainer.networks.devices import set_up_learning
    except (ImportError, OSError) as error:
        if not (advice := dll_advice(error)):
            raise
        from envbridge_trainer.learner.messages import Failed

        pipe.send([Failed(None, advice)])
        os._exit(1)
    gc.freeze()
    gc.enable()

    waiting: deque[Any] = deque(map(pickle.loads, inbox.take(None)))
    config, log_level = waiting.popleft()
    forward_logs(pipe.send, log_level)
    set_up_learning(config.seed)
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are slow
    try:
        learner = Learner(config)
        while True:
            if not (waiting or learner.busy):
                pipe.send([])  # a heartbeat, from the thread that could hang
            pause = 0 if waiting or learner.busy else HEARTBEAT_SECONDS
            waiting += map(pickle.loads, inbox.take(pause))
            if replies := learner.receive(waiting.popleft()) if waiting else learner.work():
                pipe.send(replies)
    except Exception as error:
        pipe.send([failure_report(error)])
    finally:
        os._exit(1)  # the reading thread would hold up a normal exit


def _read(pipe: Pipe, inbox: Mailbox) -> None:
    """It leaves unpickling to the main thread, whose imports it would otherwise race with."""
    try:
        for message in pipe.pickles():
            inbox.put(message)
    finally:
        os._exit(0)  # at once, since the parent may be gone, and with it the lock on the run
