"""One behavior's checkpoints and models."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.storage.atomic import PARTIAL_SUFFIX, write_atomically
from envbridge_trainer.storage.checkpoint import (
    Checkpoint,
    CheckpointInfo,
    DamagedCheckpointError,
    read_checkpoint,
    read_info,
    write_checkpoint,
)

log = logging.getLogger(__name__)

Which = int | Literal["best"] | None  # a step, the best, or the one saved last

_SUFFIX = ".safetensors"


class Kept(NamedTuple):
    path: Path
    info: CheckpointInfo

    @property
    def model(self) -> Path:
        return self.path.with_suffix(".onnx")


class Shelf:
    """The folder `<Behavior>/`, and the model `<Behavior>.onnx` beside it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model = folder.with_name(f"{folder.name}.onnx")
        self.mlagents_checkpoint = folder / "checkpoint.pt"
        self.replay_buffer = folder / f"last_replay_buffer{_SUFFIX}"
        self._best = self._path("best")

    def kept(self) -> list[Kept]:
        """The readable checkpoints other than the best, oldest first."""
        found = []
        for path in self._numbered():
            with suppress(DamagedCheckpointError):
                found.append(Kept(path, read_info(path)))
        return sorted(found, key=lambda kept: kept.info.serial)

    def best(self) -> Kept | None:
        with suppress(DamagedCheckpointError):
            return Kept(self._best, read_info(self._best))
        return None

    def load(self, which: Which = None) -> Checkpoint | None:
        """None if nothing was ever saved. A damaged one gives way to the one before it.

        Behaviors save at different steps, so a step means the last checkpoint up to it.
        """
        if not self.has_checkpoints():
            return None
        for path in self._candidates(which):
            try:
                return read_checkpoint(path)
            except DamagedCheckpointError as error:
                log.warning("%s Trying the one before it.", str(error))
        steps = ", ".join(str(kept.info.step) for kept in self.kept()) or "none"
        raise EnvbridgeError(
            f"{self.folder} has no whole checkpoint{'' if which is None else f' for {which}'}. "
            f"Steps with a readable header: {steps}. Restore one, or start over with --force."
        )

    def next_serial(self) -> int:
        return max((kept.info.serial for kept in self.kept()), default=0) + 1

    def save(self, checkpoint: Checkpoint, model: bytes | None, keep: int) -> None:
        """Nothing old is removed until the new one is whole. `keep` below 1 keeps all."""
        path = self._path(checkpoint.info.step)
        self._write(path, checkpoint, model)
        if model is not None:
            log.info("Exported %s", path.with_suffix(".onnx"))
            write_atomically(self.model, model)
        for old in self.kept()[:-keep] if keep > 0 else ():
            old.model.unlink(missing_ok=True)
            old.path.unlink(missing_ok=True)

    def save_best(self, checkpoint: Checkpoint, model: bytes | None) -> None:
        self._write(self._best, checkpoint, model)

    def has_checkpoints(self) -> bool:
        return self._best.exists() or any(self._numbered())

    def event_files(self) -> list[Path]:
        return list(self.folder.glob("events.out.tfevents.*"))

    def clear(self) -> None:
        """Removes what envbridge wrote here, and nothing else."""
        trained_here = self.has_checkpoints() or self.mlagents_checkpoint.exists()
        if self.has_checkpoints():
            self.model.unlink(missing_ok=True)
        for path in [*self._numbered(), self._best]:
            path.with_suffix(".onnx").unlink(missing_ok=True)
            path.unlink(missing_ok=True)
        self.replay_buffer.unlink(missing_ok=True)
        for path in self.event_files():
            if trained_here or ".envbridge." in path.name:  # else the folder is a user's own
                path.unlink()

    def remove_partial_files(self) -> None:
        for suffix in (_SUFFIX, ".onnx"):
            for path in self.folder.glob(f"*{suffix}{PARTIAL_SUFFIX}"):
                path.unlink()

    def _candidates(self, which: Which) -> Iterator[Path]:
        kept = self.kept()
        if which == "best" and self._best.exists():
            yield self._best
        if isinstance(which, int):
            earlier = [k for k in kept if k.info.step <= which]
            yield from (k.path for k in sorted(earlier, key=lambda k: -k.info.step))
            return
        # One with no readable header has no known place in the order, but deserves its warning.
        yield from sorted(set(self._numbered()) - {k.path for k in kept})
        yield from (k.path for k in reversed(kept))
        if which != "best" and self._best.exists():
            yield self._best

    def _numbered(self) -> Iterator[Path]:
        for path in self.folder.glob(f"*{_SUFFIX}"):
            name, _, step = path.stem.rpartition("-")
            if name == self.folder.name and step.isdecimal():
                yield path

    def _path(self, label: int | str) -> Path:
        return self.folder / f"{self.folder.name}-{label}{_SUFFIX}"

    @staticmethod
    def _write(path: Path, checkpoint: Checkpoint, model: bytes | None) -> None:
        write_checkpoint(path, checkpoint)
        if model is not None:
            write_atomically(path.with_suffix(".onnx"), model)
