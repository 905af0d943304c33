"""What the Godot adapter tells the trainer, so that a model can be written for the plugin.

The plugin knows actions by name, and reads a model's output in the order that the game declares
them. That order travels in a behavior's action descriptions, as in "godot discrete 3 jump".
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from envbridge_protos.specs import ActionSpec

# Ends the name of a sensor that the game sends as one number, and the adapter spreads out.
ONE_HOT = " (one-hot)"

_DESCRIPTION = re.compile(r"godot (continuous|discrete) ([1-9][0-9]{0,8}) (.+)")


class NamedAction(NamedTuple):
    name: str
    discrete: bool
    size: int  # components, or choices


def describe(actions: Sequence[NamedAction]) -> list[str]:
    return [
        f"godot {'discrete' if a.discrete else 'continuous'} {a.size} {a.name}" for a in actions
    ]


def read_descriptions(descriptions: Sequence[str], spec: ActionSpec) -> list[NamedAction] | None:
    """None unless these are an adapter's, and add up to `spec`."""
    matches = filter(None, map(_DESCRIPTION.fullmatch, descriptions))
    actions = [NamedAction(match[3], match[1] == "discrete", int(match[2])) for match in matches]
    distinct = len({action.name for action in actions}) == len(descriptions)
    return actions if actions and distinct and action_spec(actions) == spec else None


def action_spec(actions: Sequence[NamedAction]) -> ActionSpec:
    """Ordered by name, so that a policy outlives a change in the order of declaration."""
    return ActionSpec(
        sum(action.size for action in actions if not action.discrete),
        tuple(action.size for action in sorted(actions) if action.discrete),
    )


def columns(actions: Sequence[NamedAction]) -> dict[str, slice]:
    """Where each action lies among the continuous values, or among all branches' choices."""
    places, used = {}, {False: 0, True: 0}
    for name, discrete, size in sorted(actions):
        places[name] = slice(used[discrete], used[discrete] + size)
        used[discrete] += size
    return places
