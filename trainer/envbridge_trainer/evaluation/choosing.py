"""Finds the run and the checkpoints that a user names. It only reads: the run may be training."""

from pathlib import Path

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.storage.checkpoint import Checkpoint, read_checkpoint
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.shelf import Kept, Shelf, Which


def find_run(run: str, results_dir: Path) -> RunFolder:
    """By its id or by its folder. A checkpoint's file stands for the run that it lies in."""
    if is_checkpoint_file(run):
        return RunFolder(Path(run).resolve().parent.parent)
    for path in (results_dir / run, Path(run)):
        if path.is_dir() and RunFolder(path).holds_training():
            return RunFolder(path)
    others = sorted(path.parent.name for path in results_dir.glob("*/configuration.yaml"))
    raise EnvbridgeError(
        f"Neither {results_dir / run} nor {run} holds a trained run. Give a run's id or folder, "
        f"or check --results-dir. Runs in {results_dir}: {', '.join(others[:20]) or 'none'}."
    )


def is_checkpoint_file(run: str) -> bool:
    return run.lower().endswith(".safetensors")


def choose_checkpoints(
    run: str, results_dir: Path, which: Which, behavior: str | None = None
) -> dict[str, Checkpoint]:
    """By behavior. Empty for a run of ML-Agents', which holds none of ours.

    Behaviors save at different steps. So a step must be one behavior's exactly, and the others
    give their last checkpoint up to it.
    """
    if is_checkpoint_file(run):
        if which is not None:
            raise EnvbridgeError(f"{run} is a checkpoint already. Leave out --checkpoint.")
        if not Path(run).is_file():
            raise EnvbridgeError(f"The checkpoint {run} was not found.")
        checkpoint = read_checkpoint(Path(run))
        require_behavior(behavior, [checkpoint.info.behavior], run)
        return {checkpoint.info.behavior: checkpoint}
    folder = find_run(run, results_dir)
    shelves = {_behavior_of(shelf): shelf for shelf in folder.shelves() if shelf.has_checkpoints()}
    if behavior is not None and shelves:
        require_behavior(behavior, list(shelves), folder.path)
        shelves = {behavior: shelves[behavior]}
    chosen = {name: _choose(name, shelf, which) for name, shelf in shelves.items()}
    if isinstance(which, int) and chosen and all(k.info.step != which for k in chosen.values()):
        raise _no_such_checkpoint(shelves, which)
    return {name: read_checkpoint(kept.path) for name, kept in chosen.items()}


def require_behavior(behavior: str | None, known: list[str], where: object) -> None:
    if behavior is not None and behavior not in known:
        raise EnvbridgeError(
            f"{where} has no behavior {behavior!r}. It has {', '.join(map(repr, known))}."
        )


def _behavior_of(shelf: Shelf) -> str:
    readable = shelf.best() or next(iter(shelf.kept()), None)
    if readable is None:
        raise EnvbridgeError(f"Every checkpoint in {shelf.folder} is damaged. Restore one.")
    return readable.info.behavior


def _choose(name: str, shelf: Shelf, which: Which) -> Kept:
    kept = shelf.kept()
    if which == "best":
        chosen = shelf.best()
    elif which is None:
        chosen = kept[-1] if kept else shelf.best()
    else:
        earlier = [each for each in kept if each.info.step <= which]
        chosen = max(earlier, key=lambda each: each.info.step, default=None)
    if chosen is None:
        raise _no_such_checkpoint({name: shelf}, which)
    return chosen


def _no_such_checkpoint(shelves: dict[str, Shelf], which: Which) -> EnvbridgeError:
    offers = []
    for name, shelf in shelves.items():
        labels = [str(kept.info.step) for kept in shelf.kept()] + ["best"] * bool(shelf.best())
        offers.append(f"{name} has {', '.join(labels)}.")
    return EnvbridgeError(f"There is no checkpoint for --checkpoint {which}. {' '.join(offers)}")
