"""What training and inference share: welcoming games, statistics and the curriculum."""

import itertools
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.side_channels import StatsAggregationMethod
from envbridge_protos.specs import BehaviorSpec
from envbridge_server import Game, Welcome
from envbridge_trainer.acting.actor import Actor
from envbridge_trainer.acting.role import Progress, Recording, Role
from envbridge_trainer.acting.teams import Teams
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

if TYPE_CHECKING:
    from envbridge_trainer.acting.torch_policy import TorchPolicy

log = logging.getLogger(__name__)


class Direction(ABC):
    """The actor's `Director`. Other threads hold `actor.lock` to call it."""

    def __init__(
        self, settings: RunSettings, options: RunOptions, folder: RunFolder, seed: int
    ) -> None:
        self.actor = Actor(self, settings.limits, options.realtime)
        self.courses: dict[str, Course] = {}
        self.ended = threading.Event()
        self.failure: str | None = None
        self.summary_listeners: list[Callable[[Summary], None]] = []
        self.started = time.monotonic()
        self._settings, self._options, self._folder, self._seed = settings, options, folder, seed
        self._policies: dict[str, TorchPolicy] = {}
        launches_builds = options.engine.program(settings.env_settings) is not None
        self._guests = itertools.count(settings.env_settings.num_envs * launches_builds)
        # People are playing a real-time game, so its speed and its window are left alone.
        engine = None if options.realtime else settings.engine_settings
        self._channels = Channels(engine, options.side_channels)
        state = self._earlier_state = earlier_state(settings.checkpoint_settings, folder)
        self.curriculum = Curriculum(settings.environment_parameters, seed, state.get("lessons"))
        for name, value in state.get("overrides", {}).items():
            self.curriculum.override(name, value)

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
    def _begin(self, course: Course, game: Game) -> None:
        """Sees to it that `_cast` or `_refuse` is called for the behavior."""

    def welcome(self, game: Game) -> Welcome:
        offset = next(self._guests) if game.worker is None else game.worker
        return Welcome(
            (self._seed + offset) % 2**31,
            self._settings.env_settings.num_areas,
            self._channels.opening + self.curriculum.side_channel(),
        )

    def behavior_found(self, name: str, spec: BehaviorSpec, game: Game) -> None:
        log.info("Connected new behavior %s, with %s.", name, describe(spec))
        try:
            self.courses[name] = Course(name, spec, self._settings.behavior(name))
            self._begin(self.courses[name], game)
        except EnvbridgeError as error:
            self._refuse(name, str(error))
            raise

    def side_channel(self, game: Game, data: bytes) -> None:
        for tag, entries in self._channels.receive(data).items():
            for course in self.courses.values():
                for value, method in entries:
                    course.statistics.add_from_game(tag, value, method)
        self.send_custom_messages()

    def send_custom_messages(self) -> None:
        if data := self._channels.outgoing():
            self.actor.broadcast(data)

    def progressed(self, name: str, progress: Progress) -> None:
        course = self.courses[name]
        course.add(progress.steps, progress.outcomes)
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
            self.actor.broadcast(self.curriculum.side_channel(), advance.reset)

    def set_parameter(self, name: str, value: float) -> None:
        self.curriculum.override(name, value)
        self.actor.broadcast(self.curriculum.side_channel())
        log.info("Parameter '%s' is now pinned to %g.", name, value)

    def set_paused(self, paused: bool) -> None:
        """Games are held. In real time they play on, and nothing is learned from them."""
        self.actor.paused = paused
        for role in self.actor.roles.values():
            role.discarding = paused
        self.actor.serve()

    def fail(self, message: str) -> None:
        self.failure = self.failure or message
        self.ended.set()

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
        recording: Recording | None,
        lineup: Lineup | None = None,
    ) -> None:
        from envbridge_trainer.acting.torch_policy import TorchPolicy

        deterministic = course.settings.network_settings.deterministic
        device = self._settings.torch_settings.device
        make_policy = partial(TorchPolicy, deterministic=deterministic, device=device)
        policy = self._policies[course.name] = make_policy(weights)
        # A match is rated once it is over for the whole group.
        follows_groups = course.learns_in_groups or lineup is not None
        role = Role(course.name, course.spec, policy, recording, follows_groups)
        if lineup:
            role.teams = Teams(lineup, course.spec, role.cast, make_policy)
        role.discarding = self.actor.paused
        self.actor.cast(course.name, role)

    def _refuse(self, name: str, message: str) -> None:
        self.courses.pop(name, None)
        self.actor.reject(name, message)
        if not (self.courses or self._options.outlasts_refusals):
            self.fail(message)
