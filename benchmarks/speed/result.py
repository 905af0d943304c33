"""What one run of one trainer on one scene yields."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """None where a figure does not apply to the trainer, or the trainer does not tell."""

    steps: int
    steps_per_second: float  # from the first actions on
    score: float | None
    longest_wait_ms: float | None = None
    peak_megabytes: float | None = None
    gradient_steps: int | None = None
    samples: int | None = None
