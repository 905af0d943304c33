"""The layout of `<results>/<run id>/`, which follows ML-Agents', and who may write to it."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.storage.checkpoint import Checkpoint
from envbridge_trainer.storage.checkpoint_dir import CheckpointDir, StoredCheckpoint, Which
from envbridge_trainer.storage.names import file_stem


class RunInUseError(EnvbridgeError):
    """Another process is writing to the run's folder."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.configuration = path / "configuration.yaml"
        self.logs = path / "run_logs"
        self.training_status = self.logs / "training_status.json"
        self.lock = self.logs / "run.lock"
        self.log = self.logs / "run.log"
        self.older_log = self.logs / "run-older.log"
        self.timers = self.logs / "timers.json"
        self.report = self.logs / "report.json"
        self.heartbeat = self.logs / "live.json"
        self.episodes = self.logs / "episodes.json"  # of the last `eval`
        self.summaries = self.logs / "summaries.jsonl"
        self.undone_summaries = self.logs / "summaries_undone.jsonl"
        self.opponents = self.logs / "self_play"

    def checkpoints(self, behavior: str) -> CheckpointDir:
        return CheckpointDir(self.path / file_stem(behavior))

    def checkpoint_dirs(self) -> list[CheckpointDir]:
        paths = sorted(self.path.iterdir()) if self.path.is_dir() else []
        return [CheckpointDir(path) for path in paths if path.is_dir() and path != self.logs]

    def trained_dirs(self) -> list[CheckpointDir]:
        """The behaviors' folders that hold a checkpoint of ours."""
        return [each for each in self.checkpoint_dirs() if each.has_checkpoints()]

    def stored_checkpoints(self) -> list[StoredCheckpoint]:
        """Every readable checkpoint of every behavior, the best ones included."""
        return [stored for each in self.checkpoint_dirs() for stored in each.candidates(None)]

    def holds_training(self) -> bool:
        """Whether it holds a checkpoint or a model. A run that no game joined has neither."""
        return any(
            directory.has_checkpoints()
            or directory.mlagents_checkpoint.exists()
            or directory.model.exists()
            for directory in self.checkpoint_dirs()
        )

    def load(self, which: Which, flag: str, behavior: str | None = None) -> list[Checkpoint]:
        """One checkpoint for each behavior, or for the named one. `flag` names `which` in errors.

        At least one behavior must have exactly that checkpoint. The others take their nearest.
        """
        dirs = self.checkpoint_dirs() if behavior is None else [self.checkpoints(behavior)]
        dirs = [each for each in dirs if each.has_checkpoints()]
        if which is not None and not any(each.find(which) for each in dirs):
            offers = [f"{d.folder.name} has {', '.join(d.labels()) or 'none'}." for d in dirs]
            raise EnvbridgeError(
                f"{self.path} has no checkpoint for {flag} {which}. {' '.join(offers)}".strip()
            )
        return [checkpoint for each in dirs if (checkpoint := each.load(which))]

    def newest_save(self) -> float:
        """The Unix time of its newest checkpoint, or 0."""
        return max((each.info.created for each in self.stored_checkpoints()), default=0.0)

    def own_files(self) -> list[Path]:
        """The files that envbridge wrote, which a run with --force removes."""
        logs = self.training_status, self.timers, self.summaries, self.undone_summaries
        saved = [path for each in self.checkpoint_dirs() for path in each.own_files()]
        return [*filter(Path.exists, (*logs, self.report, self.episodes)), *saved]


class RunLock:
    """Creates a run's folder and locks it. The OS releases the lock if the process dies."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._path = folder, folder.lock
        self._made = [each for each in (folder.path, *folder.path.parents) if not each.exists()]
        self._lock = FileLock(self._path, timeout=0, thread_local=False)
        try:
            folder.logs.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            self._identity = self._path.stat()
        except Timeout:
            raise RunInUseError(
                f"Another envbridge is using {folder.path}. Stop it, or choose another --run-id."
            ) from None
        except OSError as error:
            raise EnvbridgeError(
                f"Cannot write to {folder.path}: {error.strerror}. "
                "Choose another --results-dir or --run-id."
            ) from None
        for directory in folder.checkpoint_dirs():
            directory.remove_partial_files()

    def __enter__(self) -> "RunLock":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove_if_unused()

    @property
    def intact(self) -> bool:
        """False once the folder has been moved or deleted."""
        try:
            return os.path.samestat(self._identity, self._path.stat())
        except OSError:
            return False

    def release(self) -> None:
        self._lock.release()

    def remove_if_unused(self) -> None:
        """Releases it, and removes the folders that it made, unless they hold some other file."""
        self.release()
        with suppress(OSError, EnvbridgeError):
            if self._made and self._path.parent.is_dir():
                RunLock(self._folder).release()  # raises if another run has taken it since
                root = self._folder.path
                if all(path.is_dir() or path == self._path for path in root.rglob("*")):
                    shutil.rmtree(root)
                    for parent in self._made[1:]:
                        parent.rmdir()
