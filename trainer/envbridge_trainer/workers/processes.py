"""Workers as child processes."""

import os
import threading
import traceback
from collections.abc import Callable

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.util.child import ChildProcess, connect_to_parent
from envbridge_trainer.workers.messages import FromWorker, replacement_key
from envbridge_trainer.workers.remote_worker import RemoteWorker


class ProcessLauncher:
    def open(self) -> int:
        return 1

    def start_worker(
        self, on_message: Callable[[FromWorker], None], on_exit: Callable[[str], None]
    ) -> ChildProcess:
        try:
            return ChildProcess(__name__, on_message, on_exit, key=replacement_key)
        except OSError as error:
            raise EnvbridgeError(f"Cannot start an actor: {error}. Lower --actors.") from None

    def close(self) -> None:
        pass


def main() -> None:
    """The child process. It ends as soon as the run closes the pipe."""
    pipe, worker = connect_to_parent(), RemoteWorker()

    def send_messages() -> None:
        while True:
            for message in worker.collect():
                pipe.send(message)

    threading.Thread(target=send_messages, name="to run", daemon=True).start()
    try:
        for message in pipe.messages():
            worker.deliver([message])
    except Exception:  # or the run would hear only of a clean exit
        traceback.print_exc()
        os._exit(1)
    finally:
        os._exit(0)
