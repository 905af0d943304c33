"""How the learner limits the rate at which actors take steps."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Credits:
    """For one behavior. The totals count from the start of the run's process."""

    behavior: str
    wanted: int  # total steps that actors may send before they are throttled
    earned: float  # while throttled, actors take one step for each unit by which this grows
    batch: int  # actors send experience in batches of this many steps, and may be one batch ahead
