"""What a module of this package offers in its `CASES`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Result:
    steps: int
    seconds: float  # from the trainer's first actions
    reached: bool  # false if the step limit came first
    score: float


@dataclass(frozen=True)
class Case:
    name: str
    # (port, seed): plays a scene, to its target or a step limit, against the trainer on that port.
    play: Callable[[int, int], Result]
    # The run's config. It is given a scratch folder, for files such as demonstrations.
    config: Callable[[Path], dict[str, Any]]
    # The same without the method, which should miss the target, and a few words that say so.
    control_config: Callable[[Path], dict[str, Any]] | None = None
    control: str = ""
