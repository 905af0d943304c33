"""What goes wrong with settings, and how to suggest the fix."""

import difflib
from collections.abc import Iterable

from envbridge_protos.errors import EnvbridgeError

KeyPath = tuple[str | int, ...]


class ConfigError(EnvbridgeError):
    """A config file or a flag cannot be used as it is."""


class SettingError(ValueError):
    """Raised inside a model. `at` leads from that model to the key at fault."""

    def __init__(self, message: str, *at: str | int) -> None:
        super().__init__(message)
        self.at: KeyPath = at


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that is spelled most like `word`, whatever the case."""
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:100].casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or all of them when none is near."""
    choices = list(choices)
    match = nearest(word, choices)
    return f"Did you mean '{match}'?" if match else f"Choose from: {', '.join(choices)}."


def quoted(value: object) -> str:
    """A user's value, short and without control characters, for use in a message."""
    if isinstance(value, dict):
        return "a map"
    if isinstance(value, list | tuple):
        return "a list"
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
