"""Messages between the service and a run's process.

The process also sends log records, its `RunStatus` and each `SummaryRecord`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from grpc import StatusCode

from envbridge_trainer.metrics.status import RunState
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.settings import RunSettings

Control = Literal["pause", "resume", "checkpoint", "switch_checkpoint", "set_parameter"]


@dataclass(frozen=True)
class StartRequest:
    settings: RunSettings  # in inference, with the id of the run that is served
    options: RunOptions
    paused: bool
    parameters: Mapping[str, float]
    waits_for_predecessor: bool  # the run's previous process may still hold its folder and port


@dataclass(frozen=True)
class MethodCall:
    """Calls a method of the run."""

    number: int
    method: Control
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class StopRequest:
    quit_games: bool


@dataclass(frozen=True)
class RunOpened:
    """The run holds its folder and its port."""


@dataclass(frozen=True)
class DiskFull:
    """The run has ended, and holds its last checkpoint in memory until a disk has room."""


@dataclass(frozen=True)
class MethodResult:
    number: int
    code: StatusCode = StatusCode.OK
    error: str = ""


@dataclass(frozen=True)
class RunEnded:
    ending: RunState
    code: StatusCode = StatusCode.OK
    error: str = ""
