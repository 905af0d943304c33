"""Finds the model that a download asks for, and says which one that is."""

import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from grpc import StatusCode

from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_trainer.service.errors import ServiceError
from envbridge_trainer.storage.checkpoint_dir import CheckpointDir, StoredCheckpoint, Which
from envbridge_trainer.storage.folder import RunFolder

# A save writes the checkpoint and then its model, and a download may come between the two.
_ATTEMPTS = 5
_PAUSE_SECONDS = 0.1


class Download(NamedTuple):
    info: api.ModelInfo
    file_name: str
    data: bytes


class _Checkpoints(NamedTuple):
    """One behavior's."""

    numbered: list[StoredCheckpoint]  # oldest first
    best: StoredCheckpoint | None

    def choose(self, which: Which) -> StoredCheckpoint | None:
        if which == "best":
            return self.best
        matching = [each for each in self.numbered if which in (None, each.info.step)]
        return matching[-1] if matching else None

    def choices(self) -> str:
        labels = [str(each.info.step) for each in self.numbered if _has_model(each)]
        return ", ".join(labels + ["best"] * _has_model(self.best)) or "none"


def offered_models(run: api.Run, folder: RunFolder, behavior: str) -> list[api.ModelInfo]:
    """The latest and the best, where they have a model."""
    checkpoints = _checkpoints(folder.checkpoints(behavior))
    chosen = (checkpoints.choose(None), checkpoints.best)
    return [_describe(run, checkpoints, each) for each in chosen if each and _has_model(each)]


def read_model(run: api.Run, folder: RunFolder, behavior: str, which: Which) -> Download:
    """Never falls back on another checkpoint's model. It changes nothing in the run."""
    directory = _directory_of(run, folder, behavior)
    for _ in range(_ATTEMPTS):
        checkpoints = _checkpoints(directory)
        if (kept := checkpoints.choose(which)) is None:
            wanted = f"checkpoint of step {which}"
            if not isinstance(which, int):
                wanted = f"{which or 'numbered'} checkpoint yet"
            fault, code = f"has no {wanted}", StatusCode.NOT_FOUND
            break
        fault = f"has no model for its checkpoint of step {kept.info.step}. See the service's log"
        code = StatusCode.NOT_FOUND
        try:
            if _has_model(kept):
                data = kept.model.read_bytes()  # at once, as Windows cannot replace an open file
                if _checkpoints(directory).choose(which) == kept:
                    name = _file_name(directory, kept, which)
                    return Download(_describe(run, checkpoints, kept), name, data)
                fault, code = "is being saved. Try again", StatusCode.UNAVAILABLE
        except OSError as error:
            fault = f"cannot be read from {kept.model.name}: {error.strerror}. Try again"
            code = StatusCode.UNAVAILABLE
        time.sleep(_PAUSE_SECONDS)
    raise ServiceError(
        code, f"{directory.folder.name} {fault}. Checkpoints with a model: {checkpoints.choices()}."
    )


def _directory_of(run: api.Run, folder: RunFolder, behavior: str) -> CheckpointDir:
    """By a behavior's name, or by its folder's, which is the same unless it had to be escaped."""
    checkpoint_dirs = {
        each.folder.name: each for each in folder.checkpoint_dirs() if each.has_checkpoints()
    }
    if not behavior and len(checkpoint_dirs) == 1:
        (behavior,) = checkpoint_dirs
    if directory := checkpoint_dirs.get(
        folder.checkpoints(behavior).folder.name
    ) or checkpoint_dirs.get(behavior):
        return directory
    if not checkpoint_dirs:
        message = f"{run.run_id} has no model yet. One comes with each checkpoint."
        raise ServiceError(StatusCode.NOT_FOUND, message)
    raise ServiceError(
        StatusCode.NOT_FOUND if behavior else StatusCode.INVALID_ARGUMENT,
        f"Name one of the behaviors that have a model: {', '.join(checkpoint_dirs)}.",
    )


def _file_name(directory: CheckpointDir, kept: StoredCheckpoint, which: Which) -> str:
    if which is None:
        return directory.model.name
    return f"{directory.folder.name}{'-best' * (which == 'best')}-{kept.info.step}.onnx"


def _describe(run: api.Run, checkpoints: _Checkpoints, kept: StoredCheckpoint) -> api.ModelInfo:
    info = api.ModelInfo(
        behavior=kept.info.behavior,
        step=kept.info.step,
        latest=kept == checkpoints.choose(None),
        best=kept == checkpoints.best,
        mean_reward=kept.info.reward,
    )
    for behavior in run.behaviors:
        if behavior.name != info.behavior:
            continue
        if not run.inference:
            info.steps_behind = max(0, behavior.step - info.step)
        elif behavior.HasField("checkpoint_step"):
            info.served_step = behavior.checkpoint_step
    return info


def _has_model(kept: StoredCheckpoint | None) -> bool:
    return kept is not None and kept.model.is_file() and not kept.model.is_symlink()


def _checkpoints(directory: CheckpointDir) -> _Checkpoints:
    """The page asks every two seconds, so headers are read again only when a file has changed."""
    files = []
    for path in directory.folder.glob("*.safetensors"):
        with suppress(OSError):  # removed meanwhile
            status = path.stat()
            files.append((path.name, status.st_ino, status.st_mtime_ns, status.st_size))
    return _read_headers(directory.folder, frozenset(files))


@lru_cache(maxsize=256)
def _read_headers(folder: Path, _files: frozenset[object]) -> _Checkpoints:
    directory = CheckpointDir(folder)
    return _Checkpoints(directory.kept(), directory.best())
