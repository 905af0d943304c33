"""Opens a run. The command line, Python, the fixtures, `tune` and the service all come here."""

import logging
from dataclasses import replace
from pathlib import Path

from envbridge_trainer.engines.choosing import choose_engine
from envbridge_trainer.run.naming import only_name, with_run_id
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.run.run import Run
from envbridge_trainer.settings import ConfigError, RunSettings
from envbridge_trainer.settings.document import Document
from envbridge_trainer.settings.flags import Config, Overrides, overridden, read_settings
from envbridge_trainer.settings.reading import open_document, validate
from envbridge_trainer.settings.unused import without_effect_on_engine
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.names import run_path
from envbridge_trainer.storage.rescue import find_rescue
from envbridge_trainer.storage.sources import earlier_run
from envbridge_trainer.util.logs import show_logs

log = logging.getLogger(__name__)


def open_run(config: Config | RunSettings, overrides: Overrides, options: RunOptions) -> Run:
    """The run holds its folder and its ports. Call its `play`, and close it.

    `RunSettings` are final: they take no overrides, and their run id is never changed.
    """
    if isinstance(config, RunSettings):
        return Run(config, options)
    settings, options = resolve(config, overrides, options)
    return Run(with_run_id(settings), options)


def resolve(
    config: Config, overrides: Overrides, options: RunOptions
) -> tuple[RunSettings, RunOptions]:
    """The settings, and the options with the engine that they call for."""
    if wanted := options.wanted_engine:
        overrides = {**overrides, "env": wanted.env_path(overrides.get("env"))}
    settings = read_settings(saved_config(overrides) if config is None else config, overrides)
    if settings.debug:
        show_logs("stdout", debug=True)
    if wanted:
        settings, engine = choose_engine(settings, wanted, options.realtime)
        options = replace(options, engine=engine, wanted_engine=None)
    for remark in without_effect_on_engine(settings, options.engine.name, options.realtime):
        log.info("%s", remark)
    if options.sync and settings.checkpoint_settings.inference:
        log.info("--sync has no effect, since nothing is learned in inference.")
    return settings, options


def saved_config(overrides: Overrides) -> Document | None:
    """With no config, a run that is resumed or served goes on with the settings that it saved."""
    flags = overridden(None, overrides)
    start = {"checkpoint_settings": flags.data.get("checkpoint_settings")}
    wanted = validate(replace(flags, data=start)).checkpoint_settings
    if not (wanted.resume or wanted.inference):
        return None
    earlier = earlier_run(wanted) if wanted.inference else None
    if "run_id" not in wanted.model_fields_set and earlier is None:
        wanted = wanted.model_copy(update={"run_id": only_name(Path(wanted.results_dir))})
    folder = RunFolder(run_path(wanted.results_dir, wanted.run_id))
    folder = (earlier if wanted.inference else find_rescue(folder)) or folder
    if not folder.configuration.is_file():
        if folder.holds_training() and not wanted.inference:
            raise ConfigError(
                f"{folder.configuration} is missing, so the run's settings are not known. "
                "Name its config: envbridge train CONFIG --resume"
            )
        return None
    log.info("Using the run's own settings, from %s.", folder.configuration)
    document = open_document(folder.configuration)
    document.data.pop("checkpoint_settings", None)  # the folder may have been renamed since
    if wanted.inference and isinstance(env := document.data.get("env_settings"), dict):
        for key in ("env_path", "env_args", "num_envs"):  # the build that it was trained with
            env.pop(key, None)
    return document
