"""Turns a submitted config and its flags into settings, as `train` would read them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_trainer.run.naming import only_name
from envbridge_trainer.run.opening import saved_config
from envbridge_trainer.service.confinement import Allowances, check_run_id, locate_start
from envbridge_trainer.service.recordings import KEY, sections_with_recordings
from envbridge_trainer.service.records import RunRecord
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.settings.document import Document, load_document
from envbridge_trainer.settings.flags import START_FLAGS, overridden
from envbridge_trainer.settings.reading import resolve, validate
from envbridge_trainer.storage.names import file_stem

Recorded = Callable[[str], RunRecord | None]  # by run id


def read_submission(
    request: api.SubmitRunRequest,
    uploaded: Mapping[str, Path],
    allowed: Allowances,
    recorded: Recorded,
) -> RunSettings:
    """They are still to be confined."""
    flags = {name: value for name in START_FLAGS if (value := getattr(request, name))}
    flags["set"] = list(request.set)
    document = load_document(
        request.config, file_stem(PureWindowsPath(request.config_name).name or "config")
    )
    if not document.data:
        document = _earlier_config(overridden(None, flags), allowed, recorded) or document
    document = overridden(document, flags)
    for section in sections_with_recordings(document.data):
        section[KEY] = str(uploaded.get(section[KEY], section[KEY]))
    return resolve(document)


def arguments_to_repeat(
    request: api.SubmitRunRequest, settings: RunSettings, recorded: Recorded
) -> list[str]:
    """Those of `runs submit` that a run which carries this one's agent over would have too."""
    wanted = settings.checkpoint_settings
    words = [request.config_name or "CONFIG"] * bool(request.config.strip())
    if not words and wanted.resume and (before := recorded(wanted.run_id)):
        words = [word for word in before.typed if word != "--realtime"]
    for assignment in request.set:
        if not assignment.startswith(("checkpoint_settings.", f"{KEY}=")):
            words += ["--set", assignment]
    return words + ["--realtime"] * request.realtime


def _earlier_config(flags: Document, allowed: Allowances, recorded: Recorded) -> Document | None:
    start = validate(
        replace(flags, data={"checkpoint_settings": flags.data.get("checkpoint_settings")})
    )
    wanted = start.checkpoint_settings
    if not (wanted.resume or wanted.inference):
        return None
    if "run_id" not in wanted.model_fields_set and wanted.initialize_from is None:
        start = start.with_checkpoints(run_id=only_name(allowed.results))
    check_run_id(start.checkpoint_settings.run_id)
    wanted = locate_start(start.checkpoint_settings, allowed)  # before any file is read
    if saved := saved_config(wanted.model_dump(include={*START_FLAGS, "results_dir"})):
        return saved
    if wanted.resume and (record := recorded(wanted.run_id)):  # no game had joined it yet
        document = load_document(record.config, wanted.run_id)
        document.data.pop("checkpoint_settings", None)
        return document
    return None
