"""A behavior's full name on the wire is its name and its team: `Striker?team=1`."""

import re

# Unity escapes nothing, so only the suffix that it adds is taken off. Teams are int32.
_FULL_NAME = re.compile(r"(.*)\?team=(-?[0-9]{1,10})", re.DOTALL)


def split_behavior_name(full: str) -> tuple[str, int]:
    """The name and the team. A bare name, as in old recordings, is in team 0."""
    match = _FULL_NAME.fullmatch(full)
    return (match[1], int(match[2])) if match else (full, 0)


def full_behavior_name(name: str, team: int = 0) -> str:
    return f"{name}?team={team}"
