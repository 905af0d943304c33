"""Self-play's past policies on disk, each a checkpoint that holds only a policy."""

import time
from collections.abc import Iterable
from pathlib import Path

from envbridge_trainer.interface.messages import Weights
from envbridge_trainer.storage.checkpoint import (
    Checkpoint,
    CheckpointInfo,
    read_checkpoint,
    write_checkpoint,
)
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.names import file_stem


class SnapshotFiles:
    """The folder `run_logs/self_play/`. The run's state says which files are in a pool."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder.logs / "self_play"

    def write(self, weights: Weights, serial: int, step: int, trainer_type: str) -> None:
        info = CheckpointInfo(
            behavior=weights.behavior,
            step=step,
            serial=serial,
            reward=None,
            created=time.time(),
            trainer_type=trainer_type,
            reward_signals=[],
            model_format={},
            blueprint=weights.blueprint,
            run_state={},
        )
        tensors = {f"policy.{name}": tensor for name, tensor in weights.tensors.items()}
        write_checkpoint(self._path(weights.behavior, serial), Checkpoint(info, tensors))

    def read(self, behavior: str, serial: int) -> Weights:
        """Raises `EnvbridgeError` if the file is missing or damaged."""
        checkpoint = read_checkpoint(self._path(behavior, serial))
        return Weights(behavior, 0, checkpoint.info.blueprint, checkpoint.part("policy"))

    def keep_only(self, wanted: Iterable[tuple[str, int]]) -> None:
        """Takes (behavior, serial). Files that a crash left half written go too."""
        paths = {self._path(behavior, serial) for behavior, serial in wanted}
        for path in set(self._folder.glob("*.safetensors*")) - paths:
            path.unlink()

    def _path(self, behavior: str, serial: int) -> Path:
        return self._folder / f"{file_stem(behavior)}-{serial}.safetensors"
