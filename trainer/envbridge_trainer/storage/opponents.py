"""Self-play's past policies on disk, each a checkpoint that holds only a policy."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat, ValidationError

from envbridge_trainer.storage.atomic import remove
from envbridge_trainer.storage.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.names import file_stem


class PoolState(BaseModel):
    """One behavior's part of self-play's state, which every checkpoint has."""

    elo: FiniteFloat
    error: FiniteFloat | None = None  # the standard error; ML-Agents' and 0.1.0's ELO has none
    snapshots: dict[int, FiniteFloat] = {}  # the rating of each, by serial
    errors: dict[int, FiniteFloat] = {}
    best: int | None = None  # the snapshot of the best checkpoint
    games_since_best: FiniteFloat = 0.0
    # For ML-Agents' schedule. In 0.1.0 the window was all snapshots, and is None.
    window: list[int] | None = None
    since_snapshot: int = 0
    since_team_change: int = 0


def pool_state(run_state: Mapping[str, Any], behavior: str) -> PoolState | None:
    try:
        return PoolState.model_validate(run_state["self_play"]["behaviors"][behavior])
    except (KeyError, ValidationError):
        return None


class OpponentFiles:
    """The folder `run_logs/self_play/`. The run's state says which files are in a pool."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder.opponents

    def write_missing(self, snapshots: Iterable[Checkpoint]) -> None:
        """A serial is never used twice, so a file that exists has the right content."""
        for snapshot in snapshots:
            if not (path := self.path(snapshot.info.behavior, snapshot.info.serial)).exists():
                write_checkpoint(path, snapshot)

    def last_serial(self, behavior: str) -> int:
        names = (path.stem.rpartition("-") for path in self._folder.glob("*.safetensors"))
        own = (n for name, _, n in names if name == file_stem(behavior) and n.isdecimal())
        return max(map(int, own), default=0)

    def read(self, behavior: str, serial: int) -> Checkpoint:
        """Raises `EnvbridgeError` if the file is missing or damaged."""
        return read_checkpoint(self.path(behavior, serial))

    def keep_only(self, run_states: Iterable[Mapping[str, Any]]) -> None:
        """Removes half-written files, and snapshots that none of `run_states` refers to."""
        wanted = {
            self.path(behavior, int(serial))
            for state in run_states
            for behavior, pool in state.get("self_play", {}).get("behaviors", {}).items()
            for serial in pool.get("snapshots", ())
        }
        for path in set(self._folder.glob("*.safetensors*")) - wanted:
            remove(path)

    def path(self, behavior: str, serial: int) -> Path:
        return self._folder / f"{file_stem(behavior)}-{serial}.safetensors"
