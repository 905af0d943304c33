"""Checks that a run may use its folder as asked, and loads what it goes on from."""

import argparse
import logging
import os
import random
import re
import shlex
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from envbridge_protos.demos import DemoError, find_demos, read_demo
from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.run.curriculum import Curriculum
from envbridge_trainer.run.naming import fresh_name
from envbridge_trainer.settings import BehaviorSettings, RunSettings
from envbridge_trainer.settings.review import all_behaviors
from envbridge_trainer.storage.checkpoint import Checkpoint, CheckpointInfo
from envbridge_trainer.storage.checkpoint_dir import Which
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.rescue import find_rescue
from envbridge_trainer.storage.sources import (
    Source,
    earlier_run,
    file_source,
    latest_source,
    why_not_loadable,
)
from envbridge_trainer.storage.training_status import read_run_state

log = logging.getLogger(__name__)


def check_run(settings: RunSettings, folder: RunFolder) -> None:
    """Raises unless the run can start. Changes nothing."""
    wanted = settings.checkpoint_settings
    earlier = earlier_run(wanted)
    if earlier and not earlier.holds_training():
        if earlier.path.is_file():
            reason = "is a file. Give its run's folder, or name a checkpoint with init_path."
        else:
            reason = "holds no trained run. Give the id of one in the results folder, or its path."
        reason = why_not_loadable(earlier.path) or f"{earlier.path} {reason}"
        raise EnvbridgeError(f"{_origin(settings, 'initialize_from')}: {reason}")
    if wanted.resume and not (folder.path.is_dir() or find_rescue(folder)):
        raise EnvbridgeError(
            f"{_origin(settings, 'resume_from', 'resume')}: there is no run to resume in "
            f"{folder.path}. Check --run-id and --results-dir, or start a new run without it."
        )
    init_paths = {key: each.init_path for key, each in all_behaviors(settings) if each.init_path}
    if wanted.inference:
        if not (earlier or folder.holds_training() or init_paths):
            raise EnvbridgeError(
                f"{_origin(settings, 'inference')} needs a trained run, and {folder.path} holds "
                "none. Check --run-id and --results-dir."
            )
        return
    if earlier and earlier.path.resolve() == folder.path.resolve():
        raise EnvbridgeError(
            f"{_origin(settings, 'initialize_from')} names this very run, whose checkpoints would "
            "be overwritten. Choose another --run-id, or use --resume."
        )
    if wanted.resume:
        return
    for key, each in all_behaviors(settings):
        try:  # now, and not only once a game has joined
            for file in find_demos(os.path.expanduser(each.demo_path)) if each.demo_path else ():  # noqa: PTH111
                read_demo(file)
        except DemoError as error:
            raise EnvbridgeError(f"{settings.origin(*key, 'demo_path')}: {error}") from None
    if not wanted.force and (folder.holds_training() or find_rescue(folder)):
        raise EnvbridgeError(
            f"{folder.path} already holds a run. Go on with it with --resume, overwrite it with "
            "--force, or choose another --run-id."
        )
    replaced = {path.resolve() for path in folder.own_files()}
    for key, path in init_paths.items():
        if Path(path).resolve() in replaced:
            raise EnvbridgeError(
                f"{settings.origin(*key, 'init_path')}: {path} is part of the run that "
                f"{_origin(settings, 'force')} would replace. Copy the file out of that run, or "
                "choose another --run-id."
            )


