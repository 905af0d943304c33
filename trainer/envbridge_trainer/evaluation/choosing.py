"""Finds the run and the checkpoints that a user names. It only reads: the run may be training."""

import logging
from pathlib import Path
from typing import Literal

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.storage.checkpoint import Checkpoint, read_checkpoint
from envbridge_trainer.storage.checkpoint_dir import CheckpointDir, Which
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.sources import refuse_sb3_checkpoint

log = logging.getLogger(__name__)

# What --checkpoint takes. None is the checkpoint whose model is `<Behavior>.onnx`.
Wanted = Which | Literal["last"]


def find_run(run: str, results_dir: Path) -> RunFolder:
    """Finds a run by its id, its folder, or the path of one of its checkpoints."""
    if is_checkpoint_file(run):
        holder = Path(run).resolve().parent
        above = RunFolder(holder.parent.parent)
        return above if holder == above.opponents else RunFolder(holder.parent)
    for path in (results_dir / run, Path(run)):
        if path.is_dir() and RunFolder(path).holds_training():
            return RunFolder(path)
    for path in (results_dir / run, Path(run)):
        refuse_sb3_checkpoint(path)
        if path.is_file():
            raise EnvbridgeError(
                f"{path} is neither a run's folder nor a .safetensors checkpoint. An .onnx model "
                "can be given to `eval` and `inspect`, and a .pt to `train --set init_path=FILE`."
            )
    others = sorted(path.parent.name for path in results_dir.glob("*/configuration.yaml"))
    raise EnvbridgeError(
        f"Neither {results_dir / run} nor {run} holds a trained run. Give a run's id or folder, "
        f"or check --results-dir. Runs in {results_dir}: {', '.join(others[:20]) or 'none'}."
    )


def is_checkpoint_file(run: str) -> bool:
    return run.lower().endswith(".safetensors")


def choose_checkpoints(
    run: str, results_dir: Path, which: Wanted, behavior: str | None = None
) -> dict[str, Checkpoint]:
    """The chosen checkpoint of each behavior. Empty for an ML-Agents run."""
    if is_checkpoint_file(run):
        if which is not None:
            raise EnvbridgeError(f"{run} is a checkpoint already. Leave out --checkpoint.")
        if not Path(run).is_file():
            raise EnvbridgeError(f"The checkpoint {run} was not found.")
        checkpoint = read_checkpoint(Path(run))
        require_behavior(behavior, [checkpoint.info.behavior], run)
        if not checkpoint.info.model_format:
            checkpoint = _completed_snapshot(checkpoint, find_run(run, results_dir))
        return {checkpoint.info.behavior: checkpoint}
    folder = find_run(run, results_dir)
    if not folder.trained_dirs():
        return {}
    if behavior is not None and not folder.checkpoints(behavior).has_checkpoints():
        require_behavior(
            behavior, sorted({s.info.behavior for s in folder.stored_checkpoints()}), run
        )
    if which is None:
        directories = folder.trained_dirs() if behavior is None else [folder.checkpoints(behavior)]
        chosen = list(filter(None, map(_shipped, directories)))
    else:
        chosen = folder.load(None if which == "last" else which, "--checkpoint", behavior)
    return {each.info.behavior: each for each in chosen}


def _shipped(directory: CheckpointDir) -> Checkpoint | None:
    shipped, best = directory.shipped(), directory.best()
    ships_best = bool(shipped and best and shipped.path == best.path)
    if checkpoint := directory.load_shipped():
        info = checkpoint.info
        # `load` passes over a damaged one.
        taken, other = (
            ("best", "last") if ships_best and best and info == best.info else ("last", "best")
        )
        advice = f" --checkpoint {other} takes the {other} one." if best else ""
        log.info(
            "%s: taking its %s checkpoint, of step %d.%s", info.behavior, taken, info.step, advice
        )
    return checkpoint


def _completed_snapshot(snapshot: Checkpoint, folder: RunFolder) -> Checkpoint:
    """A self-play snapshot holds only a policy. Its run's checkpoints have what a game needs."""
    directory = folder.checkpoints(snapshot.info.behavior)
    if nearest := directory.candidates(snapshot.info.step) or directory.kept():
        return snapshot.with_info(
            **nearest[0].info.model_dump(include={"model_format", "environment", "run_state"})
        )
    log.warning(
        "This self-play snapshot is not in its run's folder, so its engine is not known. It is "
        "taken to be for Unity's package 2.0 or later."
    )
    return snapshot.with_info(model_format={"engine": "unity", "version": 3})


def require_behavior(behavior: str | None, known: list[str], where: object) -> None:
    if behavior is not None and behavior not in known:
        raise EnvbridgeError(
            f"{where} has no behavior {behavior!r}. It has {', '.join(map(repr, known))}."
        )
