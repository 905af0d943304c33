"""Keeps a submitted config to the programs, files and limits that the operator allowed."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grpc import StatusCode
from pydantic import BaseModel

from envbridge_protos.limits import Limits
from envbridge_server.builds import find_executable
from envbridge_trainer.service.errors import ServiceError
from envbridge_trainer.settings import CheckpointSettings, ConfigError, EnvSettings, RunSettings
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.names import file_stem


@dataclass(frozen=True)
class Allowances:
    """Folders are absolute, with their links resolved."""

    results: Path
    files: Sequence[Path] = ()
    builds: Sequence[Path] = ()
    env_args: bool = False
    limits: Limits = dataclasses.field(default_factory=Limits)


def check_run_id(run_id: str) -> None:
    if not run_id.isprintable() or file_stem(run_id) != run_id:
        raise ConfigError(
            f"The run id {run_id!r} is not a plain name. Use letters, digits, '-' and '_'."
        )


def confine(settings: RunSettings, allowed: Allowances) -> RunSettings:
    """The same settings with every path absolute, and known to be allowed. Otherwise raises."""
    for name, most in dataclasses.asdict(allowed.limits).items():
        if getattr(settings.limits, name) > most:
            raise _denied(f"limits.{name} may be at most {most:,} on this service.")
    wanted = locate_start(settings.checkpoint_settings, allowed)
    readable = [allowed.results, *allowed.files]
    earlier = wanted.initialize_from

    def within(section: Any, behavior: str | None) -> Any:
        """Checks every key that ends in `_path`, so that settings added later are covered too."""
        if isinstance(section, dict):
            return {key: within(value, behavior) for key, value in section.items()}
        if not isinstance(section, BaseModel):
            return section
        changes = {}
        for key, value in section:
            if key.endswith("_path") and value is not None:
                path = value
                if key == "init_path" and earlier and behavior and Path(value).name == value:
                    path = str(RunFolder(Path(earlier)).checkpoints(behavior).folder / value)
                changed = str(_locate(key, path, readable, "--allow-files"))
            else:
                changed = within(value, behavior)
            if changed != value:  # an updated key counts as given, and `auto` would not choose it
                changes[key] = changed
        return section.model_copy(update=changes)

    return settings.model_copy(
        update={
            "default_settings": within(settings.default_settings, None),
            "behaviors": {name: within(each, name) for name, each in settings.behaviors.items()},
            "env_settings": _confine_builds(settings.env_settings, allowed),
            "checkpoint_settings": wanted,
        }
    )


def locate_start(wanted: CheckpointSettings, allowed: Allowances) -> CheckpointSettings:
    """The run's folder, and the one that it starts from, as `confine` gives them."""
    _locate("run_id", wanted.run_id, [allowed.results], "--results-dir")
    if (earlier := wanted.initialize_from) is not None:
        readable = [allowed.results, *allowed.files]
        earlier = str(_locate("initialize_from", earlier, readable, "--allow-files"))
    changes = {"results_dir": str(allowed.results), "initialize_from": earlier}
    return wanted.model_copy(update=changes)


def _confine_builds(env: EnvSettings, allowed: Allowances) -> EnvSettings:
    if env.env_path is None:
        return env
    # `find_executable` reads a backslash as a slash, and its errors tell what lies there.
    path = _locate("env_path", env.env_path.replace("\\", "/"), allowed.builds, "--allow-builds")
    # The file that runs may have another suffix than the path, and may be a link.
    _locate("env_path", str(find_executable(path)), allowed.builds, "--allow-builds")
    if env.env_args and not allowed.env_args:
        raise _denied(
            "env_args can make a build write anywhere, as -logFile does. Leave them out, or "
            "start the service with --allow-env-args."
        )
    if env.num_envs == "auto" or env.num_envs > allowed.limits.games:
        raise _denied(
            f"num_envs must be a number, and may be at most {allowed.limits.games} on this service."
        )
    # Port 0 gives each build a free one, so that runs cannot collide.
    return env.model_copy(update={"env_path": str(path), "base_port": 0})


def _locate(key: str, given: str, folders: Sequence[Path], flag: str) -> Path:
    """A relative path is looked for in each folder. A refusal tells nothing of what exists."""
    # Check the drive before resolving: on Windows, resolving \\host\share connects to that host.
    spelled = [Path(os.path.normpath(folder / given)) for folder in folders]
    paths = [path for path in spelled if any(path.drive == each.drive for each in folders)]
    try:
        inside = [real for path in paths if _is_inside(real := path.resolve(), folders)]
        found = next((path for path in inside if _exists_with_any_suffix(path)), None)
        path = found or next(iter(inside), None)
        if path is not None and _links_stay_inside(path, folders, set()):
            return path
    except (OSError, RuntimeError, ValueError):  # too long a name, or a loop of links
        pass
    raise _denied(
        f"{key}: {given!r} leads outside the folders that this service allows. "
        f"Its operator sets those with {flag}."
    )


def _exists_with_any_suffix(path: Path) -> bool:
    return path.exists() or any(each.stem == path.name for each in path.parent.glob("*"))


def _is_inside(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _links_stay_inside(path: Path, folders: Sequence[Path], seen: set[Path]) -> bool:
    if path in seen or not path.is_dir():
        return True
    seen.add(path)
    return all(
        _is_inside(real := child.resolve(), folders) and _links_stay_inside(real, folders, seen)
        for child in path.iterdir()
    )


def _denied(message: str) -> ServiceError:
    return ServiceError(StatusCode.PERMISSION_DENIED, message)