class RunStart:
    """The checkpoints that a run goes on from, and the seed and run state that they hold."""

    def __init__(
        self, settings: RunSettings, folder: RunFolder, which: Which | Literal["shipped"] = None
    ) -> None:
        """`which` is for inference. A step there need not be exactly that of a checkpoint."""
        wanted = settings.checkpoint_settings
        self._home = Path.cwd()  # what relative paths mean, even if a script changes it later
        self._wanted, self._earlier = wanted, earlier_run(wanted)
        if self._earlier:
            self._earlier = RunFolder(self._home / self._earlier.path)
        # The run whose checkpoints are loaded whole. In inference it may be another one.
        self._folder = folder if wanted.resume else None
        if wanted.inference and not wanted.resume:
            self._folder = self._earlier or folder
        self.checkpoints: list[Checkpoint] = []
        self.run_state: dict[str, Any] = {}
        if self._folder and isinstance(which, int):
            loaded = (directory.load(which) for directory in self._folder.checkpoint_dirs())
            self.checkpoints = list(filter(None, loaded))
        elif self._folder and which == "shipped" and wanted.resume_from is None:
            loaded = (directory.load_shipped() for directory in self._folder.checkpoint_dirs())
            self.checkpoints = list(filter(None, loaded))
        elif self._folder:
            chosen = "best" if which == "best" else wanted.resume_from
            self.checkpoints = self._folder.load(chosen, _origin(settings, "resume_from"))
        if self.checkpoints:
            exact = [each for each in self.checkpoints if each.info.step == wanted.resume_from]
            newest = max(exact or self.checkpoints, key=lambda each: each.info.created)
            self.run_state = newest.info.run_state
        elif self._folder:
            self.run_state = read_run_state(self._folder)
        self.seed: int = settings.env_settings.seed
        if self.seed == -1:
            self.seed = self.run_state.get("seed", random.randrange(10_000))

    def source(self, behavior: str, init_path: str | None) -> Source | None:
        """None means fresh weights. A resumed run's own checkpoint comes before `init_path`."""
        earlier = self._earlier
        if self._folder and (self._wanted.resume or init_path is None):
            directory = self._folder.checkpoints(behavior)
            for checkpoint in self.checkpoints:
                if checkpoint.info.behavior == behavior:
                    return Source(checkpoint, directory.folder, resumes=True)
            if source := latest_source(directory, self._wanted.resume_from):
                return source
        if init_path is not None:
            path = Path(init_path)
            if earlier is not None and path.name == init_path:
                path = earlier.checkpoints(behavior).folder / path
            return file_source(self._home / path)
        if earlier is not None and (source := latest_source(earlier.checkpoints(behavior))):
            return source._replace(resumes=False)
        if searched := self._folder or earlier:
            log.warning("%s has no checkpoint of %s, so it starts fresh.", searched.path, behavior)
        return None

    def with_absolute_demos(self, settings: BehaviorSettings) -> BehaviorSettings:
        """For the learner, which reads demonstrations when a game joins, and at each restart."""

        def anchored(section: Any) -> Any:
            if (path := getattr(section, "demo_path", None)) is None:
                return section
            path = os.path.expanduser(path)  # noqa: PTH111, since pathlib's raises with no home
            return section.model_copy(update={"demo_path": str(self._home / path)})

        signals = {name: anchored(each) for name, each in settings.reward_signals.items()}
        cloning = anchored(settings.behavioral_cloning)
        changes = {"reward_signals": signals, "behavioral_cloning": cloning}
        with_own: BehaviorSettings = anchored(settings)
        return with_own.model_copy(update=changes)


def restore_curriculum(settings: RunSettings, seed: int, state: Mapping[str, Any]) -> Curriculum:
    """A curriculum with the lessons and pinned parameters of a checkpoint's `run_state`."""
    curriculum = Curriculum(settings.environment_parameters, seed, state.get("lessons"))
    for name, value in state.get("overrides", {}).items():
        curriculum.override(name, value)
    return curriculum


def same_task(
    info: CheckpointInfo, run_state: Mapping[str, Any], environment: Mapping[str, Any]
) -> bool:
    """Whether a checkpoint had these lessons and parameters, so that scores can be compared."""
    key = "environment_parameters"
    return info.environment.get(key, environment[key]) == environment[key] and all(
        info.run_state.get(part, {}) == run_state[part] for part in ("lessons", "overrides")
    )


def carry_over_command(settings: RunSettings, typed: Sequence[str], submitted: bool = False) -> str:
    """Starts a new run from this one. `typed` are the arguments of the command that began it."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in "--run-id", "--results-dir", "--initialize-from", "--resume-from", "--demos":
        parser.add_argument(flag)
    for flag in "--resume", "--force", "--inference":
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--env-args", nargs=argparse.REMAINDER)
    known, flags = parser.parse_known_args(typed)
    wanted, config = settings.checkpoint_settings, settings.config_file
    base = re.sub(r"-\d+$", "", wanted.run_id)
    name = fresh_name(Path(wanted.results_dir), base, lambda x: x.exists() or x.name == base)
    words = ["envbridge", "runs", "submit"] if submitted else ["envbridge", "train"]
    words += [config] if config and config not in typed and not submitted else []
    words += ["--initialize-from", wanted.run_id, "--run-id", name]
    if not submitted and Path(wanted.results_dir).resolve() != Path("results").resolve():
        words += ["--results-dir", wanted.results_dir]
    words += flags if known.env_args is None else [*flags, "--env-args", *known.env_args]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def check_own_folder(run: RunFolder, name: str, others: Iterable[str], create: bool) -> None:
    """Raises if two behaviors share a folder, as `Walker` and `walker` do on Windows and macOS."""
    folder = run.checkpoints(name).folder
    if create:
        with suppress(OSError):  # the first save will report it
            folder.mkdir(parents=True, exist_ok=True)
    for other in others:
        with suppress(OSError):
            if folder.samefile(run.checkpoints(other).folder):
                raise EnvbridgeError(
                    f"The behaviors {other!r} and {name!r} would share one folder on this "
                    "disk, and overwrite each other's checkpoints. Rename one of them."
                )


def _origin(settings: RunSettings, *keys: str) -> str:
    """Where the first of these checkpoint settings that has a value was given."""
    given = (key for key in keys if getattr(settings.checkpoint_settings, key) is not None)
    return settings.origin("checkpoint_settings", next(given, keys[-1]))
