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
    kept = [
        each
        for directory in folder.checkpoint_dirs()
        for each in (*directory.kept(), directory.best())
    ]
    return [each.info.created for each in kept if each]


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
    if not isinstance(which, int):
        return which
    steps = [kept.info.step for directory in folder.checkpoint_dirs() for kept in directory.kept()]
    step = max((step for step in steps if step <= which), default=None)
    if step is None:
        log.warning("%s keeps no checkpoint up to step %d. Serving its newest.", folder.path, which)
    return step
