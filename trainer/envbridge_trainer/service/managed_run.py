"""One run of the service. It starts the run's process, and restarts it after a crash."""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from grpc import StatusCode

from envbridge_protos.errors import EnvbridgeError
from envbridge_server.restarts import RestartPolicy
from envbridge_trainer.metrics.heartbeat import SAVING_SECONDS, unless_silent
from envbridge_trainer.metrics.status import RunState, RunStatus
from envbridge_trainer.results.downloads import Download, read_model
from envbridge_trainer.results.results import Results
from envbridge_trainer.service.errors import ServiceError
from envbridge_trainer.service.messages import Control, RunEnded, StartRequest
from envbridge_trainer.service.process import RunProcess
from envbridge_trainer.service.records import RecordStore, RunRecord
from envbridge_trainer.service.resuming import checkpoint_times, folder_of
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.storage.checkpoint_dir import Which
from envbridge_trainer.storage.summaries import SummaryRecord
from envbridge_trainer.util.child import log_here
from envbridge_trainer.util.logs import LogFile

log = logging.getLogger(__name__)

_SUMMARIES_KEPT = 200

Planner = Callable[[RunRecord, bool], StartRequest]


class ManagedRun:
    """Every change that must outlive the service is in `record` before its call returns."""

    def __init__(
        self, record: RunRecord, settings: RunSettings, records: RecordStore, plan: Planner
    ) -> None:
        self.record, self.settings = record, settings
        self.run_id, self.folder = record.run_id, folder_of(settings)
        # The recent ones, numbered from 1 so that a watcher knows which it has seen.
        self.summaries: deque[tuple[int, SummaryRecord]] = deque(maxlen=_SUMMARIES_KEPT)
        self._numbers = itertools.count(1)
        self._records, self._plan = records, plan
        wanted = settings.checkpoint_settings
        # False if it serves the checkpoints of another run.
        self.owns_folder = self.folder.path == Path(wanted.results_dir) / record.run_id
        self._log_holder = records.log_holder(record) if wanted.inference else self.folder
        self._accepted = False  # a submission that is refused must write nothing
        self.log = LogFile(self._log_holder.log, self._log_holder.older_log, lambda: self._accepted)
        self._status: RunStatus | None = None  # the latest from its process
        self._results = Results(self.folder.path, record.run_id)
        self._made = time.time()
        self._process: RunProcess | None = None
        self._restarts = 0
        self._lock = threading.RLock()  # guards the record and the process
        self._in_order = threading.Lock()  # commands are recorded in the order they ran
        self._starting = threading.Lock()  # so that a start cannot undo a stop that came during it
        self._leaving = threading.Event()
        self._supervisor: threading.Thread | None = None

    @property
    def live(self) -> bool:
        return self._supervisor is not None and self._supervisor.is_alive()

    def start(self) -> None:
        """Returns once games can join. If it raises, nothing was recorded."""
        with self._starting:
            self._leaving.clear()
            process = self._launch(again=False)
            try:
                process.wait_until_open()
                self._update_record(ending=None, error="")
            except EnvbridgeError:
                process.kill()
                raise
            self._begin_log()
            self._supervise_in_background(process)

    def restart_recorded(self) -> None:
        """Restarts a run that was still running when the service last stopped."""
        self._begin_log()
        self._say(logging.INFO, f"Resuming it on port {self.record.port}.")
        self._supervise_in_background(None)

    def whole_status(self) -> RunStatus:
        """With its checkpoints' figures where its process has none, as before a game has joined."""
        return self._results.status(self.status())

    def status(self, _detailed: bool = True) -> RunStatus:
        """An error shows only for as long as it keeps the run from training."""
        record, last, wanted = self.record, self._status, self.settings.checkpoint_settings
        if record.ending and not self.live:
            last = last or self._results.status()
            reason = record.error or (last.reason if last.state is record.ending else "")
            status = last.at_rest(record.ending, reason)
        elif last and self._process:  # one that has ended still holds the folder's lock
            status = last.at_rest(RunState.SAVING, "") if last.has_ended else unless_silent(last)
        else:
            status = RunStatus(
                state=RunState.RESTARTING if self._restarts else RunState.STARTING,
                reason=record.error if self._restarts else "",
                started=last.started if last else self._made,
                replaces=last.replaces if last else wanted.force and self._has_saved_nothing(),
            )
        known_here = {
            "run_id": record.run_id,
            "port": record.port,
            "inference": wanted.inference,
            "realtime": record.realtime,
            "restarts": self._restarts,
            "parameters": status.parameters | record.parameters,
        }
        return status.model_copy(update=known_here)

    def keep_summaries(self, records: Iterable[SummaryRecord]) -> None:
        for record in records:
            self.summaries.append((next(self._numbers), record))

    def pause(self) -> None:
        self._set_paused(True)

    def resume(self) -> None:
        self._set_paused(False)

    def _set_paused(self, paused: bool) -> None:
        with self._in_order:
            self._call("pause" if paused else "resume")
            self._update_record(paused=paused)

    def set_parameter(self, name: str, value: float) -> None:
        with self._in_order:
            self._call("set_parameter", name, value)
            self._update_record(parameters=self.record.parameters | {name: value})

    def checkpoint(self) -> None:
        self._call("checkpoint")

    def switch_checkpoint(self, which: Which) -> None:
        with self._in_order:
            self._call("switch_checkpoint", which)
            self._update_record(served=which)

    def stop(self, quit_games: bool = False) -> None:
        """Stops the run until a user resumes it. Stopping a run that has ended changes nothing."""
        with self._starting, self._lock:
            if going := self.record.ending is None:
                self._update_record(ending=RunState.STOPPED, paused=False)
            self.leave(quit_games)
        self.join()
        if self._needs_room:
            message = "The disk is full. The run stays in memory, and saves once you free space."
            raise ServiceError(StatusCode.RESOURCE_EXHAUSTED, message)
        if going and self.record.ending is RunState.FAILED:
            raise ServiceError(StatusCode.FAILED_PRECONDITION, f"It failed: {self.record.error}")

    def leave(self, quit_games: bool = False) -> None:
        """Tells the process to save and exit.

        The record is unchanged, so the run restarts later.
        """
        with self._lock:
            self._leaving.set()
            if self._process:
                self._process.stop(quit_games)

    def join(self) -> None:
        """A process that waits for disk space is left running, since killing it would lose work."""
        deadline = time.monotonic() + SAVING_SECONDS
        while self._supervisor and self.live and not self._needs_room:
            self._supervisor.join(0.5)
            if time.monotonic() > deadline and (process := self._process):
                process.kill()

    @property
    def _needs_room(self) -> bool:
        return (process := self._process) is not None and process.needs_room

    def _has_saved_nothing(self) -> bool:
        return set(checkpoint_times(self.folder)) <= set(self.record.inherited)

    def model(self, behavior: str, which: Which, as_checkpoint: bool = False) -> Download:
        return read_model(self._results, self.whole_status(), behavior, which, as_checkpoint)

    def _begin_log(self) -> None:
        if self._log_holder is not self.folder:
            with suppress(OSError):
                self._log_holder.logs.mkdir(parents=True, exist_ok=True)
        self._accepted = True
        self.log.flush()

    def _say(self, level: int, text: str) -> None:
        self._on_message(logging.LogRecord(log.name, level, "", 0, text, None, None))

    def _call(self, method: Control, *arguments: object) -> None:
        name = self.record.run_id
        if ending := self.record.ending:
            raise ServiceError(StatusCode.FAILED_PRECONDITION, f"{name} has {ending}. Resume it.")
        if (process := self._process) is None:
            raise ServiceError(StatusCode.UNAVAILABLE, f"{name} is restarting. Try again shortly.")
        process.call(method, *arguments)

    def _update_record(self, **changes: object) -> None:
        with self._lock:
            record = self.record.model_copy(update=changes)
            self._records.write(record)
            self.record = record

    def _launch(self, again: bool) -> RunProcess:
        launch = self._plan(self.record, again)
        self._status = None
        try:
            self._process = RunProcess(launch, self._on_message)
        except OSError as error:
            message = f"Cannot start a process for the run: {error.strerror}."
            raise ServiceError(StatusCode.RESOURCE_EXHAUSTED, message) from None
        return self._process

    def _on_message(self, message: object) -> None:
        match message:
            case RunStatus():
                self._status = message
            case SummaryRecord():
                self.keep_summaries([message])
            case logging.LogRecord():
                message.run = self.run_id
                self.log.handle(message)
                log_here(message)

    def _supervise_in_background(self, process: RunProcess | None) -> None:
        supervisor = threading.Thread(target=self._supervise, args=(process,), daemon=True)
        supervisor.start()
        self._supervisor = supervisor

    def _supervise(self, process: RunProcess | None) -> None:
        policy = RestartPolicy()
        while True:
            ended = self._run_to_end(process)
            process = self._process = None
            if (
                self._leaving.is_set()
                or ended.ending is RunState.FINISHED
                or not policy.allows_restart()
            ):
                break
            error = ended.error or "The run's process was told to end."
            self._say(logging.WARNING, f"{error} Restarting it.")
            self.record.error = error
            self._restarts += 1
            self._leaving.wait(2 ** (policy.failures - 1))
        self._record_end(ended)

    def _run_to_end(self, process: RunProcess | None) -> RunEnded:
        try:
            with self._lock:
                if process is None and self._leaving.is_set():
                    return RunEnded(RunState.STOPPED)
                process = process or self._launch(again=True)
        except EnvbridgeError as error:
            return RunEnded(RunState.FAILED, error=str(error))
        return process.wait()

    def _record_end(self, ended: RunEnded) -> None:
        with self._lock:
            # A run that stops because the service does is restarted with it, even if it failed to
            # save.
            with_service = self._leaving.is_set() and self.record.ending is None
            ending = (
                None if with_service and ended.ending is not RunState.FINISHED else ended.ending
            )
            level = logging.ERROR if ended.error else logging.INFO
            self._say(level, f"The run has {ended.ending}. {ended.error}".strip())
            try:
                self._update_record(ending=ending, error=ended.error)
            except EnvbridgeError as error:
                self._say(logging.ERROR, str(error))
                self.record.ending, self.record.error = ending, ended.error
