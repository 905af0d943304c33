"""How the learner limits the rate at which actors take steps."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Credits:
    """For one behavior. The totals count from the start of the run's process."""

    behavior: str
    wanted: int  # total steps that actors may send before they are throttled
    earned: float  # while throttled, actors take one step for each unit by which this grows
    grain: int  # actors send this many steps at once, and may be as many steps ahead
