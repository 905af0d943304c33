"""Names a run that was given no id: `ppo`, then `ppo-2`, `ppo-3` and so on."""

import logging
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.settings import CheckpointSettings, RunSettings
from envbridge_trainer.storage.folder import RunFolder, RunInUseError, RunLock
from envbridge_trainer.storage.rescue import find_rescue

log = logging.getLogger(__name__)

DEFAULT_RUN_ID: str = CheckpointSettings.model_fields["run_id"].default

Holds = Callable[[Path], bool]


def holds_run(path: Path) -> bool:
    folder = RunFolder(path)
    return folder.holds_training() or find_rescue(folder) is not None


def _was_started(path: Path) -> bool:
    """Also true of a run that was killed before it saved, which may be the one that is meant."""
    return holds_run(path) or RunFolder(path).heartbeat.exists()


def with_run_id(settings: RunSettings) -> RunSettings:
    """Settings that name their run are returned as they are. Only such a run is ever replaced."""
    wanted = settings.checkpoint_settings
    results = Path(wanted.results_dir)
    if "run_id" in wanted.model_fields_set:
        return settings
    if wanted.resume or (wanted.inference and wanted.initialize_from is None):
        return settings.with_checkpoints(run_id=only_name(results))
    if wanted.inference:
        return settings
    name = fresh_name(results, DEFAULT_RUN_ID, lambda path: holds_run(path) or _is_locked(path))
    if name != DEFAULT_RUN_ID:
        log.info("There are earlier runs in %s, so this one is called %s.", results, name)
        if wanted.force:
            log.info("--force replaces only a run that --run-id names.")
    return settings.with_checkpoints(run_id=name, force=False)


def fresh_name(results: Path, base: str, holds: Holds, others: Iterable[str] = ()) -> str:
    """Numbered after the last that is taken, so that a higher number is always a later run.

    `others` are names that may be taken although they have no folder.
    """
    taken = _taken(results, base, holds, others)
    return f"{base}-{max(taken) + 1}" if taken else base


def only_name(results: Path, base: str = DEFAULT_RUN_ID, holds: Holds = _was_started) -> str:
    """The run that a command with no --run-id can mean. Raises if there are several."""
    names = [name for _, name in sorted(_taken(results, base, holds).items(), reverse=True)]
    if len(names) > 1:
        listed = ", ".join(names[:8]) + " and more" * (len(names) > 8)
        raise EnvbridgeError(
            f"{results} holds several runs that were given no name: {listed}. Say which one you "
            f"mean. For the one that was started last, add --run-id {names[0]}"
        )
    return names[0] if names else base


def _taken(results: Path, base: str, holds: Holds, others: Iterable[str] = ()) -> dict[int, str]:
    names, found = {1: base}, list(others)
    with suppress(OSError):
        found += [path.name for path in results.iterdir()]
    for name in found:
        if match := re.fullmatch(rf"{re.escape(base)}-([2-9]|[1-9][0-9]{{1,8}})", name):
            names[int(match[1])] = name
    return {number: name for number, name in names.items() if holds(results / name)}


def _is_locked(path: Path) -> bool:
    folder = RunFolder(path)
    try:
        if folder.lock.exists():
            RunLock(folder).release()
    except EnvbridgeError as error:
        return isinstance(error, RunInUseError)
    return False
