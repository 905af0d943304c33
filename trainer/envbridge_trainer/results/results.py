"""One run as its folder tells it, whether it has ended, was killed or is still training."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.metrics.heartbeat import read_heartbeat
from envbridge_trainer.metrics.saved_progress import SavedProgress
from envbridge_trainer.metrics.scores import Estimate
from envbridge_trainer.metrics.statistics import ELO_TAG
from envbridge_trainer.metrics.status import BehaviorStatus, RunState, RunStatus, rating_fields
from envbridge_trainer.results.curves import SCORE, Curves
from envbridge_trainer.results.mlagents import LastSave, final_saves, last_save, numbered_files
from envbridge_trainer.settings.differences import flatten, trained_settings
from envbridge_trainer.settings.document import load_document
from envbridge_trainer.settings.reading import read_saved_config
from envbridge_trainer.storage.atomic import version_of
from envbridge_trainer.storage.checkpoint import CheckpointInfo
from envbridge_trainer.storage.checkpoint_dir import CheckpointDir
from envbridge_trainer.storage.events import opened_at, read_hyperparameters
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.names import as_text
from envbridge_trainer.storage.opponents import pool_state

_DEEPEST = 3  # a run id may name subfolders


class Results:
    """A run's folder. Each call reads the present state, so it may be of a run that is training."""

    def __init__(self, path: Path, run_id: str) -> None:
        self.path, self.run_id = path, as_text(run_id)
        self.folder = RunFolder(path)
        self.curves = Curves(self.folder)
        self._settings: tuple[object, dict[str, Any]] = None, {}

    def __repr__(self) -> str:
        return f"Results({str(self.path)!r})"

    @property
    def state(self) -> RunState:
        return self.status().state

    @property
    def behaviors(self) -> list[str]:
        saved = [each.behavior for each in self._newest()]
        return list(dict.fromkeys([*saved, *self.curves.tags(), *self.mlagents_saves()]))

    @property
    def settings(self) -> dict[str, Any]:
        """By dotted key, with each behavior's as it trained. What cannot be read is left out."""
        logs = {
            name: sorted(self.folder.checkpoints(name).event_files()) for name in self.behaviors
        }
        if (version := (version_of(self.folder.configuration), logs)) != self._settings[0]:
            config = None
            with suppress(EnvbridgeError):
                config = read_saved_config(self.folder.configuration)
            logged = {name: _logged_settings(paths) for name, paths in logs.items()}
            if config and isinstance(listed := config.get("behaviors"), dict):
                for name, paths in logs.items():  # a killed ML-Agents leaves an earlier config
                    if logged[name] and opened_at(paths[-1]) > (version[0] or 0) / 1e9:
                        listed.pop(name, None)
            flat, speed = trained_settings(config, logged), "engine_settings.time_scale"
            unity = all(each.model_format.get("engine") == "unity" for each in self._newest())
            if not (unity or speed in flatten(config or {})):  # only Unity is sent the default
                flat.pop(speed, None)
            self._settings = version, flat
        return self._settings[1]

    def score(self, behavior: str | None = None) -> float | None:
        """The mean return of its last episodes, with the group's. None if none has ended."""
        found = self.status().behavior(self._one(behavior))
        return found.mean_reward if found else None

    def history(self, tag: str = SCORE, behavior: str | None = None) -> list[tuple[int, float]]:
        """Each summary's step, and its value of a statistic."""
        name = self._one(behavior)
        if tag != SCORE and tag not in (tags := self.curves.tags().get(name, [])):
            raise EnvbridgeError(f"{name} has no statistic {tag!r}. It has: {', '.join(tags)}.")
        curve = self.curves.curve(name, tag)
        return list(zip(curve.steps.astype(int).tolist(), curve.values.tolist(), strict=True))

    def model(self, behavior: str | None = None, best: bool = False) -> Path:
        """The ONNX file for the game, which under `auto` is the best one. Or else the `best`."""
        directory = self.folder.checkpoints(name := self._one(behavior))
        path: Path | None = directory.model
        if best:
            path = stored.model if (stored := directory.best()) else None
        elif save := self.mlagents_saves().get(name):
            path = save.model
        if path is None or not path.is_file():
            raise EnvbridgeError(f"{self.path} has no {'best ' * best}model of {name} yet.")
        return path

    def mlagents_saves(self) -> dict[str, LastSave]:
        """For each behavior that only ML-Agents has saved."""
        saves: dict[str, LastSave | None] = {}
        with suppress(OSError):
            stems = [each.folder.name for each in self.folder.checkpoint_dirs()]
            ours = {each.folder.name for each in self.folder.trained_dirs()}
            if ours and ours.issuperset(stems):
                return {}
            finals, extents = final_saves(self.folder), self.curves.extents()
            if not ours:  # a run of ours may have other exports there
                stems += [each.stem for each in sorted(self.path.glob("*.onnx")) if not stems]
                stems += [
                    name for name in finals if self.folder.checkpoints(name).folder.name == name
                ]
            for stem in dict.fromkeys(each for each in stems if each not in ours):
                name, directory = as_text(stem), CheckpointDir(self.path / stem)
                saves[name] = last_save(directory, finals.get(name), extents.get(name))
        return {name: save for name, save in saves.items() if save}

    def score_at(self, info: CheckpointInfo) -> Estimate | None:
        """The score of one of its checkpoints. One that competes has a rating instead."""
        saved = SavedProgress.of(info)
        if saved.measure in ("elo", "nothing"):
            return None
        return self._reliable(saved.score, info.behavior, info.step)

    @staticmethod
    def rating_at(info: CheckpointInfo) -> dict[str, Any]:
        """A checkpoint's rating, as the fields of `Scored`."""
        pool = pool_state(info.run_state, info.behavior)
        return rating_fields(pool.elo, pool.error) if pool else rating_fields(None, None)

    def lesson_name(self, parameter: str, number: int) -> str | None:
        """None if the parameter has only one lesson."""
        key = f"environment_parameters.{parameter}.curriculum"
        if not (number or f"{key}.1.name" in self.settings):
            return None
        return str(self.settings.get(f"{key}.{number}.name", number))

    def status(self, live: RunStatus | None = None) -> RunStatus:
        """`live` is from the run's own process. Its files stand in for what that lacks."""
        newest = self._newest()
        status = live or self._last_status(max((each.created for each in newest), default=0.0))
        if status.has_ended:
            status = status.at_rest(status.state, status.reason)
        elif status.replaces:
            return status
        figures = {each.name: each for each in status.behaviors}
        if status.has_ended:
            for name, own in figures.items():
                score = self._reliable(own.score, name, own.step)
                figures[name] = own.model_copy(update={"score": score})
        lessons: dict[str, int] = {}  # of the figures that the files gave
        for info in newest:
            known = figures.get(info.behavior)
            if known is None or (status.has_ended and known.step != info.step):
                figures[info.behavior] = self._saved_figures(info, known, status)
                lessons = info.run_state.get("lessons", {})
        cut_off = status.state in (RunState.KILLED, RunState.ENDED, RunState.FAILED)
        if cut_off or (status.has_ended and not figures):
            # With no last save, the curves may go further than the checkpoints.
            saved = {info.behavior: info.step for info in newest}
            saves, extents = self.mlagents_saves(), self.curves.extents()
            for name in dict.fromkeys([*extents, *saves]):
                step = extents[name].step if name in extents else 0
                if name not in saved or step > saved[name]:
                    known = figures.get(name) or BehaviorStatus(name=name)
                    figures[name] = self._logged_figures(known, step, saves.get(name))
                    lessons = self.curves.lessons(name)
        named = {key: title for key, n in lessons.items() if (title := self.lesson_name(key, n))}
        changes = {
            "run_id": self.run_id,
            "behaviors": tuple(figures.values()),
            "lessons": named if status.state is RunState.KILLED else status.lessons or named,
        }
        return status.model_copy(update=changes)

    def _reliable(self, score: Estimate | None, behavior: str, step: int) -> Estimate | None:
        """Version 0.1.0 stored a bare mean, which after a resume may be of a single episode."""
        if score is None or score.count:
            return score
        saved = [each for each in self._newest() if (each.behavior, each.step) == (behavior, step)]
        if saved and saved[0].progress.get("target_mean") is not None:  # it had all its episodes
            return score
        return self.curves.score(behavior, step) or score

    def _last_status(self, saved_at: float) -> RunStatus:
        beat = read_heartbeat(self.folder)
        if beat and beat.state is not RunState.KILLED:
            return beat
        with suppress(OSError, ValueError):
            final = RunStatus.model_validate_json(self.folder.report.read_bytes())
            if final.has_ended and final.time >= saved_at:  # no later start has saved anything
                return final
        if beat:
            return beat
        # A file's own date is that of its last copy, so times from inside the files come first.
        times = [each.created for each in self.mlagents_saves().values()]
        last = max([saved_at, *times, *(each.time for each in self.curves.extents().values())])
        opened = 0.0
        with suppress(OSError):
            logs = (path for each in self.folder.checkpoint_dirs() for path in each.event_files())
            opened = max(map(opened_at, logs), default=0.0)
        written = version_of(self.folder.configuration) or version_of(self.path) or 0
        started = opened or last or written / 1e9
        reason = "Its folder does not say how it ended."
        if not (saved_at or self.folder.configuration.exists()):
            reason = "Its folder lacks the files that ML-Agents writes at exit. It may still train."
            if self.folder.episodes.exists() and not last:
                reason = "Its folder holds only episodes, which `envbridge eval --keep` wrote."
        return RunStatus(
            state=RunState.ENDED, reason=reason, started=started, time=max(last, started)
        )

    def _saved_figures(
        self, info: CheckpointInfo, reported: BehaviorStatus | None, status: RunStatus
    ) -> BehaviorStatus:
        key, progress = f"behaviors.{info.behavior}", SavedProgress.of(info)
        written = self.settings.get(f"{key}.max_steps")
        wanted = status.expected.get(info.behavior, status.expected.get(""))
        figures = {
            "step": info.step,
            "checkpoint_step": info.step,
            "max_steps": wanted or (written if isinstance(written, int) else None),
            "open_ended": bool(self.settings.get(f"{key}.train_while_improving")),
            "trainer_type": info.trainer_type,
            "score": self.score_at(info),
            "early_scores": progress.early_scores,
            **self.rating_at(info),
            "episodes": progress.episodes,
            "updates": progress.updates,
        }
        return (reported or BehaviorStatus(name=info.behavior)).model_copy(update=figures)

    def _logged_figures(
        self, known: BehaviorStatus, step: int, save: LastSave | None
    ) -> BehaviorStatus:
        """Those at the end of its curves, which is at `step`. A count of 0 is an unknown one."""
        scores, ratings = (self.curves.curve(known.name, tag) for tag in (SCORE, ELO_TAG))
        key, score = f"behaviors.{known.name}", self.curves.score(known.name)
        if score is None and save and save.reward is not None:
            score = Estimate(mean=save.reward)
        limit = self.settings.get(f"{key}.max_steps")
        figures = {
            "step": max(step, save.step if save else 0),
            "checkpoint_step": save.step if save else known.checkpoint_step,
            "max_steps": known.max_steps or (limit if isinstance(limit, int) else None),
            "trainer_type": known.trainer_type or str(self.settings.get(f"{key}.trainer_type", "")),
            "score": None if len(ratings) else score,
            **rating_fields(float(ratings.values[-1]) if len(ratings) else None, None),
            "episodes": int(np.nan_to_num(scores.episodes.sum())),
            "updates": 0,
        }
        return known.model_copy(update=figures)

    def _newest(self) -> list[CheckpointInfo]:
        """Each behavior's last checkpoint."""
        found = []
        with suppress(OSError):
            for each in self.folder.checkpoint_dirs():
                with suppress(EnvbridgeError):  # a newer envbridge's run must not hide the others
                    if stored := CheckpointDir(each.folder, cache_headers=True).candidates(None):
                        found.append(stored[0].info)
        return found

    def _one(self, behavior: str | None) -> str:
        names = self.behaviors
        if behavior in names or (behavior is None and len(names) == 1):
            return behavior or names[0]
        if not names:
            raise EnvbridgeError(f"{self.path} has not trained anything yet.")
        raise EnvbridgeError(f"Name one of the behaviors of {self.path}: {', '.join(names)}.")


