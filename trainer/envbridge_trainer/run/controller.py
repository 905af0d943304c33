"""What training and inference share: welcoming games, statistics and the curriculum."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.side_channels import StatsAggregationMethod
from envbridge_trainer.acting.behavior_actor import Progress, Recording
from envbridge_trainer.data.shapes import describe
from envbridge_trainer.data.weights import Lineup, Weights
from envbridge_trainer.run.channels import Channels
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.run.progress import BehaviorProgress
from envbridge_trainer.run.start import RunStart, restore_curriculum
from envbridge_trainer.run.statistics import Summary
from envbridge_trainer.settings import BehaviorSettings, RunSettings
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.workers.commands import Assign, Broadcast, Found, Greeting, Pause, Reject
from envbridge_trainer.workers.config import WorkerConfig
from envbridge_trainer.workers.placement import make_actors

log = logging.getLogger(__name__)


class Controller(ABC):
    """The actors' `Listener`. Other threads hold `actors.lock` to call it."""

    def __init__(
        self,
        settings: RunSettings,
        options: RunOptions,
        folder: RunFolder,
        start: RunStart,
        core: int | None = None,
    ) -> None:
        seed = self.seed = start.seed
        logs = None if settings.checkpoint_settings.inference else folder.logs
        self.actors = make_actors(WorkerConfig(settings, options, seed, logs, core=core), self)
        self.paused = False
        self._greetings = 0
        self.behaviors: dict[str, BehaviorProgress] = {}
        self.ended = threading.Event()
        self.failure: str | None = None
        self.summary_listeners: list[Callable[[Summary], None]] = []
        self.started = time.monotonic()
        self._settings, self._options, self._folder, self._start = settings, options, folder, start
        self._settings_by_behavior: dict[str, BehaviorSettings] = {}
        # People are playing a real-time game, so its speed and its window are left alone.
        engine = None if options.realtime else settings.engine_settings
        self._channels = Channels(engine, options.side_channels)
        self.curriculum = restore_curriculum(settings, seed, start.run_state)
        self.actors.send(Greeting(self._channels.opening + self.curriculum.side_channel()))

    @abstractmethod
    def start(self) -> None:
        """Called once the ports are open. It may take seconds, for which games are held."""

    @abstractmethod
    def stop(self) -> None:
        """Begins to save, and does not wait."""

    @abstractmethod
    def close(self, seconds: Mapping[str, float]) -> None:
        """Waits for the saves. `seconds` says where the time went. Called without the lock."""

    @abstractmethod
    def _begin(self, progress: BehaviorProgress, found: Found) -> None:
        """Sees to it that `_assign` or `_refuse` is called for the behavior."""

    def found(self, found: Found) -> None:
        name = found.behavior
        log.info("Connected new behavior %s, with %s.", name, describe(found.spec))
        try:
            self.behaviors[name] = BehaviorProgress(name, found.spec, self._behavior_settings(name))
            self._begin(self.behaviors[name], found)
        except EnvbridgeError as error:
            self._refuse(name, str(error))

    def first_game_joined(self) -> None:
        for progress in self.behaviors.values():
            progress.best.note_game_restart()

    def side_channel(self, data: bytes) -> None:
        for tag, entries in self._channels.receive(data).items():
            for progress in self.behaviors.values():
                for value, method in entries:
                    progress.statistics.add_from_game(tag, value, method)
        self._send_custom_messages()

    def tick(self) -> None:
        """Called ten times a second."""
        self._send_custom_messages()

    def _send_custom_messages(self) -> None:
        if data := self._channels.outgoing():
            self.actors.send(Broadcast(data))

    def progressed(self, name: str, report: Progress) -> None:
        progress = self.behaviors[name]
        # Episodes that ended before their actor heard of a new lesson must not pass that one too.
        in_lesson = report.greeting in (None, self._greetings)
        progress.add(report.steps, report.outcomes, in_lesson)
        if in_lesson:
            self.curriculum.record(name, [outcome.reward for outcome in report.outcomes])
        if progress.summary_is_due():
            for parameter, lesson in self.curriculum.lessons.items():
                tag = f"Environment/Lesson Number/{parameter}"
                progress.statistics.add(tag, [lesson], StatsAggregationMethod.MOST_RECENT)
            self._summarized(progress, progress.summarize(time.monotonic() - self.started))
        if advance := self.curriculum.advance({n: c.fraction for n, c in self.behaviors.items()}):
            for parameter in advance.parameters:
                lesson_name = self.curriculum.lesson_name(parameter)
                log.info("Parameter '%s' is now in lesson '%s'.", parameter, lesson_name)
            self._send_parameters(advance.reset)

    def set_parameter(self, name: str, value: float) -> None:
        before = self.curriculum.overrides
        self.curriculum.override(name, value)
        if self.curriculum.overrides != before:
            self._send_parameters()
        log.info("Parameter '%s' is now pinned to %g.", name, value)

    def set_paused(self, paused: bool) -> None:
        self.paused = paused
        self.actors.send(Pause(paused))

    def fail(self, message: str) -> None:
        self.failure = self.failure or message
        self.ended.set()

    def _send_parameters(self, reset: bool = False) -> None:
        for each in self.behaviors.values():
            each.begin_lesson()
        parameters = self.curriculum.side_channel()
        self._greetings += 1
        self.actors.send(Greeting(self._channels.opening + parameters, self._greetings))
        self.actors.send(Broadcast(parameters, reset))

    def _behavior_settings(self, name: str) -> BehaviorSettings:
        """Looked up once, since the lookup may warn."""
        if name not in self._settings_by_behavior:
            self._settings_by_behavior[name] = self._settings.behavior(name)
        return self._settings_by_behavior[name]

    def _summarized(self, progress: BehaviorProgress, summary: Summary) -> None:
        log.info("%s", summary.line())
        for listener in self.summary_listeners:
            listener(summary)

    def _assign(
        self,
        progress: BehaviorProgress,
        weights: Weights,
        graph: bytes | None,
        recording: Recording | None,
        lineup: Lineup | None = None,
    ) -> None:
        deterministic = progress.settings.network_settings.deterministic
        # A match is rated once it is over for the whole group.
        groups = progress.learns_in_groups or lineup is not None
        name, spec = progress.name, progress.spec
        self.actors.send(
            Assign(name, spec, weights, graph, deterministic, groups, recording, lineup)
        )

    def _refuse(self, name: str, message: str) -> None:
        self.behaviors.pop(name, None)
        self.actors.send(Reject(name, message))
        if not (self.behaviors or self._options.outlasts_refusals):
            self.fail(message)
