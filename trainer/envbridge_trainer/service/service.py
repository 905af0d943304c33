"""Holds the runs: starts submitted ones, and restarts those recorded in the results folder."""

import logging
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import yaml
from grpc import StatusCode

from envbridge_protos.errors import EnvbridgeError
from envbridge_server import PortInUseError
from envbridge_server.ports import free_port
from envbridge_trainer.engines.engine import EDITOR_PORT
from envbridge_trainer.metrics.status import RunState
from envbridge_trainer.page import metrics
from envbridge_trainer.page.source import PageSource
from envbridge_trainer.run.naming import DEFAULT_RUN_ID, fresh_name, holds_run, only_name
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.service.confinement import Allowances, check_run_id, confine
from envbridge_trainer.service.errors import ServiceError
from envbridge_trainer.service.managed_run import ManagedRun
from envbridge_trainer.service.messages import StartRequest
from envbridge_trainer.service.recordings import Uploads
from envbridge_trainer.service.records import RecordStore, RunRecord
from envbridge_trainer.service.resuming import (
    checkpoint_times,
    folder_of,
    starting_point,
)
from envbridge_trainer.settings import ConfigError, RunSettings, dump_config, parse_config
from envbridge_trainer.settings.review import all_behaviors
from envbridge_trainer.storage.atomic import describe_failure, with_retries
from envbridge_trainer.storage.folder import RunFolder, RunLock
from envbridge_trainer.storage.rescue import find_rescue
from envbridge_trainer.storage.sources import earlier_run
from envbridge_trainer.storage.summaries import read_summaries

log = logging.getLogger(__name__)

_PORTS = range(1024, 65536)


@dataclass(frozen=True)
class ServiceOptions:
    allowed: Allowances
    games: RunOptions  # shared by all runs: host, TLS, tokens and how often to save
    first_port: int = EDITOR_PORT  # 0 leaves each run's port to the system
    most_runs: int = 16
    most_upload_megabytes: int = 256  # of recordings, with one run


