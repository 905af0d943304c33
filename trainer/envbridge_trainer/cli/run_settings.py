"""The settings of the run that a command line names."""

import argparse
import logging

from envbridge_trainer.settings import CheckpointSettings, ConfigError, RunSettings, from_flags
from envbridge_trainer.settings.reading import open_document
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.names import run_path
from envbridge_trainer.storage.rescue import find_rescue
from envbridge_trainer.storage.sources import earlier_run

log = logging.getLogger(__name__)


def run_settings(args: argparse.Namespace) -> RunSettings:
    """With no CONFIG, a run that is resumed or served goes on with the settings that it saved."""
    if args.config is not None or not (args.resume or args.resume_from or args.inference):
        return from_flags(args)
    where = {key: getattr(args, key) for key in ("run_id", "results_dir", "initialize_from")}
    wanted = CheckpointSettings.model_construct(**{k: v for k, v in where.items() if v})
    folder = RunFolder(run_path(wanted.results_dir, wanted.run_id))
    folder = (earlier_run(wanted) if args.inference else find_rescue(folder)) or folder
    if not folder.configuration.is_file():
        if folder.holds_training() and not args.inference:
            raise ConfigError(
                f"{folder.configuration} is missing, so the run's settings are not known. "
                "Name its config: envbridge train CONFIG --resume"
            )
        return from_flags(args)
    log.info("Using the run's own settings, from %s.", folder.configuration)
    document = open_document(folder.configuration)
    document.data.pop("checkpoint_settings", None)  # the folder may have been renamed since
    if args.inference and isinstance(env := document.data.get("env_settings"), dict):
        for key in ("env_path", "env_args", "num_envs"):  # the build that it was trained with
            env.pop(key, None)
    return from_flags(args, document)
