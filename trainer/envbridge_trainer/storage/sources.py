"""Finds the checkpoint that a behavior starts from."""

from pathlib import Path
from typing import NamedTuple

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.settings import CheckpointSettings
from envbridge_trainer.storage.checkpoint import Checkpoint, read_checkpoint
from envbridge_trainer.storage.checkpoint_dir import CheckpointDir, Which
from envbridge_trainer.storage.folder import RunFolder


class Source(NamedTuple):
    """A checkpoint of ours, or the path of one that ML-Agents wrote."""

    checkpoint: Checkpoint | Path
    where: Path
    resumes: bool  # whether the step count and the optimizers are restored too


def earlier_run(settings: CheckpointSettings) -> RunFolder | None:
    """The run that `initialize_from` names: by its id, or by its path."""
    if settings.initialize_from is None:
        return None
    path = Path(settings.results_dir) / settings.initialize_from
    if not path.is_dir() and Path(settings.initialize_from).is_dir():
        path = Path(settings.initialize_from)
    return RunFolder(path)


def latest_source(directory: CheckpointDir, which: Which = None) -> Source | None:
    if checkpoint := directory.load(which):
        return Source(checkpoint, directory.folder, resumes=True)
    if directory.mlagents_checkpoint.is_file():
        return Source(directory.mlagents_checkpoint, directory.mlagents_checkpoint, resumes=True)
    return None


def file_source(path: Path) -> Source:
    if not path.is_file():
        raise EnvbridgeError(
            f"init_path: {path} was not found. Name a .safetensors checkpoint, or a .pt that "
            "ML-Agents wrote."
        )
    return Source(path if path.suffix.lower() == ".pt" else read_checkpoint(path), path, False)
