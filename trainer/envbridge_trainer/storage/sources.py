"""Finds the checkpoint that a behavior starts from."""

import zipfile
from contextlib import suppress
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
    carry_over: str = ""  # if it resumes: the command that starts from it once the game has changed


def earlier_run(settings: CheckpointSettings) -> RunFolder | None:
    """The run that `initialize_from` names: by its id, or by its path."""
    if settings.initialize_from is None:
        return None
    path = Path(settings.results_dir) / settings.initialize_from
    if not path.is_dir() and Path(settings.initialize_from).exists():
        path = Path(settings.initialize_from)
    return RunFolder(path)


def latest_source(directory: CheckpointDir, which: Which = None) -> Source | None:
    if checkpoint := directory.load(which):
        return Source(checkpoint, directory.folder, resumes=True)
    if directory.mlagents_checkpoint.is_file():
        return Source(directory.mlagents_checkpoint, directory.mlagents_checkpoint, resumes=True)
    return None


def file_source(path: Path) -> Source:
    """What `init_path` names: a checkpoint or, as old ML-Agents saved it, a behavior's folder."""
    if path.is_dir() and (source := latest_source(CheckpointDir(path))):
        return source._replace(resumes=False)
    if reason := why_not_loadable(path):
        raise EnvbridgeError(f"init_path: {reason}")
    if not path.is_file():
        raise EnvbridgeError(
            f"init_path: {path} was not found. Name a .safetensors checkpoint, or a .pt that "
            "ML-Agents wrote."
        )
    return Source(path if path.suffix.lower() == ".pt" else read_checkpoint(path), path, False)


def find_sb3_checkpoint(path: Path) -> Path | None:
    """`path` if it is a Stable-Baselines3 .zip, or one of those in the folder `path`."""
    for file in filter(Path.is_file, path.glob("*.zip")) if path.is_dir() else [path]:
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            if "_stable_baselines3_version" in archive.namelist():
                return file
    return None


def why_not_loadable(path: Path) -> str | None:
    """Says what `path` is, if it is a kind of trained model that training cannot start from."""
    if file := find_sb3_checkpoint(path):
        return (
            f"{file} is a Stable-Baselines3 checkpoint. Its network differs from envbridge's, "
            "so its weights cannot be loaded. Train from the start."
        )
    if path.is_file() and path.suffix.lower() in (".onnx", ".nn", ".sentis"):
        return (
            f"{path} is an exported model, which a game can play but training cannot start from. "
            "Use the run or the checkpoint that it was exported from."
        )
    return None


def refuse_sb3_checkpoint(path: Path) -> None:
    if file := find_sb3_checkpoint(path):
        raise EnvbridgeError(
            f"{file} is a Stable-Baselines3 checkpoint, which envbridge cannot read. If Godot RL "
            "Agents trained it, export it there with --onnx_export_path: `eval` and `inspect` take "
            "that .onnx file."
        )
