"""What a command gives its page to show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from envbridge_trainer.metrics.status import RunStatus
from envbridge_trainer.storage.folder import RunFolder

Action = Literal["pause", "resume", "save", "stop"]


class OwnRun(Protocol):
    """A run that the page's process controls."""

    @property
    def run_id(self) -> str: ...

    @property
    def folder(self) -> RunFolder: ...

    def status(self, detailed: bool, /) -> RunStatus: ...

    def pause(self) -> None: ...

    def resume(self) -> None: ...

    def checkpoint(self) -> None: ...

    def stop(self) -> None: ...


@dataclass(frozen=True)
class PageSource:
    results: Path
    own_runs: Callable[[], Sequence[OwnRun]] = tuple
    metrics: Callable[[], bytes] | None = None
    restart: Callable[[str], object] | None = None  # of a run that has stopped or failed, by its id
    healthy: Callable[[], bool] | None = None  # for /healthz
