"""Actors as child processes."""

import os
import threading
from collections.abc import Callable

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.util.child import ChildProcess, connect_to_parent
from envbridge_trainer.workers.main import Outpost
from envbridge_trainer.workers.messages import Report, subject


class Processes:
    def enter(self) -> int:
        return 1

    def start_actor(
        self, on_report: Callable[[Report], None], on_exit: Callable[[str], None]
    ) -> ChildProcess:
        try:
            return ChildProcess(__name__, on_report, on_exit, key=subject)
        except OSError as error:
            raise EnvbridgeError(f"Cannot start an actor: {error}. Lower --actors.") from None

    def leave(self) -> None:
        pass


def main() -> None:
    pipe, outpost = connect_to_parent(), Outpost()

    def send_reports() -> None:
        while True:
            for report in outpost.collect():
                pipe.send(report)

    threading.Thread(target=outpost.work, name="outpost", daemon=True).start()
    threading.Thread(target=send_reports, name="to run", daemon=True).start()
    try:
        for order in pipe.messages():
            outpost.deliver([order])
    finally:
        os._exit(0)
