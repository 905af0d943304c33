"""Writes a training run's files on a thread of its own, so that no game waits for the disk."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.metrics.logger import RunLogger
from envbridge_trainer.metrics.statistics import Summary
from envbridge_trainer.settings import BehaviorSettings
from envbridge_trainer.storage.atomic import describe_failure, remove, version_of, write_atomically
from envbridge_trainer.storage.folder import RunFolder, RunInUseError, RunLock
from envbridge_trainer.storage.opponents import OpponentFiles
from envbridge_trainer.storage.rescue import Rescue
from envbridge_trainer.storage.save import Save
from envbridge_trainer.storage.training_status import write_training_status
from envbridge_trainer.util.throttle import Throttle

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0

_Result = TypeVar("_Result")


class RunWriter:
    """Holds the folder's lock. What an earlier run left is untouched until the first save.

    A checkpoint that cannot be written is kept, copied to a rescue folder, and tried again.
    """

    def __init__(self, folder: RunFolder, lock: RunLock, config: str, replaces: bool) -> None:
        """With `replaces`, the earlier run's files are removed as this run's are saved."""
        self.owns_folder = False  # True once the folder's config and logs are this run's
        self.needs_room = False  # the run has ended, and its state is only in memory
        self._folder, self._lock, self._config = folder, lock, config
        self._written_config: str | None = None
        # The earlier run's files that are still to be removed, and their versions.
        self._outdated = {p: version_of(p) for p in folder.own_files()} if replaces else {}
        self._newest_save = folder.newest_save()
        self._logger = RunLogger(folder)
        self._thread = ThreadPoolExecutor(1, "run writer")
        self._behaviors: list[str] = []
        # Both by behavior and `best`.
        self._written: dict[tuple[str, bool], Save] = {}
        self._unsaved: dict[tuple[str, bool], Save] = {}
        self._rescue = Rescue(folder, config)
        self._rescued = False  # whether the rescue folder holds all that is unsaved
        self._log_warnings, self._save_warnings = Throttle(), Throttle()
        self._error = ""  # of the last save that failed

    @property
    def saved_any(self) -> bool:
        return any(not best for _, best in list(self._written))

    @property
    def has_folder(self) -> bool:
        """Whether the folder is this run's, and is still there."""
        return self.owns_folder and self._lock.intact

    @property
    def in_order(self) -> bool:
        """Whether the folder is this run's, and its last saves got there."""
        return self.has_folder and not self._unsaved

    def begin(self, behavior: str, settings: BehaviorSettings, step: int, at_once: bool) -> None:
        """Logs are written `at_once` into an empty folder, and otherwise from the first save."""

        def begin() -> None:
            self._behaviors.append(behavior)
            self._logger.begin(behavior, settings, step)
            self._write_logs(take_over=at_once)

        self._submit(begin)

    def replace_config(self, config: str) -> None:
        """It is written with the next logs or checkpoint."""

        def swap() -> None:
            self._config = self._rescue.config = config

        self._submit(swap)

    def add_summary(self, summary: Summary) -> None:
        def add() -> None:
            self._logger.add(summary)
            self._write_logs()

        self._submit(add)

    def save(self, save: Save, export: bool = False) -> "Future[str]":
        """The future gives what went wrong, or nothing. `export` makes the model here."""

        def write() -> str:
            self._keep(_with_model(save) if export else save)
            error = self._write_checkpoints()
            if error and self._save_warnings.due():
                log.warning(
                    "%s Earlier checkpoints are untouched.%s", error, self._recovery_advice()
                )
            return error if (save.behavior, save.best) in self._unsaved else ""

        return self._submit(write)

    def save_elsewhere(self, place: Path) -> None:
        """Chooses the folder in which to rescue what cannot be saved. Any thread may call it."""

        def move() -> None:
            self._rescue = Rescue(self._folder, self._config, place)
            if error := self._write_rescue():
                log.warning("%s Give another folder, or free some space.", error)

        self._submit(move)

    def finish(self, seconds: Mapping[str, float], gauges: Mapping[str, float]) -> None:
        """Waits until every checkpoint is on some disk. Raises if that is not the run's own."""
        while self._submit(self._write_checkpoints).result() and not self._rescued:
            if not self.needs_room:
                log.error(
                    "%s Nothing is lost yet: the trained state is in memory, and is saved as soon "
                    "as there is room. Free some space and leave this running.",
                    self._error,
                )
                self.needs_room = True
            time.sleep(_RETRY_SECONDS)
        if self._unsaved:
            raise EnvbridgeError(f"{self._error} Nothing is lost.{self._recovery_advice()}")

        def write_timers() -> None:
            if self.owns_folder:
                with self._logging():
                    self._logger.write_timers(seconds, gauges)

        self._submit(write_timers).result()

    def write_report(self, text: str) -> None:
        """Records how the run has ended, if the folder holds what it has trained."""

        def write() -> None:
            if self.owns_folder and not self._unsaved and self._folder.logs.is_dir():
                with self._logging():
                    write_atomically(self._folder.report, text)

        self._submit(write).result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._logger.close()
        self._lock.release()

    def _submit(self, work: Callable[[], _Result]) -> "Future[_Result]":
        future = self._thread.submit(work)
        future.add_done_callback(_log_exception)
        return future

    def _keep(self, save: Save) -> None:
        """Queues a save. If it replaces an unwritten one, it inherits that one's flags."""
        if waiting := self._unsaved.get((save.behavior, save.best)):
            interim = save.checkpoint.info.interim and waiting.checkpoint.info.interim
            save = replace(
                save,
                checkpoint=save.checkpoint.with_info(interim=interim),
                sets_best_aside=save.sets_best_aside or waiting.sets_best_aside,
            )
        self._unsaved[save.behavior, save.best] = save
        self._rescued = False

    def _write_checkpoints(self) -> str:
        """Returns what went wrong, or nothing."""
        if not self._unsaved:
            return ""
        for key, save in list(self._unsaved.items()):
            try:
                self._restore_folder()
                self._write(_with_time(save))
                del self._unsaved[key]
            except OSError as error:
                self._error = f"Could not save {describe_failure(error, self._folder.path)}"
            except EnvbridgeError as error:
                self._error = f"Could not save. {error}"
                if isinstance(error, RunInUseError) and self._rescue.is_found_on_resume:
                    self._rescue = self._rescue.apart()
        self._write_logs()
        if self._unsaved:
            self._write_rescue()
            return self._error
        self._rescue.remove()
        return ""

    def _write(self, save: Save) -> None:
        if self.owns_folder:
            self._take_over(self._not_yet_saved())
        self._newest_save = max(self._newest_save, save.checkpoint.info.created)
        save.write(self._folder)
        self._written[save.behavior, save.best] = save
        self._take_over(self._not_yet_saved())
        stored = self._folder.stored_checkpoints()
        OpponentFiles(self._folder).keep_only(each.info.run_state for each in stored)
        newest = max(stored, key=lambda each: each.info.created)
        write_training_status(self._folder, newest.info.run_state)

    def _not_yet_saved(self) -> list[str]:
        return [name for name in self._behaviors if (name, False) not in self._written]

    def _take_over(self, spared: list[str]) -> None:
        """Writes the config, and removes the replaced run's files but those of some behaviors."""
        if self._written_config != self._config or not self._folder.configuration.exists():
            write_atomically(self._folder.configuration, self._config)
            self._written_config = self._config
        self.owns_folder = True
        folders = {self._folder.checkpoints(name).folder for name in spared}
        for path, version in list(self._outdated.items()):
            # A behavior's model lies beside its folder, under the same name.
            if folders.isdisjoint((path.parent, path.with_suffix(""))) and (
                version_of(path) != version or remove(path)
            ):
                del self._outdated[path]

    def _write_rescue(self) -> str:
        try:
            saves = [_with_time(save) for save in self._unsaved.values()]
            self._rescue.save(saves, self._outdated)
        except OSError as error:
            self._rescued = False
            return f"Could not save {describe_failure(error, self._rescue.folder.path)}"
        self._rescued = True
        return ""

    def _recovery_advice(self) -> str:
        if not self._rescued:
            return " The next save tries again."
        path = self._rescue.folder.path
        if self._rescue.is_found_on_resume:
            return f" The latest state is in {path}, from where --resume brings it back."
        flags = f'--resume --results-dir "{path.parent}" --run-id "{path.name}"'
        return f" The latest state is in {path}. Go on from it with {flags}."

    def _restore_folder(self) -> None:
        """Makes the run's folder again, if it was moved or deleted."""
        if self._lock.intact:
            return
        lock = RunLock(self._folder)
        try:
            if self._folder.newest_save() > self._newest_save:
                raise RunInUseError(f"{self._folder.path} now holds another run.")
            if self.owns_folder:
                write_atomically(self._folder.configuration, self._config)
            for (behavior, best), save in self._written.items():
                directory = self._folder.checkpoints(behavior)
                if not (directory.best() if best else directory.kept()):
                    save.write(self._folder)
        except BaseException:
            lock.release()
            raise
        log.warning("%s was moved or deleted, so it is made again.", self._folder.path)
        self._lock.release()
        self._lock = lock
        with self._logging():
            self._logger.write_again()

    def _write_logs(self, take_over: bool = False) -> None:
        if take_over or self.owns_folder:
            with self._logging():
                self._restore_folder()
                if not self.owns_folder:
                    self._take_over(spared=[])
                self._logger.flush()

    @contextmanager
    def _logging(self) -> Iterator[None]:
        """A log that cannot be written is only a warning, since the next write catches up."""
        try:
            yield
        except (OSError, EnvbridgeError) as error:
            if self._log_warnings.due():
                path = self._folder.path
                cause = describe_failure(error, path) if isinstance(error, OSError) else error
                log.warning("Could not write the run's logs. %s", cause)


def _with_time(save: Save) -> Save:
    return replace(save, checkpoint=save.checkpoint.with_info(created=time.time()))


def _with_model(save: Save) -> Save:
    from envbridge_trainer.export.formats import export_checkpoint

    with suppress(Exception):  # the export may be what made the learner fail
        return replace(save, model=export_checkpoint(save.checkpoint))
    return save


def _log_exception(future: "Future[_Result]") -> None:
    if not future.cancelled() and (error := future.exception()):
        log.error("The run's files could not be written.", exc_info=error)
