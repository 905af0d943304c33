"""Finds the model that a download asks for, and says which one that is."""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.metrics.scores import Estimate
from envbridge_trainer.metrics.status import RunStatus, Scored
from envbridge_trainer.results.results import Results
from envbridge_trainer.settings import ConfigError
from envbridge_trainer.storage.checkpoint_dir import CheckpointDir, StoredCheckpoint, Which
from envbridge_trainer.storage.names import file_stem

# A save writes the checkpoint and then its model, and a download may come between the two.
_ATTEMPTS = 5
_PAUSE_SECONDS = 0.1


class NoModelError(EnvbridgeError):
    """The run has no such model."""


class BusyModelError(EnvbridgeError):
    """The model cannot be read now, and another try may succeed."""


class OfferedModel(Scored):
    behavior: str
    step: int
    latest: bool = False
    best: bool = False
    shipped: bool = False  # it is the one for the game, as `<Behavior>.onnx` is
    steps_behind: int = 0  # that the behavior has trained since
    served_step: int | None = None  # of the checkpoint that a run in inference mode uses


class Download(NamedTuple):
    info: OfferedModel
    file_name: str
    data: bytes


def offered_models(results: Results, run: RunStatus, behavior: str) -> list[OfferedModel]:
    """The latest and the best checkpoint, if they have a model."""
    if of_mlagents := _mlagents_model(results, behavior):
        return [of_mlagents[0]]
    # The page asks every second.
    directory = CheckpointDir(results.folder.checkpoints(behavior).folder, cache_headers=True)
    found = directory.find(None), directory.find("best")
    return [_describe(results, run, directory, each) for each in found if each and _has_model(each)]


def read_model(
    results: Results, run: RunStatus, behavior: str, which: Which, as_checkpoint: bool = False
) -> Download:
    """Never falls back on another checkpoint's model. It changes nothing in the run."""
    if which is None and not as_checkpoint and (of_mlagents := _mlagents_model(results, behavior)):
        with suppress(OSError):
            return Download(of_mlagents[0], f"{behavior}.onnx", of_mlagents[1].read_bytes())
    directory = _directory_of(results, behavior)
    for _ in range(_ATTEMPTS):
        kind: type[EnvbridgeError] = NoModelError
        if (stored := directory.find(which)) is None:
            fault = f"has no {which or 'numbered'} checkpoint yet"
            if isinstance(which, int):
                fault = f"has no checkpoint of step {which}"
            break
        fault = f"has no model for its checkpoint of step {stored.info.step}. See the run's log"
        try:
            if _has_model(stored) and not stored.path.is_symlink():
                path = stored.path if as_checkpoint else stored.model
                data = path.read_bytes()  # at once, as Windows cannot replace an open file
                info = _describe(results, run, directory, stored)
                if directory.find(which) == stored:
                    return Download(info, _file_name(directory, stored, which) + path.suffix, data)
                fault, kind = "is being saved. Try again", BusyModelError
        except OSError as error:
            fault = f"cannot be read from {stored.model.name}: {error.strerror}. Try again"
            kind = BusyModelError
        time.sleep(_PAUSE_SECONDS)
    labels = [str(each.info.step) for each in directory.kept() if _has_model(each)]
    choices = ", ".join(labels + ["best"] * _has_model(directory.best())) or "none"
    raise kind(f"{directory.folder.name} {fault}. Checkpoints with a model: {choices}.")


def _mlagents_model(results: Results, behavior: str) -> tuple[OfferedModel, Path] | None:
    save = results.mlagents_saves().get(behavior)
    if save is None or save.model is None or save.model.is_symlink():
        return None
    score = results.curves.score(behavior, save.step)
    if score is None and save.reward is not None:
        score = Estimate(mean=save.reward)
    info = OfferedModel(behavior=behavior, step=save.step, latest=True, shipped=True, score=score)
    return info, save.model


def _directory_of(results: Results, behavior: str) -> CheckpointDir:
    """`behavior` may also be the escaped name of its folder, or empty if there is only one."""
    trained = {each.folder.name: each for each in results.folder.trained_dirs()}
    if not behavior and len(trained) == 1:
        (behavior,) = trained
    if directory := trained.get(file_stem(behavior)) or trained.get(behavior):
        return directory
    if not trained:
        raise NoModelError(f"{results.run_id} has no model yet. One comes with each checkpoint.")
    kind = NoModelError if behavior else ConfigError
    raise kind(f"Name one of the behaviors that have a model: {', '.join(trained)}.")


def _file_name(directory: CheckpointDir, stored: StoredCheckpoint, which: Which) -> str:
    if which is None:
        return directory.folder.name
    return f"{directory.folder.name}{'-best' * (which == 'best')}-{stored.info.step}"


def _describe(
    results: Results, run: RunStatus, directory: CheckpointDir, stored: StoredCheckpoint
) -> OfferedModel:
    info = OfferedModel(
        behavior=stored.info.behavior,
        step=stored.info.step,
        latest=stored == directory.find(None),
        best=stored == directory.best(),
        shipped=stored == directory.shipped(),
        score=results.score_at(stored.info),
        **results.rating_at(stored.info),
    )
    if behavior := run.behavior(info.behavior):
        if run.inference:
            info.served_step = behavior.checkpoint_step
        else:
            info.steps_behind = max(0, behavior.step - info.step)
    return info


def _has_model(stored: StoredCheckpoint | None) -> bool:
    return stored is not None and stored.model.is_file() and not stored.model.is_symlink()
