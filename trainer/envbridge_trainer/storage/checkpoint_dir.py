"""One behavior's checkpoints and models."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.storage.atomic import PARTIAL_SUFFIX, remove, write_atomically
from envbridge_trainer.storage.checkpoint import (
    Checkpoint,
    CheckpointInfo,
    DamagedCheckpointError,
    HeldCheckpointError,
    read_checkpoint,
    read_info,
    write_checkpoint,
)

log = logging.getLogger(__name__)

Which = int | Literal["best"] | None  # a step, the best, or the one saved last

_SUFFIX = ".safetensors"


def parse_which(text: str) -> Which:
    """Reads a step or "best", as a user types it."""
    if text == "best":
        return "best"
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise EnvbridgeError(f"Give a checkpoint's step or 'best', not {text!r}.")
    return int(text)


def replay_files(path: Path) -> tuple[Path, Path]:
    """The replay buffer's file, and the one that is written while another program holds that."""
    return path, path.with_stem(f"{path.stem}-newer")


class StoredCheckpoint(NamedTuple):
    path: Path
    info: CheckpointInfo

    @property
    def model(self) -> Path:
        return self.path.with_suffix(".onnx")

    def read_model(self) -> bytes | None:
        return self.model.read_bytes() if self.model.exists() else None


class CheckpointDir:
    """The folder `<Behavior>/`, and the model `<Behavior>.onnx` beside it."""

    def __init__(self, folder: Path, cache_headers: bool = False) -> None:
        """`cache_headers` suits a reader that lists the folder often, and never a writer."""
        self.folder = folder
        self._header = _cached_header if cache_headers else _header
        self.model = folder.with_name(f"{folder.name}.onnx")
        self.replay_buffer = folder / f"last_replay_buffer{_SUFFIX}"
        self._best = self._path("best")
        self._previous_best = self._path("previous-best")

    @property
    def mlagents_checkpoint(self) -> Path:
        """ML-Agents' `checkpoint.pt` or, if that was not kept, its last numbered copy."""
        latest = self.folder / "checkpoint.pt"
        if latest.exists():
            return latest
        steps = {path.stem.rpartition("-")[2]: path for path in self.folder.glob("*-*.pt")}
        return steps.get(max(filter(str.isdecimal, steps), key=int, default=""), latest)

    def kept(self) -> list[StoredCheckpoint]:
        """The readable checkpoints other than the best, oldest first."""
        readable = filter(None, map(self._header, self._numbered()))
        return sorted(readable, key=lambda each: each.info.serial)

    def best(self) -> StoredCheckpoint | None:
        return self._header(self._best)

    def shipped(self) -> StoredCheckpoint | None:
        """The checkpoint whose model is `<Behavior>.onnx`: the latest or, under auto, the best."""
        latest, best = self.find(None), self.best()
        if best is None or not best.model.exists():
            return latest
        newest = latest if latest and latest.info.created >= best.info.created else best
        return best if newest.info.ships_best else latest

    def load_shipped(self) -> Checkpoint | None:
        """As `load`, for the checkpoint of `<Behavior>.onnx`."""
        shipped = self.shipped()
        return self.load("best" if shipped and shipped.path == self._best else None)

    def candidates(self, which: Which) -> list[StoredCheckpoint]:
        """The checkpoints that could serve for `which`, the most suitable first.

        Behaviors save at different steps, so a step means the last checkpoint up to it.
        """
        newest_first, best = self.kept()[::-1], list(filter(None, [self.best()]))
        if isinstance(which, int):
            earlier = [each for each in newest_first if each.info.step <= which]
            return sorted(earlier, key=lambda each: -each.info.step)
        return best + newest_first if which == "best" else newest_first + best

    def find(self, which: Which) -> StoredCheckpoint | None:
        """Exactly the checkpoint that `which` names, with no fallback."""
        if which == "best":
            return self.best()
        return next((each for each in self.kept()[::-1] if which in (None, each.info.step)), None)

    def load(self, which: Which = None) -> Checkpoint | None:
        """Reads the first of `candidates` that is not damaged. None if nothing was ever saved."""
        if not self.has_checkpoints():
            return None
        for path in [*self._numbered(), self._best]:
            with suppress(DamagedCheckpointError):
                read_info(path)  # raises for a held file, which `candidates` would leave out
        if which == "best" and not self.best():
            log.warning("%s has no best checkpoint, so its last one is used.", self.folder)
        for stored in self.candidates(which):
            try:
                return read_checkpoint(stored.path)
            except DamagedCheckpointError as error:
                if not stored.path.exists():  # a run that is training has just replaced it
                    return self.load(which)
                log.warning("%s Trying the one before it.", str(error))
        raise EnvbridgeError(
            f"{self.folder} has no whole checkpoint{'' if which is None else f' for {which}'}. "
            f"Those with a readable header: {', '.join(self.labels()) or 'none'}. "
            "Restore one, or start over with --force."
        )

    def labels(self) -> list[str]:
        """What a user can ask for: the steps, and "best"."""
        return [str(each.info.step) for each in self.kept()] + ["best"] * bool(self.best())

    def next_serial(self) -> int:
        kept = self.kept()
        unread = len(list(self._numbered())) - len(kept)  # a held file may be the newest
        return max((each.info.serial for each in kept), default=0) + unread + 1

    def save(self, checkpoint: Checkpoint, model: bytes | None, keep: int) -> None:
        """Writes a checkpoint, then removes all but the newest `keep`. Below 1, all are kept."""
        path = self._path(checkpoint.info.step)
        if (same_step := _header(path)) and not same_step.info.interim:
            checkpoint = checkpoint.with_info(interim=False)
        self._write(path, checkpoint.with_info(serial=self.next_serial()), model)
        if model is not None:
            level = logging.DEBUG if checkpoint.info.interim else logging.INFO
            log.log(level, "Exported %s", path.with_suffix(".onnx"))
        self._ship()
        kept = self.kept()
        outdated = [each for each in kept[:-1] if each.info.interim]
        if keep > 0 and not checkpoint.info.interim:
            outdated += [each for each in kept if not each.info.interim][:-keep]
        for old in outdated:
            if remove(old.model):  # first, since only its checkpoint leads us to a model
                remove(old.path)

    def save_best(self, checkpoint: Checkpoint, model: bytes | None) -> None:
        self._write(self._best, checkpoint, model)
        if checkpoint.info.ships_best:
            self._ship()

    def set_best_aside(self) -> None:
        """Copies the best checkpoint to `previous-best`.

        Call it before saving a new best from another lesson, whose reward is not comparable.
        """
        if best := self.best():
            with suppress(DamagedCheckpointError):
                self._write(self._previous_best, read_checkpoint(best.path), best.read_model())

    def has_checkpoints(self) -> bool:
        return self._best.exists() or any(self._numbered())

    def event_files(self) -> list[Path]:
        return list(self.folder.glob("events.out.tfevents.*"))

    def own_files(self) -> list[Path]:
        """What envbridge wrote here, as opposed to what the user keeps here."""
        trained_here = self.has_checkpoints() or self.mlagents_checkpoint.exists()
        checkpoints = [*self._numbered(), self._best, self._previous_best]
        paths = [*checkpoints, *(path.with_suffix(".onnx") for path in checkpoints)]
        paths += [*replay_files(self.replay_buffer), *[self.model] * self.has_checkpoints()]
        paths += [p for p in self.event_files() if trained_here or ".envbridge." in p.name]
        return [path for path in paths if path.exists()]

    def remove_partial_files(self) -> None:
        for suffix in (_SUFFIX, ".onnx"):
            for path in self.folder.glob(f"*{suffix}{PARTIAL_SUFFIX}"):
                remove(path)

    def _ship(self) -> None:
        if (stored := self.shipped()) and (model := stored.read_model()) is not None:
            write_atomically(self.model, model)
        elif self.model.exists():
            log.warning("%s is still the model of an earlier checkpoint.", self.model)

    def _numbered(self) -> Iterator[Path]:
        for path in self.folder.glob(f"*{_SUFFIX}"):
            name, _, step = path.stem.rpartition("-")
            if name == self.folder.name and step.isdecimal():
                yield path

    def _path(self, label: int | str) -> Path:
        return self.folder / f"{self.folder.name}-{label}{_SUFFIX}"

    @staticmethod
    def _write(path: Path, checkpoint: Checkpoint, model: bytes | None) -> None:
        write_checkpoint(path, checkpoint, outdates=path.with_suffix(".onnx"))
        if model is not None:
            write_atomically(path.with_suffix(".onnx"), model)


def _header(path: Path) -> StoredCheckpoint | None:
    try:
        return StoredCheckpoint(path, read_info(path))
    except (DamagedCheckpointError, HeldCheckpointError) as error:
        with suppress(OSError):  # a file that is not there is not damaged
            _warn_of_damage(str(error), path.stat().st_mtime_ns)
        return None


def _cached_header(path: Path) -> StoredCheckpoint | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return _header_of_version(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=4096)
def _header_of_version(path: Path, _version: object) -> StoredCheckpoint | None:
    return _header(path)


@lru_cache
def _warn_of_damage(message: str, _version: int) -> None:
    """Warns once for each modification time of a file, since folders are listed often."""
    log.warning("%s It is passed over.", message)