class Service:
    def __init__(self, options: ServiceOptions) -> None:
        self._options = options
        self.allowed, self.results = options.allowed, options.allowed.results
        self.uploads = Uploads(self.results, options.most_upload_megabytes)
        self._records = RecordStore(self.results)
        self._runs: dict[str, ManagedRun] = {}  # replaced, never changed, so reading needs no lock
        self._admitting = threading.Lock()
        self._closed = False

    @contextmanager
    def running(self, own: RunSettings | None = None, realtime: bool = False) -> Iterator[None]:
        """Restarts the recorded runs, and starts `own`, the config on the service's command line.

        On exit, every run saves and stops, without telling its games to quit.
        """
        with self._records.locked():
            try:
                self._load_records()
                self.uploads.remove_unused()
                if own is not None:
                    self._start_own(own, realtime)
                for run in self.runs():
                    if not (run.record.ending or run.live):
                        run.restart_recorded()
                yield
            finally:
                self.close()

    def close(self) -> None:
        with self._admitting:
            self._closed = True
        for run in self.runs():
            run.leave()
        for run in self.runs():
            run.join()

    def runs(self) -> list[ManagedRun]:
        return [run for _, run in sorted(self._runs.items())]

    def page_source(self) -> PageSource:
        def exposition() -> bytes:
            return metrics.exposition([run.whole_status() for run in self.runs()])

        return PageSource(
            self.results, self.runs, exposition, self.resume, lambda: not self._closed
        )

    def run(self, run_id: str) -> ManagedRun:
        if (run := self._runs.get(_key(run_id))) is None:
            known = ", ".join(each.record.run_id for each in self.runs()) or "none"
            raise ServiceError(StatusCode.NOT_FOUND, f"No run is called {run_id!r}. Runs: {known}.")
        return run

    def record(self, run_id: str) -> RunRecord | None:
        run = self._runs.get(_key(run_id))
        return run.record if run else None

    def submit(
        self,
        settings: RunSettings,
        port: int = 0,
        realtime: bool = False,
        trusted: bool = False,
        typed: Sequence[str] = (),
    ) -> ManagedRun:
        with self._admitting:
            settings = settings if trusted else self._named(settings)
            wanted = settings.checkpoint_settings
            check_run_id(wanted.run_id)
            settings = self._confined(settings, trusted)
            folder = folder_of(settings)
            before = self._runs.get(_key(wanted.run_id))
            if before and before.live:
                raise _exists(f"{wanted.run_id} is running. Stop it, or choose another run id.")
            replaces = wanted.force and "run_id" in wanted.model_fields_set
            if not (wanted.inference or wanted.resume or replaces) and folder.holds_training():
                raise _exists(
                    f"{wanted.run_id} holds a run already. Go on with it with --resume, overwrite "
                    f"it with --force --run-id {wanted.run_id}, or choose another --run-id."
                )
            self._require_capacity()
            record = RunRecord(
                run_id=wanted.run_id,
                config=dump_config(settings),
                trusted=trusted,
                port=self._choose_port(port, before),
                realtime=realtime,
                typed=list(typed),
                inherited=checkpoint_times(folder),
                served=wanted.resume_from,
            )
            run = self._manage(record, settings, with_history=wanted.resume)
            run.start()
            if before and before.record.run_id != record.run_id:  # it differed in case only
                self._records.forget(before.record)
                self._records.write(run.record)
            self._runs = self._runs | {_key(record.run_id): run}
        return run

    def resume(self, run_id: str) -> ManagedRun:
        with self._admitting:
            run = self.run(run_id)
            if not run.live:
                if run.record.ending is RunState.FINISHED:
                    raise _not_now(
                        f"{run_id} has finished. Raise its max_steps and submit it with --resume."
                    )
                self._require_capacity()
                run.start()
        run.resume()
        return run

    def delete(self, run_id: str) -> bool:
        """Gives whether the run had a folder of its own, which is gone too."""
        with self._admitting:
            run = self.run(run_id)
            if run.live or not run.record.ending:
                raise _not_now(f"{run.run_id} is active. Stop it first.")
            try:
                if had_folder := run.owns_folder and run.folder.path.exists():
                    self._remove_folder(run)
                self._records.forget(run.record)
            except OSError as error:
                failure = describe_failure(error, run.folder.path)
                raise _not_now(f"Cannot delete {failure} Then delete the run again.") from None
            self._runs = {key: each for key, each in self._runs.items() if each is not run}
        self.uploads.remove_unused()
        log.info("The run was deleted.", extra={"run": run.run_id})
        return had_folder

    def _remove_folder(self, run: ManagedRun) -> None:
        folder = run.folder
        for other in self.runs():
            if other is not run and _needs(other, folder):
                raise _not_now(
                    f"{other.run_id} uses the checkpoints of {run.run_id}. Stop it first."
                )
        if folder.path.is_symlink():
            raise _not_now(f"{folder.path} is a link. Remove it, and what it leads to, by hand.")
        for config in folder.path.glob("*/**/configuration.yaml"):  # as of `train --run-id a/b`
            raise _not_now(f"{config.parent} is another run, inside {run.run_id}. Move it first.")
        RunLock(folder).release()  # raises while an `envbridge train` has it
        with_retries(lambda: shutil.rmtree(folder.path))
        while rescue := find_rescue(folder):  # or a new run of that name would be refused
            shutil.rmtree(rescue.path)

    def _named(self, settings: RunSettings) -> RunSettings:
        """As `train` names a run that was given no id."""
        wanted = settings.checkpoint_settings
        if "run_id" in wanted.model_fields_set:
            return settings
        if wanted.resume or (wanted.inference and wanted.initialize_from is None):
            return settings.with_checkpoints(run_id=only_name(self.results))

        def taken(path: Path) -> bool:
            run = self._runs.get(_key(path.name))
            return holds_run(path) or bool(run and run.live)

        name = fresh_name(self.results, DEFAULT_RUN_ID, taken, [run.run_id for run in self.runs()])
        return settings.with_checkpoints(run_id=name, force=False)

    def _load_records(self) -> None:
        for record in self._records.read_all():
            try:
                check_run_id(record.run_id)
                settings = self._in_results_dir(_as_submitted(record))
            except ConfigError as error:
                log.warning("%s is left out: %s", record.run_id, str(error))
                continue
            if folder_of(settings).path.is_dir() or _serves_files(settings, record):
                self._runs[_key(record.run_id)] = self._manage(record, settings, with_history=True)
            else:
                log.info("%s is forgotten, since its folder is gone.", record.run_id)
                self._records.forget(record)

    def _start_own(self, settings: RunSettings, realtime: bool) -> None:
        """Starts the command line's run.

        If it is recorded already, it resumes, even with --force.
        """
        wanted, port = settings.checkpoint_settings, self._options.first_port
        if before := self._runs.get(_key(wanted.run_id)):
            record = before.record
            if _without_start(before.settings) == _without_start(self._in_results_dir(settings)):
                asked_anew = wanted.force and not before.settings.checkpoint_settings.force
                if not asked_anew:
                    before.record = record.model_copy(
                        update={"realtime": realtime, "port": port or record.port}
                    )
                    if record.ending is RunState.FAILED or (
                        record.ending is RunState.STOPPED and wanted.resume
                    ):
                        before.start()
                    elif record.ending:
                        log.info("%s has %s, and stays so.", record.run_id, record.ending)
                    return
            elif not (wanted.force or wanted.inference):
                settings = settings.with_checkpoints(resume=True)
        typed = [settings.config_file] if settings.config_file else []
        self.submit(settings, port, realtime, trusted=True, typed=typed)

    def _manage(self, record: RunRecord, settings: RunSettings, with_history: bool) -> ManagedRun:
        def plan(record: RunRecord, again: bool) -> StartRequest:
            # Check the paths at every start, since links and the allowed folders may have changed.
            return StartRequest(
                starting_point(self._confined(settings, record.trusted), record),
                replace(
                    self._options.games,
                    port=record.port,
                    realtime=record.realtime,
                    outlasts_refusals=True,
                    submitted=True,
                    typed=record.typed,
                ),
                record.paused,
                record.parameters,
                waits_for_predecessor=again,
            )

        run = ManagedRun(record, settings, self._records, plan)
        if with_history and not settings.checkpoint_settings.inference:
            run.keep_summaries(read_summaries(run.folder.summaries))
        return run

    def _in_results_dir(self, settings: RunSettings) -> RunSettings:
        return settings.with_checkpoints(results_dir=str(self._options.allowed.results))

    def _confined(self, settings: RunSettings, trusted: bool) -> RunSettings:
        return (
            self._in_results_dir(settings) if trusted else confine(settings, self._options.allowed)
        )

    def _require_capacity(self) -> None:
        if self._closed:
            raise ServiceError(StatusCode.UNAVAILABLE, "The service is stopping.")
        if (count := sum(run.live for run in self.runs())) >= self._options.most_runs:
            raise ServiceError(
                StatusCode.RESOURCE_EXHAUSTED,
                f"{count} runs are going already. Stop one, or raise the service's --max-runs.",
            )

    def _choose_port(self, asked: int, before: ManagedRun | None) -> int:
        """A stopped run keeps its port, so that its games never connect to another run."""
        host, first = self._options.games.host, self._options.first_port
        others = [run.record for run in self.runs() if run is not before]
        if asked:
            if asked not in _PORTS:
                raise ConfigError(f"Choose a port from {_PORTS[0]} to {_PORTS[-1]}, not {asked}.")
            if any(record.port == asked and not record.ending for record in others):
                raise PortInUseError(asked)
            return free_port(asked, host)
        held = {record.port for record in others if record.ending is not RunState.FINISHED}
        candidates = list(range(first, _PORTS.stop)) if first else [0] * 10
        for candidate in [before.record.port, *candidates] if before else candidates:
            with suppress(PortInUseError):
                if candidate not in held and (port := free_port(candidate, host)) not in held:
                    return port
        raise EnvbridgeError("No port is free for the run. Name one with --port.")


