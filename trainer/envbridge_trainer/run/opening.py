"""Checks that a run may use its folder as asked, and reads what an earlier run left there."""

from typing import Any

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.settings import CheckpointSettings, RunSettings
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.shelf import Kept
from envbridge_trainer.storage.sources import earlier_run
from envbridge_trainer.storage.training_status import read_run_state


def check_run(settings: RunSettings, folder: RunFolder) -> None:
    """Raises unless the run can start. Changes nothing."""
    wanted = settings.checkpoint_settings
    if earlier := earlier_run(wanted):
        _check_earlier_run(earlier, folder, wanted)
    if wanted.resume and not folder.path.is_dir():
        raise EnvbridgeError(
            f"There is no run to resume in {folder.path}. "
            "Check --run-id and --results-dir, or leave out --resume to start a new one."
        )
    if wanted.resume_from is not None:
        _chosen_checkpoint(folder, wanted)
    if wanted.inference:
        behaviors = [*settings.behaviors.values(), settings.default_settings]
        if not (earlier or folder.holds_training() or any(b and b.init_path for b in behaviors)):
            raise EnvbridgeError(
                f"--inference needs a trained run, and {folder.path} holds none. "
                "Check --run-id and --results-dir."
            )
    elif not (wanted.resume or wanted.force) and folder.holds_training():
        raise EnvbridgeError(
            f"{folder.path} already holds a run. Go on with it with --resume, overwrite it with "
            "--force, or choose another --run-id."
        )


def earlier_state(settings: CheckpointSettings, folder: RunFolder) -> dict[str, Any]:
    """The lessons and pinned parameters to go on with."""
    if not (settings.resume or settings.inference):
        return {}
    if settings.resume_from is not None:
        return _chosen_checkpoint(folder, settings).info.run_state
    if (state := read_run_state(folder)) is not None:
        return state
    saved = [kept.info for shelf in folder.shelves() for kept in shelf.kept()]
    return max(saved, key=lambda info: info.created).run_state if saved else {}


def _check_earlier_run(earlier: RunFolder, folder: RunFolder, wanted: CheckpointSettings) -> None:
    if not earlier.holds_training():
        raise EnvbridgeError(
            f"--initialize-from: {earlier.path} holds no trained run. "
            "Give the id of one in the results folder, or its path."
        )
    if not wanted.inference and earlier.path.resolve() == folder.path.resolve():
        raise EnvbridgeError(
            "--initialize-from names this very run, whose checkpoints would be overwritten. "
            "Choose another --run-id, or use --resume."
        )


def _chosen_checkpoint(folder: RunFolder, settings: CheckpointSettings) -> Kept:
    kept = [each for shelf in folder.shelves() for each in shelf.kept()]
    choices: dict[int | str, Kept] = {each.info.step: each for each in kept}
    if best := next(filter(None, (shelf.best() for shelf in folder.shelves())), None):
        choices["best"] = best
    if settings.resume_from not in choices:
        raise EnvbridgeError(
            f"{folder.path} has no checkpoint for --resume-from {settings.resume_from}. "
            f"It has: {', '.join(map(str, choices)) or 'none'}."
        )
    return choices[settings.resume_from]
