"""Finds the model that a download asks for, and says which one that is."""

import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from grpc import StatusCode

from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_trainer.service.errors import ServiceError
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.shelf import Kept, Shelf, Which

# A save writes the checkpoint and then its model, and a download may come between the two.
_ATTEMPTS = 5
_PAUSE_SECONDS = 0.1


class Download(NamedTuple):
    info: api.ModelInfo
    file_name: str
    data: bytes


class _Checkpoints(NamedTuple):
    """One behavior's."""

    numbered: list[Kept]  # oldest first
    best: Kept | None

    def choose(self, which: Which) -> Kept | None:
        if which == "best":
            return self.best
        matching = [each for each in self.numbered if which in (None, each.info.step)]
        return matching[-1] if matching else None

    def choices(self) -> str:
        labels = [str(each.info.step) for each in self.numbered if _has_model(each)]
        return ", ".join(labels + ["best"] * _has_model(self.best)) or "none"


def offered_models(run: api.Run, folder: RunFolder, behavior: str) -> list[api.ModelInfo]:
    """The latest and the best, where they have a model."""
    checkpoints = _checkpoints(folder.shelf(behavior))
    chosen = (checkpoints.choose(None), checkpoints.best)
    return [_describe(run, checkpoints, each) for each in chosen if each and _has_model(each)]


def read_model(run: api.Run, folder: RunFolder, behavior: str, which: Which) -> Download:
    """Never falls back on another checkpoint's model. It changes nothing in the run."""
    shelf = _shelf_of(run, folder, behavior)
    for _ in range(_ATTEMPTS):
        checkpoints = _checkpoints(shelf)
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
                if _checkpoints(shelf).choose(which) == kept:
                    name = _file_name(shelf, kept, which)
                    return Download(_describe(run, checkpoints, kept), name, data)
                fault, code = "is being saved. Try again", StatusCode.UNAVAILABLE
        except OSError as error:
            fault = f"cannot be read from {kept.model.name}: {error.strerror}. Try again"
            code = StatusCode.UNAVAILABLE
        time.sleep(_PAUSE_SECONDS)
    raise ServiceError(
        code, f"{shelf.folder.name} {fault}. Checkpoints with a model: {checkpoints.choices()}."
    )


def _shelf_of(run: api.Run, folder: RunFolder, behavior: str) -> Shelf:
    """By a behavior's name, or by its folder's, which is the same unless it had to be escaped."""
    shelves = {each.folder.name: each for each in folder.shelves() if each.has_checkpoints()}
    if not behavior and len(shelves) == 1:
        (behavior,) = shelves
    if shelf := shelves.get(folder.shelf(behavior).folder.name) or shelves.get(behavior):
        return shelf
    if not shelves:
        message = f"{run.run_id} has no model yet. One comes with each checkpoint."
        raise ServiceError(StatusCode.NOT_FOUND, message)
    raise ServiceError(
        StatusCode.NOT_FOUND if behavior else StatusCode.INVALID_ARGUMENT,
        f"Name one of the behaviors that have a model: {', '.join(shelves)}.",
    )


def _file_name(shelf: Shelf, kept: Kept, which: Which) -> str:
    if which is None:
        return shelf.model.name
    return f"{shelf.folder.name}{'-best' * (which == 'best')}-{kept.info.step}.onnx"


def _describe(run: api.Run, checkpoints: _Checkpoints, kept: Kept) -> api.ModelInfo:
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


def _has_model(kept: Kept | None) -> bool:
    return kept is not None and kept.model.is_file() and not kept.model.is_symlink()


def _checkpoints(shelf: Shelf) -> _Checkpoints:
    """The page asks every two seconds, so headers are read again only when a file has changed."""
    files = []
    for path in shelf.folder.glob("*.safetensors"):
        with suppress(OSError):  # removed meanwhile
            status = path.stat()
            files.append((path.name, status.st_ino, status.st_mtime_ns, status.st_size))
    return _read_headers(shelf.folder, frozenset(files))


@lru_cache(maxsize=256)
def _read_headers(folder: Path, _files: frozenset[object]) -> _Checkpoints:
    shelf = Shelf(folder)
    return _Checkpoints(shelf.kept(), shelf.best())