def _as_submitted(record: RunRecord) -> RunSettings:
    """The recorded settings. `force` and `resume` are passed as flags, as they were given."""
    with suppress(yaml.YAMLError, KeyError, TypeError):  # parse_config says what is wrong
        given = yaml.safe_load(record.config)["checkpoint_settings"]
        flags = {key: given[key] for key in ("force", "resume", "resume_from") if given.get(key)}
        return parse_config(record.config, record.run_id, **flags)
    return parse_config(record.config, record.run_id)


def _key(run_id: str) -> str:
    """Windows and macOS take names that differ only in case for the same folder."""
    return run_id.casefold()


def _serves_files(settings: RunSettings, record: RunRecord) -> bool:
    """Served from `init_path`, a run has no folder."""
    return settings.checkpoint_settings.inference and not record.ending


def _needs(run: ManagedRun, folder: RunFolder) -> bool:
    """An active run reads the one that it starts from whenever a new behavior appears."""
    earlier = earlier_run(run.settings.checkpoint_settings)
    behaviors = [each for _, each in all_behaviors(run.settings)]
    paths = [earlier and earlier.path, *(each.init_path for each in behaviors)]
    inside = (Path(path).resolve().is_relative_to(folder.path) for path in paths if path)
    return run.live and any(inside)


def _not_now(message: str) -> ServiceError:
    return ServiceError(StatusCode.FAILED_PRECONDITION, message)


def _without_start(settings: RunSettings) -> str:
    return dump_config(settings.with_checkpoints(resume=False, force=False))


def _exists(message: str) -> ServiceError:
    return ServiceError(StatusCode.ALREADY_EXISTS, message)
