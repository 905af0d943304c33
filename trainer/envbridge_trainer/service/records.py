"""What the service remembers of each run: `<results>/.service/<run id>.json`."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.metrics.status import RunState
from envbridge_trainer.storage.atomic import with_retries, write_atomically
from envbridge_trainer.storage.checkpoint_dir import Which
from envbridge_trainer.storage.folder import RunFolder

log = logging.getLogger(__name__)

STATE_FOLDER = ".service"


class RunRecord(BaseModel):
    format: Literal[1] = 1
    run_id: str
    config: str
    trusted: bool  # from the service's own command line, so `confine` is skipped
    port: int
    realtime: bool
    typed: list[str] = []  # arguments of `runs submit`, to suggest another command
    # Creation times of the checkpoints that were in the folder before this run was submitted.
    inherited: list[float] = []
    paused: bool = False
    parameters: dict[str, float] = {}
    served: Which = None
    ending: RunState | None = None  # finished, stopped or failed
    error: str = ""


class RecordStore:
    """Records are stored outside the runs' folders, since only a run's process writes there."""

    def __init__(self, results: Path) -> None:
        self._folder = results / STATE_FOLDER

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self._folder / "service.lock", timeout=0, thread_local=False)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise EnvbridgeError(
                f"Another service is using {self._folder.parent}. "
                "Stop it, or choose another --results-dir."
            ) from None
        except OSError as error:
            raise self._unwritable(error) from None
        try:
            yield
        finally:
            lock.release()

    def read_all(self) -> Iterator[RunRecord]:
        for path in sorted(self._folder.glob("*.json")):
            try:
                yield RunRecord.model_validate_json(path.read_bytes())
            except (OSError, ValidationError):
                log.warning("%s cannot be read. Submit that run again, with --resume.", path)

    def write(self, record: RunRecord) -> None:
        try:
            write_atomically(self._path(record), record.model_dump_json(indent=2))
        except OSError as error:
            raise self._unwritable(error) from None

    def forget(self, record: RunRecord) -> None:
        with_retries(lambda: self._path(record).unlink(missing_ok=True))
        shutil.rmtree(self.log_holder(record).path, ignore_errors=True)

    def log_holder(self, record: RunRecord) -> RunFolder:
        """For a run in inference mode, which writes nothing to the folder that it serves."""
        return RunFolder(self._folder / "served" / record.run_id)

    def _path(self, record: RunRecord) -> Path:
        return self._folder / f"{record.run_id}.json"

    def _unwritable(self, error: OSError) -> EnvbridgeError:
        return EnvbridgeError(
            f"Cannot write to {self._folder}: {error.strerror}. "
            "Make room there, or choose another --results-dir."
        )
