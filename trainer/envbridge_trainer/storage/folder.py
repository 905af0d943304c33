"""The layout of `<results>/<run id>/`, which follows ML-Agents', and who may write to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.storage.names import file_stem
from envbridge_trainer.storage.shelf import Shelf


class RunInUseError(EnvbridgeError):
    """Another process is writing to the run's folder."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.configuration = path / "configuration.yaml"
        self.logs = path / "run_logs"
        self.training_status = self.logs / "training_status.json"
        self.timers = self.logs / "timers.json"
        self.summaries = self.logs / "summaries.jsonl"

    def shelf(self, behavior: str) -> Shelf:
        return Shelf(self.path / file_stem(behavior))

    def shelves(self) -> list[Shelf]:
        folders = sorted(self.path.iterdir()) if self.path.is_dir() else []
        return [Shelf(folder) for folder in folders if folder.is_dir() and folder != self.logs]

    def holds_training(self) -> bool:
        """A run that no game ever joined leaves a folder, but nothing to lose."""
        return any(
            shelf.has_checkpoints() or shelf.mlagents_checkpoint.exists() or shelf.model.exists()
            for shelf in self.shelves()
        )

    def clear(self) -> None:
        """Removes an earlier run's own files, and nothing else that lies here."""
        for shelf in self.shelves():
            shelf.clear()
        for path in (self.training_status, self.timers, self.summaries):
            path.unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder and holds it. The system frees the lock of a killed process."""
        lock = FileLock(self.logs / "run.lock", timeout=0, thread_local=False)
        try:
            self.logs.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise RunInUseError(
                f"Another envbridge is using {self.path}. Stop it, or choose another --run-id."
            ) from None
        except OSError as error:
            raise EnvbridgeError(
                f"Cannot write to {self.path}: {error.strerror}. "
                "Choose another --results-dir or --run-id."
            ) from None
        try:
            for shelf in self.shelves():
                shelf.remove_partial_files()
            yield
        finally:
            lock.release()
