"""The run's event loop, and what training and inference share: statistics and the curriculum."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from envbridge_protos.errors import EnvbridgeError, ProtocolError
from envbridge_protos.side_channels import StatsAggregationMethod
from envbridge_trainer.acting.behavior_actor import RecordingConfig
from envbridge_trainer.acting.events import (
    ActorEvent,
    DecisionsSampled,
    FirstGameJoined,
    SideChannelData,
    StepsTaken,
)
from envbridge_trainer.algorithms.auto import AutoChoice, choose, reopened
from envbridge_trainer.data import BehaviorFound, TeamPolicies, Weights, describe
from envbridge_trainer.learner.messages import FromLearner
from envbridge_trainer.metrics.progress import BehaviorProgress
from envbridge_trainer.metrics.statistics import Summary
from envbridge_trainer.run.channels import Channels
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.run.start import RunStart, restore_curriculum
from envbridge_trainer.settings import BehaviorSettings, RunSettings
from envbridge_trainer.settings.trainer_types import AUTO
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.sources import Source
from envbridge_trainer.workers.messages import (
    Assign,
    Broadcast,
    Pause,
    RefuseGame,
    Reject,
    SetWelcome,
)
from envbridge_trainer.workers.placement import make_workers

log = logging.getLogger(__name__)

Event = ActorEvent | FromLearner


class Controller(ABC):
    """Polls the workers and the learner, and answers their events with commands.

    It has no thread: whichever thread has news runs `handle_events`. Any thread may call the public
    methods. The others need the lock, which is always taken before a worker's.
    """

    def __init__(
        self, settings: RunSettings, options: RunOptions, folder: RunFolder, start: RunStart
    ) -> None:
        seed = self.seed = start.seed
        self._lock = threading.RLock()  # a user's side channel or listener may call the run
        self._worker_events: deque[ActorEvent] = deque()
        logs = None if settings.checkpoint_settings.inference else folder.logs
        config = options.worker_config(settings, seed, logs)
        self.workers = make_workers(config, options.actors, self.handle_events, options.games)
        self.paused = False
        self._parameters_version = 0
        self.behaviors: dict[str, BehaviorProgress] = {}
        self.ended = threading.Event()
        self.failure: str | None = None
        self.summary_listeners: list[Callable[[Summary], None]] = []
        self.started = time.monotonic()
        self.idle_seconds = 0.0  # paused, or with no game playing
        self._settings, self._options, self._folder, self._start = settings, options, folder, start
        self._settings_by_behavior: dict[str, BehaviorSettings] = {}
        # People are playing a real-time game, so its speed and its window are left alone.
        engine = None if options.realtime else settings.engine_settings
        self._channels = Channels(engine, options.side_channels)
        self.curriculum = restore_curriculum(settings, seed, start.run_state)
        self.workers.send(SetWelcome(self._channels.opening + self.curriculum.side_channel()))

    @property
    def active_seconds(self) -> float:
        return time.monotonic() - self.started - self.idle_seconds

    @abstractmethod
    def start(self) -> None:
        """Called once the ports are open. It may take seconds, for which games are held."""

    @abstractmethod
    def stop(self) -> None:
        """Ends training, and returns once the last saves have been tried."""

    @abstractmethod
    def close(self, seconds: Mapping[str, float]) -> None:
        """Waits until the saves are on some disk. `seconds` says where the time went."""

    def handle_events(self) -> None:
        """The event loop. It returns when no event is left."""
        with self._lock:
            while events := self._poll():
                for event in events:
                    self._handle(event)

    def tick(self) -> None:
        """Called ten times a second."""
        with self._between_events():
            self._send_custom_messages()
            for progress in self.behaviors.values():
                progress.note_early_score(self.active_seconds)

    def set_parameter(self, name: str, value: float) -> None:
        with self._between_events():
            before = self.curriculum.overrides
            self.curriculum.override(name, value)
            if self.curriculum.overrides != before:
                self._send_parameters()
        log.info("Parameter '%s' is now pinned to %g.", name, value)

    def set_paused(self, paused: bool) -> None:
        with self._between_events():
            self.paused = paused
            self.workers.send(Pause(paused))

    def fail(self, message: str) -> None:
        self.failure = self.failure or message
        self.ended.set()

    @contextmanager
    def _between_events(self) -> Iterator[None]:
        """Holds the lock. Earlier events are handled first, and those that result afterwards."""
        with self._lock:
            self.handle_events()
            yield
            self.handle_events()

    def _poll(self) -> Sequence[Event]:
        """The workers' events one at a time, so that training can put the learner's in between."""
        if not self._worker_events:
            self._worker_events.extend(self.workers.poll())
        return [self._worker_events.popleft()] if self._worker_events else ()

    def _handle(self, event: Event) -> None:
        match event:
            case StepsTaken():
                self._on_steps(event)
            case DecisionsSampled() if event.behavior in self.behaviors:  # or it was refused since
                progress = self.behaviors[event.behavior]
                progress.observed.add(event)
                progress.diagnosis.add_sample(event)
            case SideChannelData():
                self._on_side_channel(event)
            case BehaviorFound():
                self._on_behavior(event)
            case FirstGameJoined():
                for progress in self.behaviors.values():
                    progress.scores.note_game_restart()

    def _on_steps(self, taken: StepsTaken) -> None:
        progress = self.behaviors[taken.behavior]
        # Episodes that ended before their worker heard of a new lesson do not count towards it.
        in_lesson = taken.parameters_version in (None, self._parameters_version)
        progress.add(taken, in_lesson)
        if in_lesson:
            self.curriculum.record(progress.name, [outcome.reward for outcome in taken.outcomes])
        if progress.summary_is_due():
            for parameter, lesson in self.curriculum.lessons.items():
                tag = f"Environment/Lesson Number/{parameter}"
                progress.statistics.add(tag, [lesson], StatsAggregationMethod.MOST_RECENT)
            summary = progress.summarize(time.monotonic() - self.started, self.active_seconds)
            self._on_summary(progress, summary)
        if advance := self.curriculum.advance({n: c.fraction for n, c in self.behaviors.items()}):
            for parameter in advance.parameters:
                lesson_name = self.curriculum.lesson_name(parameter)
                log.info("Parameter '%s' is now in lesson '%s'.", parameter, lesson_name)
            self._send_parameters(advance.reset)

    def _on_side_channel(self, event: SideChannelData) -> None:
        try:
            statistics = self._channels.receive(event.data)
        except ProtocolError as error:
            self.workers.send(RefuseGame(event.game, str(error)))
            return
        for tag, entries in statistics.items():
            for progress in self.behaviors.values():
                for value, method in entries:
                    progress.statistics.add_from_game(tag, value, method)
        self._send_custom_messages()

    def _on_behavior(self, found: BehaviorFound) -> None:
        name = found.behavior
        log.info("Connected new behavior %s, with %s.", name, describe(found.spec))
        try:
            settings, recipe = self._behavior_settings(name), None
            source = self._start.source(name, settings.init_path)
            settings = reopened(settings, found, source)
            if settings.trainer_type == AUTO:
                choice = choose(settings, found, source, self._options.sync)
                settings, recipe = choice.settings, choice.recipe
                self._on_choice(choice, found)
            self.behaviors[name] = BehaviorProgress(name, found.spec, settings, recipe)
            self._begin(self.behaviors[name], found, source)
        except EnvbridgeError as error:
            self._reject(name, str(error))

    @abstractmethod
    def _on_choice(self, choice: AutoChoice, found: BehaviorFound) -> None:
        """`trainer_type: auto` has chosen a new behavior's settings."""

    @abstractmethod
    def _begin(
        self, progress: BehaviorProgress, found: BehaviorFound, source: Source | None
    ) -> None:
        """Starts a new behavior. This must lead to `_assign` or `_reject`, now or later."""

    def _send_custom_messages(self) -> None:
        if data := self._channels.outgoing():
            self.workers.send(Broadcast(data))

    def _send_parameters(self, reset: bool = False) -> None:
        for each in self.behaviors.values():
            each.begin_lesson(reset)
        parameters = self.curriculum.side_channel()
        self._parameters_version += 1
        self.workers.send(SetWelcome(self._channels.opening + parameters, self._parameters_version))
        self.workers.send(Broadcast(parameters, reset))

    def _behavior_settings(self, name: str) -> BehaviorSettings:
        """Looked up once, since the lookup may warn."""
        if name not in self._settings_by_behavior:
            self._settings_by_behavior[name] = self._settings.behavior(name)
        return self._settings_by_behavior[name]

    def _on_summary(self, progress: BehaviorProgress, summary: Summary) -> None:
        log.info("%s", summary.line())
        for listener in self.summary_listeners:
            listener(summary)

    def _assign(
        self,
        progress: BehaviorProgress,
        weights: Weights,
        graph: bytes | None,
        recording: RecordingConfig | None,
        teams: TeamPolicies | None = None,
    ) -> None:
        progress.summarized_at = self.active_seconds
        deterministic = progress.settings.network_settings.deterministic
        # A match is rated once it is over for the whole group.
        groups = progress.credits_groups or teams is not None
        name, spec = progress.name, progress.spec
        self.workers.send(
            Assign(name, spec, weights, graph, deterministic, groups, recording, teams)
        )

    def _reject(self, name: str, message: str) -> None:
        self.behaviors.pop(name, None)
        self.workers.send(Reject(name, message))
        if not (self.behaviors or self._options.outlasts_refusals):
            self.fail(message)
