"""Tells the user how a run is doing: its status, and findings and progress in the log."""

import logging
import time
from collections.abc import Sequence
from typing import Any

from envbridge_server import GameState, GameStatus
from envbridge_trainer.metrics.status import (
    BehaviorStatus,
    Finding,
    Rates,
    RunState,
    RunStatus,
    TimeShares,
)
from envbridge_trainer.run.controller import Controller
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.run.training import TrainingController
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.settings.differences import trained_settings
from envbridge_trainer.settings.dumping import as_plain
from envbridge_trainer.workers.messages import WorkerStats

log = logging.getLogger(__name__)

_STUCK_SECONDS = 30
_FIRST_LINE_SECONDS, _LONGEST_LINE_SECONDS = 2.0, 30.0  # between lines of progress
_PATIENCE_SECONDS = 30.0  # with a slow game
_SLOW_STEPS_PER_SECOND = 500


class Reporter:
    """The run's own thread calls `examine`. Any thread may call `status`, which takes no lock."""

    def __init__(self, settings: RunSettings, options: RunOptions, controller: Controller) -> None:
        self.rates = Rates()
        self._findings: list[Finding] = []
        self._settings, self._options, self._controller = settings, options, controller
        self._started = time.time()
        self._examined = self._not_held = time.monotonic()
        self._slow_game = _SlowGame(options.engine.advice_on_copies(settings.env_settings))
        self._line_due, self._line_pause = 0.0, _FIRST_LINE_SECONDS
        self._logged: set[tuple[str, str]] = set()
        self._flat_settings: tuple[list[str] | None, dict[str, Any]] = None, {}

    def examine(self, status: RunStatus) -> None:
        """Logs each kind of finding once for a behavior. The status has those that hold now."""
        now = time.monotonic()
        seconds, self._examined = now - self._examined, now
        if self._controller.paused or not _all_held(status.games):
            self._not_held = now
        if self._options.logs_progress:
            self._log_progress(status)
        if not isinstance(self._controller, TrainingController):
            return
        found = self._controller.diagnose()
        if not self._options.realtime:
            found += self._slow_game.findings(status, seconds)
        for finding in found:
            if (key := (finding.behavior, finding.kind)) not in self._logged:
                self._logged.add(key)
                log.warning("%s", finding)
        self._findings = found

    def status(
        self,
        state: RunState,
        reason: str,
        stats: WorkerStats,
        port: int | None,
        page: str,
        detailed: bool,
    ) -> RunStatus:
        controller, settings, rate = self._controller, self._settings, self.rates.per_second
        if stuck := self._why_stuck(state, stats.games):
            state, reason = RunState.HUNG, stuck
        elif state in (RunState.STARTING, RunState.WAITING):
            reason = self._how_to_connect(port, stats.games)
        unwritten = isinstance(controller, TrainingController) and not controller.writer.owns_folder
        return RunStatus(
            run_id=settings.checkpoint_settings.run_id,
            state=state,
            reason=reason,
            port=port,
            time=time.time(),
            started=self._started,
            elapsed=time.monotonic() - controller.started,
            inference=settings.checkpoint_settings.inference,
            realtime=self._options.realtime,
            replaces=unwritten and not settings.checkpoint_settings.resume,
            expected={
                name: each.max_steps if "max_steps" in each.model_fields_set else None
                for name, each in [*settings.behaviors.items(), ("", settings.fallback)]
                if each is not None
            },
            settings=self._trained_settings() if unwritten and detailed else {},
            behaviors=tuple(
                each.status(rate(f"steps of {name}"), stats.dropped_steps.get(name, 0), detailed)
                for name, each in list(controller.behaviors.items())
                if each.begun
            ),
            games=stats.games,
            shares=self._shares(),
            lessons={
                name: controller.curriculum.lesson_name(name)
                for name, parameter in settings.environment_parameters.items()
                if len(parameter.curriculum) > 1
            },
            parameters=controller.curriculum.overrides,
            findings=tuple(self._findings),
            page=page,
        )

    def _shares(self) -> TimeShares:
        rate = self.rates.per_second
        decoding, acting, learning = rate("decoding"), rate("acting"), min(1.0, rate("learning"))
        held = min(1.0, rate("held") + learning * self._options.sync)
        games = max(0.0, 1 - decoding - acting - held)
        return TimeShares(
            games=games, decoding=decoding, acting=acting, held=held, learning=learning
        )

    def _trained_settings(self) -> dict[str, Any]:
        progress = dict(self._controller.behaviors)
        if self._flat_settings[0] != (names := list(progress)):
            own = {name: each.settings.model_dump(mode="json") for name, each in progress.items()}
            self._flat_settings = names, trained_settings(as_plain(self._settings), own)
        return self._flat_settings[1]

    def _log_progress(self, status: RunStatus) -> None:
        """The first summary may be minutes away. Lines come at once, and then ever more rarely."""
        moving = [each for each in status.behaviors if each.training and each.steps_per_second]
        if status.state is RunState.TRAINING and moving and time.monotonic() >= self._line_due:
            self._line_due = time.monotonic() + self._line_pause
            self._line_pause = min(2 * self._line_pause, _LONGEST_LINE_SECONDS)
            for behavior in moving:
                log.info("%s", _progress_line(behavior))

    def _why_stuck(self, state: RunState, games: Sequence[GameStatus]) -> str:
        now = time.monotonic()
        if state in (RunState.TRAINING, RunState.SERVING, RunState.WAITING, RunState.PAUSED):
            if now - self._examined > _STUCK_SECONDS:
                return f"The trainer has not responded for {now - self._examined:.0f} s."
            if now - self._not_held > _STUCK_SECONDS and _all_held(games):
                return f"The games have waited {now - self._not_held:.0f} s for the learner."
        return ""

    def _how_to_connect(self, port: int | None, games: Sequence[GameStatus]) -> str:
        engine, states = self._options.engine, {game.state for game in games}
        if GameState.PAUSED in states:
            return "A game is connected, but has stopped sending. It may be paused, or have hung."
        if GameState.CONNECTED in states:
            return "A game is connected, but no agent has asked for a decision yet."
        if title := engine.title(self._settings.env_settings):
            return f"Launching {title}."
        if port is None:
            return ""
        advice = engine.invitation.format(port=port)
        if port != engine.editor_port:
            advice += f" An editor uses port {engine.editor_port}, so set its port, or use a relay."
        return advice


