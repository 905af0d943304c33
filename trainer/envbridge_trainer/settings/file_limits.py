"""How large a config may be. A file cannot lift its own limits, so the environment sets these."""

import os
from typing import NamedTuple

from envbridge_trainer.settings.errors import ConfigError


class FileLimit(NamedTuple):
    variable: str
    default: int
    highest: int

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, "").strip() or str(self.default)
        if not (text.isdecimal() and len(text) < 20 and 1 <= int(text) <= self.highest):
            raise ConfigError(f"Set {self.variable} to a number from 1 to {self.highest}.")
        return int(text)

    def __str__(self) -> str:
        return f"{self.value:,} ({self.variable})"


SIZE = FileLimit("ENVBRIDGE_CONFIG_SIZE", 1_000_000, 2**30)
VALUES = FileLimit("ENVBRIDGE_CONFIG_VALUES", 50_000, 2**30)
DEPTH = FileLimit("ENVBRIDGE_CONFIG_DEPTH", 32, 128)  # the parser recurses
