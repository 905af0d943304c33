"""What a run writes about itself, beside the learner's checkpoints."""

import json
import logging
import sys
import textwrap
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import yaml

from envbridge_server.version import VERSION
from envbridge_trainer.run.league import League
from envbridge_trainer.run.statistics import Summary
from envbridge_trainer.settings import BehaviorSettings, RunSettings, dump_config
from envbridge_trainer.storage.atomic import append_whole, write_atomically
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.training_status import write_training_status
from envbridge_trainer.throttle import Throttle

if TYPE_CHECKING:
    from envbridge_trainer.storage.events import EventFile

log = logging.getLogger(__name__)


class Journal:
    """A write that fails is a warning: training goes on while the user makes room."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._events: dict[str, EventFile] = {}
        self._warnings = Throttle()
        self._started = time.time()

    def write_configuration(self, settings: RunSettings) -> None:
        with self._writing():
            write_atomically(self._folder.configuration, dump_config(settings))

    def warm_up(self) -> None:
        """tensorboardX imports torch. That takes seconds, best spent while the learner starts."""
        import_module("envbridge_trainer.storage.events")

    def begin(self, behavior: str, settings: BehaviorSettings, step: int) -> None:
        from envbridge_trainer.storage.events import EventFile

        text = yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        with self._writing():
            self._events[behavior] = EventFile(self._folder.shelf(behavior).folder, step)
            self._events[behavior].add_text(0, "Hyperparameters", textwrap.indent(text, "    "))

    def write_summary(self, summary: Summary) -> None:
        record = {"behavior": summary.behavior, "step": summary.step, "time": time.time()}
        with self._writing():
            if events := self._events.get(summary.behavior):
                events.add_figures(summary.step, summary.scalars, summary.histograms)
            line = json.dumps(record | {"scalars": summary.scalars}) + "\n"
            append_whole(self._folder.summaries, line.encode())

    def write_snapshots(self, league: League) -> None:
        with self._writing():
            league.write_snapshots()

    def write_status(self, run_state: Mapping[str, Any], league: League) -> None:
        """In this order, the status on disk never names a snapshot that is not there."""
        with self._writing():
            league.write_snapshots()
            write_training_status(self._folder, run_state)
            league.remove_old_snapshots()

    def write_timers(self, seconds: Mapping[str, float], gauges: Mapping[str, float]) -> None:
        """In the form of ML-Agents' timing tree, with our own parts as its branches."""
        total = time.time() - self._started
        tree = {
            "name": "root",
            "gauges": {name: {"value": value} for name, value in gauges.items()},
            "metadata": {
                "timer_format_version": "0.1.0",
                "start_time_seconds": str(int(self._started)),
                "end_time_seconds": str(int(self._started + total)),
                "python_version": sys.version,
                "envbridge_version": VERSION,
            },
            "total": total,
            "count": 1,
            "self": max(0.0, total - sum(seconds.values())),
            "children": {name: {"total": s, "count": 1, "self": s} for name, s in seconds.items()},
        }
        with self._writing():
            write_atomically(self._folder.timers, json.dumps(tree, indent=4))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._warnings.due():
                cause = error.strerror or error
                log.warning("Could not write to %s: %s.", self._folder.path, cause)
