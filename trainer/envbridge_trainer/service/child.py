"""The child process that `RunProcess` starts. It saves and exits when its input closes."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from grpc import StatusCode

from envbridge_protos.errors import EnvbridgeError
from envbridge_server import PortInUseError
from envbridge_trainer.metrics.heartbeat import SAVING_SECONDS
from envbridge_trainer.metrics.statistics import Summary
from envbridge_trainer.metrics.status import RunState
from envbridge_trainer.run.opening import open_run
from envbridge_trainer.run.run import Run
from envbridge_trainer.service.errors import status_code
from envbridge_trainer.service.messages import (
    DiskFull,
    MethodCall,
    MethodResult,
    RunEnded,
    RunOpened,
    StartRequest,
    StopRequest,
)
from envbridge_trainer.storage.folder import RunInUseError
from envbridge_trainer.storage.summaries import SummaryRecord
from envbridge_trainer.util.child import Pipe, connect_to_parent, forward_logs

log = logging.getLogger(__name__)

_REPORT_SECONDS = 1.0  # as often as the page asks
_RETRY_SECONDS = 0.5


def main() -> None:
    pipe = connect_to_parent()
    messages = pipe.messages()
    if (launch := next(messages, None)) is None:
        return
    level = logging.DEBUG if launch.settings.debug else logging.INFO
    forward_logs(pipe.send, level)
    host = _RunHost(launch, pipe)
    signal.signal(signal.SIGTERM, lambda *_: host.stop(quit_games=False))
    _in_background(host.handle_messages, messages)
    pipe.send(host.play())
    sys.stderr.flush()
    os._exit(0)  # the interpreter's own exit would wait for the thread that reads the pipe


class _RunHost:
    def __init__(self, launch: StartRequest, pipe: Pipe) -> None:
        self._launch, self._pipe = launch, pipe
        self._run: Run | None = None
        self._opened = threading.Event()
        self._stop: StopRequest | None = None
        self._reporting = threading.Lock()  # so that an older status never follows a newer one

    def play(self) -> RunEnded:
        try:
            with ExitStack() as cleanup:
                run = self._run = self._open(cleanup)
                if run is None or self._stop:
                    return RunEnded(RunState.STOPPED)
                self._report(run)
                self._pipe.send(RunOpened())
                self._opened.set()
                cleanup.callback(self._report, run)
                _in_background(self._keep_reporting, run)
                return RunEnded(run.play())
        except EnvbridgeError as error:
            return RunEnded(RunState.FAILED, status_code(error), str(error))
        except Exception as error:
            log.exception("The run has crashed.")
            return RunEnded(RunState.FAILED, StatusCode.UNAVAILABLE, f"The run crashed: {error!r}.")

    def stop(self, quit_games: bool) -> None:
        self._stop = self._stop or StopRequest(quit_games)
        if self._run:
            self._run.stop(self._stop.quit_games)

    def handle_messages(self, messages: Iterator[MethodCall | StopRequest]) -> None:
        for message in messages:
            if isinstance(message, StopRequest):
                self.stop(message.quit_games)
            else:  # a checkpoint takes a while, and must not delay a stop
                _in_background(self._call_method, message)
        self.stop(quit_games=False)
        time.sleep(SAVING_SECONDS)
        while self._run and self._run.needs_room:  # exiting now would lose the unsaved checkpoint
            time.sleep(SAVING_SECONDS)
        os._exit(1)

    def _open(self, cleanup: ExitStack) -> Run | None:
        """Opens the run's folder and port. Returns None if it was told to stop first."""
        launch, waiting = self._launch, False
        deadline = time.monotonic() + SAVING_SECONDS * launch.waits_for_predecessor
        while True:
            try:
                run = cleanup.enter_context(open_run(launch.settings, {}, launch.options))
                break
            except (RunInUseError, PortInUseError) as error:
                if self._stop:
                    return None
                if time.monotonic() >= deadline:
                    raise
                if not waiting:
                    log.info("Waiting, in case its last process is still saving: %s", str(error))
                waiting = True
                time.sleep(_RETRY_SECONDS)
        run.on_summary(self._send_summary)
        if launch.paused:
            run.pause()
        for name, value in launch.parameters.items():
            run.set_parameter(name, value)
        return run

    def _call_method(self, command: MethodCall) -> None:
        self._opened.wait()
        assert self._run is not None
        reply = MethodResult(command.number)
        try:
            getattr(self._run, command.method)(*command.arguments)
        except EnvbridgeError as error:
            reply = MethodResult(command.number, status_code(error), str(error))
        except Exception as error:  # or the caller would wait for minutes, and learn nothing
            log.exception("The command %s failed.", command.method)
            reply = MethodResult(
                command.number, StatusCode.INTERNAL, f"{error!r}. See `envbridge runs logs`."
            )
        self._report(self._run)
        self._pipe.send(reply)

    def _send_summary(self, summary: Summary) -> None:
        scalars = summary.scalars
        self._pipe.send(
            SummaryRecord(behavior=summary.behavior, step=summary.step, scalars=scalars)
        )

    def _report(self, run: Run) -> None:
        with self._reporting:
            self._pipe.send(run.status(detailed=True))

    def _keep_reporting(self, run: Run) -> None:
        while True:
            time.sleep(_REPORT_SECONDS)
            self._report(run)
            if run.needs_room:
                self._pipe.send(DiskFull())


def _in_background(work: Callable[[Any], None], argument: object) -> None:
    threading.Thread(target=work, args=(argument,), daemon=True).start()
