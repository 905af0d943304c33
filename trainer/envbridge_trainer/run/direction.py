"""What training and inference share: welcoming games, statistics and the curriculum."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.side_channels import StatsAggregationMethod
from envbridge_trainer.acting.role import Progress, Recording
from envbridge_trainer.fleet.actors import make_actors
from envbridge_trainer.fleet.posting import Posting
from envbridge_trainer.interface.actors import Assign, Broadcast, Found, Greeting, Pause, Reject
from envbridge_trainer.interface.messages import Lineup, Weights
from envbridge_trainer.run.channels import Channels
from envbridge_trainer.run.course import Course
from envbridge_trainer.run.curriculum import Curriculum
from envbridge_trainer.run.opening import earlier_state
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.run.statistics import Summary
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.shapes import describe
from envbridge_trainer.storage.folder import RunFolder

log = logging.getLogger(__name__)


class Direction(ABC):
    """The actors' `Listener`. Other threads hold `actors.lock` to call it."""

    def __init__(
        self,
        settings: RunSettings,
        options: RunOptions,
        folder: RunFolder,
        seed: int,
        core: int | None = None,
    ) -> None:
        logs = None if settings.checkpoint_settings.inference else folder.logs
        self.actors = make_actors(Posting(settings, options, seed, logs, core=core), self)
        self.paused = False
        self._greetings = 0
        self.courses: dict[str, Course] = {}
        self.ended = threading.Event()
        self.failure: str | None = None
        self.summary_listeners: list[Callable[[Summary], None]] = []
        self.started = time.monotonic()
        self._settings, self._options, self._folder, self._seed = settings, options, folder, seed
        # People are playing a real-time game, so its speed and its window are left alone.
        engine = None if options.realtime else settings.engine_settings
        self._channels = Channels(engine, options.side_channels)
        state = self._earlier_state = earlier_state(settings.checkpoint_settings, folder)
        self.curriculum = Curriculum(settings.environment_parameters, seed, state.get("lessons"))
        for name, value in state.get("overrides", {}).items():
            self.curriculum.override(name, value)
        self.actors.send(Greeting(self._channels.opening + self.curriculum.side_channel()))

    @abstractmethod
    def start(self) -> None:
        """Called once the ports are open. It may take seconds, for which games are held."""

    @abstractmethod
    def stop(self) -> None:
        """Begins to save, and does not wait."""

    @abstractmethod
    def close(self) -> None:
        """Waits for the saves. Called without the lock."""

    @abstractmethod
    def _begin(self, course: Course, found: Found) -> None:
        """Sees to it that `_cast` or `_refuse` is called for the behavior."""

    def found(self, found: Found) -> None:
        name = found.behavior
        log.info("Connected new behavior %s, with %s.", name, describe(found.spec))
        try:
            self.courses[name] = Course(name, found.spec, self._settings.behavior(name))
            self._begin(self.courses[name], found)
        except EnvbridgeError as error:
            self._refuse(name, str(error))

    def side_channel(self, data: bytes) -> None:
        for tag, entries in self._channels.receive(data).items():
            for course in self.courses.values():
                for value, method in entries:
                    course.statistics.add_from_game(tag, value, method)
        self.send_custom_messages()

    def send_custom_messages(self) -> None:
        if data := self._channels.outgoing():
            self.actors.send(Broadcast(data))

    def progressed(self, name: str, progress: Progress) -> None:
        course = self.courses[name]
        # Episodes that ended before their actor heard of a new lesson must not pass that one too.
        in_lesson = progress.greeting in (None, self._greetings)
        course.add(progress.steps, progress.outcomes, in_lesson)
        if in_lesson:
            self.curriculum.record(name, [outcome.reward for outcome in progress.outcomes])
        if course.summary_is_due():
            for parameter, lesson in self.curriculum.lessons.items():
                tag = f"Environment/Lesson Number/{parameter}"
                course.statistics.add(tag, [lesson], StatsAggregationMethod.MOST_RECENT)
            self._summarized(course, course.summarize(time.monotonic() - self.started))
        if advance := self.curriculum.advance({n: c.progress for n, c in self.courses.items()}):
            for parameter in advance.parameters:
                lesson_name = self.curriculum.lesson_name(parameter)
                log.info("Parameter '%s' is now in lesson '%s'.", parameter, lesson_name)
            for each in self.courses.values():
                each.begin_lesson()
            self._send_parameters(advance.reset)

    def set_parameter(self, name: str, value: float) -> None:
        self.curriculum.override(name, value)
        self._send_parameters()
        log.info("Parameter '%s' is now pinned to %g.", name, value)

    def set_paused(self, paused: bool) -> None:
        self.paused = paused
        self.actors.send(Pause(paused))

    def fail(self, message: str) -> None:
        self.failure = self.failure or message
        self.ended.set()

    def _send_parameters(self, reset: bool = False) -> None:
        parameters = self.curriculum.side_channel()
        self._greetings += 1
        self.actors.send(Greeting(self._channels.opening + parameters, self._greetings))
        self.actors.send(Broadcast(parameters, reset))

    def _run_state(self) -> dict[str, Any]:
        return {"lessons": self.curriculum.lessons, "overrides": self.curriculum.overrides}

    def _summarized(self, course: Course, summary: Summary) -> None:
        log.info("%s", summary.line())
        for listener in self.summary_listeners:
            listener(summary)

    def _cast(
        self,
        course: Course,
        weights: Weights,
        graph: bytes | None,
        recording: Recording | None,
        lineup: Lineup | None = None,
    ) -> None:
        deterministic = course.settings.network_settings.deterministic
        # A match is rated once it is over for the whole group.
        groups = course.learns_in_groups or lineup is not None
        name, spec = course.name, course.spec
        self.actors.send(
            Assign(name, spec, weights, graph, deterministic, groups, recording, lineup)
        )

    def _refuse(self, name: str, message: str) -> None:
        self.courses.pop(name, None)
        self.actors.send(Reject(name, message))
        if not (self.courses or self._options.outlasts_refusals):
            self.fail(message)
