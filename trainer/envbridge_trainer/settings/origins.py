"""Where each of a run's settings was given."""

from dataclasses import dataclass, field

from envbridge_trainer.settings.document import Document
from envbridge_trainer.settings.errors import KeyPath


@dataclass(frozen=True)
class Origins:
    # Left out of comparisons: settings with equal values are equal, wherever they were written.
    document: Document | None = field(default=None, compare=False)

    def locate(self, path: KeyPath) -> str:
        return self.document.locate(path) if self.document else ".".join(map(str, path))