def is_run(path: Path) -> bool:
    """ML-Agents writes its config only when it exits, so a behavior's files count too."""
    if _has_logs(path):
        return True
    with suppress(OSError):
        inner = RunFolder(path).checkpoint_dirs()
        # A folder of runs may also hold another program's TensorBoard files.
        return any(map(_has_trained, inner)) and not any(
            _has_logs(each.folder)
            or any(map(_has_trained, RunFolder(each.folder).checkpoint_dirs()))
            for each in inner
        )
    return False


def find_runs(results: Path) -> dict[str, Path]:
    """By run id. `results` may also be one run's own folder."""
    if is_run(results):
        return {as_text(results.resolve().name): results}
    paths = _runs_below(results, _DEEPEST)
    return {as_text(path.relative_to(results).as_posix()): path for path in paths}


def read_run(run: str | os.PathLike[str], results_dir: str | os.PathLike[str]) -> Results:
    """By its id, or by its folder."""
    for path in (Path(results_dir) / run, Path(run)):
        if is_run(path):
            return Results(path, Path(run).as_posix())
    if (name := os.fspath(run)) in (known := find_runs(Path(results_dir))):
        return Results(known[name], name)
    raise EnvbridgeError(
        f"There is no run {name!r}. Give its id or its folder. "
        f"The runs in {results_dir}: {', '.join(list(known)[:20]) or 'none'}."
    )


def _has_logs(path: Path) -> bool:
    folder = RunFolder(path)
    files = folder.configuration, folder.heartbeat, folder.summaries, folder.training_status
    return any(map(os.path.exists, (*files, folder.episodes)))


def _has_trained(directory: CheckpointDir) -> bool:
    saved = directory.has_checkpoints() or directory.mlagents_checkpoint.exists()
    return saved or bool(directory.event_files() or numbered_files(directory))


def _logged_settings(event_files: list[Path]) -> dict[str, Any] | None:
    for path in reversed(event_files):
        with suppress(EnvbridgeError):
            if text := read_hyperparameters(path):
                return load_document(text, str(path), typed=True).data
    return None


def _runs_below(folder: Path, depth: int) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        names = [each.name for each in entries if each.is_dir(follow_symlinks=False)]
        for name in sorted(names):
            if is_run(folder / name):
                yield folder / name
            elif depth > 1 and not name.startswith("."):
                yield from _runs_below(folder / name, depth - 1)
