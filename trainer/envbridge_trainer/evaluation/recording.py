"""Writes what one behavior of one game does as a demonstration."""

import logging
from contextlib import ExitStack
from pathlib import Path

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.demos import DemoWriter
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.steps import BehaviorSteps
from envbridge_server import Game

log = logging.getLogger(__name__)


class DemoRecorder(ExitStack):
    """A file holds one behavior, and games' agent ids collide, so the first to act is recorded."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        if path.exists():
            raise EnvbridgeError(f"{path} exists already. Remove it, or record to another name.")
        self._path = path
        self._writers: dict[tuple[Game, str], DemoWriter] = {}

    def add(self, game: Game, name: str, steps: BehaviorSteps, actions: ActionBuffers) -> None:
        if not self._writers:
            decoder = game.decoder
            first = DemoWriter(
                self._path, name, decoder.specs[name], decoder.action_descriptions[name]
            )
            self._writers[game, name] = self.enter_context(first)
            log.info("Recording %s of %s to %s.", name, game, self._path)
        if writer := self._writers.get((game, name)):
            writer.add(steps.decisions, steps.terminals, actions)
