"""Decides which checkpoint a run's process starts from, at first and after a restart."""

import logging
from pathlib import Path

from envbridge_trainer.service.records import RunRecord
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.storage.checkpoint_dir import Which
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.sources import earlier_run

log = logging.getLogger(__name__)


def folder_of(settings: RunSettings) -> RunFolder:
    """Where its checkpoints are. A run in inference mode may serve those of another."""
    wanted = settings.checkpoint_settings
    served = earlier_run(wanted) if wanted.inference else None
    return served or RunFolder(Path(wanted.results_dir) / wanted.run_id)


def checkpoint_times(folder: RunFolder) -> list[float]:
    return [each.info.created for each in folder.stored_checkpoints()]


def starting_point(settings: RunSettings, record: RunRecord) -> RunSettings:
    """The submitted settings, changed to resume once the run has saved a checkpoint of its own."""
    folder = folder_of(settings)
    if settings.checkpoint_settings.inference:
        return settings.with_checkpoints(
            results_dir=str(folder.path.parent),
            run_id=folder.path.name,
            initialize_from=None,
            resume_from=_still_kept(record.served, folder),
        )
    if set(checkpoint_times(folder)) <= set(record.inherited):
        return settings
    settings = settings.with_checkpoints(resume=True, resume_from=None, force=False)
    earlier = earlier_run(settings.checkpoint_settings)
    if earlier and not earlier.holds_training():
        return settings.with_checkpoints(initialize_from=None)
    return settings


def _still_kept(which: Which, folder: RunFolder) -> Which:
    """`which`, or the nearest earlier step if that checkpoint has been removed since."""
    if not isinstance(which, int):
        return which
    found = [stored for each in folder.checkpoint_dirs() for stored in each.candidates(which)]
    step = max((stored.info.step for stored in found), default=None)
    if step is None:
        log.warning("%s keeps no checkpoint up to step %d. Serving its newest.", folder.path, which)
    return step
