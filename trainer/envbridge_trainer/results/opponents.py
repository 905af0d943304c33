"""The snapshots that self-play has kept in a run's folder."""

from pathlib import Path
from typing import NamedTuple

from envbridge_trainer.metrics.scores import Estimate
from envbridge_trainer.storage.checkpoint import read_info
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.opponents import OpponentFiles, pool_state


class KeptOpponent(NamedTuple):
    path: Path  # a checkpoint that holds only a policy
    step: int
    rating: Estimate  # it has no error if version 0.1.0 gave it, whose ratings only ever rose


def kept_opponents(folder: RunFolder, behavior: str) -> list[KeptOpponent]:
    """From weak to strong, as of the last checkpoint. Empty without self-play."""
    latest, files = folder.checkpoints(behavior).find(None), OpponentFiles(folder)
    if latest is None or (pool := pool_state(latest.info.run_state, behavior)) is None:
        return []
    kept = [
        KeptOpponent(path, read_info(path).step, Estimate(mean=elo, error=pool.errors.get(serial)))
        for serial, elo in pool.snapshots.items()
        if (path := files.path(behavior, serial)).is_file()
    ]
    return sorted(kept, key=lambda each: each.rating.mean)