class _SlowGame:
    """More copies help only if the actor and the learner both have time to spare."""

    def __init__(self, advice: str) -> None:
        self._advice = advice
        self._slow_seconds = 0.0
        self._found: list[Finding] = []

    def findings(self, status: RunStatus, seconds: float) -> list[Finding]:
        """`seconds` have passed since the last call."""
        rate = sum(each.steps_per_second for each in status.behaviors)
        if status.state is not RunState.TRAINING or not rate:
            return self._found
        slow = (
            rate < _SLOW_STEPS_PER_SECOND
            and status.shares.games > 0.85
            and status.shares.learning < 0.5
        )
        # One long update does not outweigh a minute of waiting.
        total = self._slow_seconds + (seconds if slow else -2 * seconds)
        self._slow_seconds = min(max(total, 0.0), _PATIENCE_SECONDS)
        if self._slow_seconds == _PATIENCE_SECONDS:
            problem = (
                f"The game is the slow part: it makes {rate:,.0f} steps a second, and the trainer "
                f"waits for it {status.shares.games:.0%} of the time. "
                "More copies would train sooner."
            )
            self._found = [
                Finding(kind="slow-game", behavior="", problem=problem, fix=self._advice)
            ]
        elif not self._slow_seconds:
            self._found = []
        return self._found


def _progress_line(behavior: BehaviorStatus) -> str:
    """Unlike a summary's line, so that scripts which parse those pass it over."""
    score = "No episode has ended yet."
    if behavior.rating:
        score = f"It is rated {behavior.rating}."
    elif behavior.episodes and not behavior.score:
        score = "It has no score yet."
    elif behavior.score:
        score = f"It scores {behavior.score} over {behavior.score.basis}."
    rate = f"{behavior.steps_per_second:,.0f} a second"
    return f"{behavior.name} has made {behavior.step:,} steps, at {rate}. {score}"


def _all_held(games: Sequence[GameStatus]) -> bool:
    states = {game.state for game in games}
    return GameState.HELD in states and GameState.PLAYING not in states
