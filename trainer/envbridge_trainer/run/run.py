"""A run from start to end: its folder and its workers, and the controls that others may use."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path, PureWindowsPath

from envbridge_protos.errors import EnvbridgeError
from envbridge_server import GameState
from envbridge_server.version import VERSION
from envbridge_trainer.metrics.heartbeat import Heartbeat
from envbridge_trainer.metrics.statistics import Summary
from envbridge_trainer.metrics.status import RunState, RunStatus
from envbridge_trainer.run.inference import InferenceController
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.run.reporter import Reporter
from envbridge_trainer.run.start import RunStart, check_run
from envbridge_trainer.run.training import TrainingController
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.storage.checkpoint_dir import Which
from envbridge_trainer.storage.folder import RunFolder, RunLock
from envbridge_trainer.storage.names import run_path
from envbridge_trainer.storage.rescue import bring_back
from envbridge_trainer.util.logs import LogFile
from envbridge_trainer.util.throttle import Throttle
from envbridge_trainer.workers.messages import WorkerStats

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_EXAMINE_SECONDS = 0.5
_IDLE = RunState.WAITING, RunState.PAUSED


class Run:
    """Holds its folder and its ports from construction to `close`. Any thread may control it."""

    def __init__(self, settings: RunSettings, options: RunOptions) -> None:
        wanted = settings.checkpoint_settings
        self.settings, self.options = settings, options
        # Absolute, since a script may change its working folder while the run goes on.
        self.folder = RunFolder(run_path(wanted.results_dir, wanted.run_id).absolute())
        self.run_id = PureWindowsPath(wanted.run_id).as_posix()
        self.port: int | None = None
        self.ports: list[int] = []  # one for each actor, if games may join by themselves
        self.page = ""  # the address of a page that controls it
        if self.options.sync and self.options.realtime:
            raise EnvbridgeError("--sync holds games for the learner and --realtime never does.")
        check_run(settings, self.folder)
        self._state: RunState | None = RunState.STARTING  # None while it depends on the games
        self._stop_asked, self._why_stopped = False, ""
        self._tell_games_to_quit = True
        self._examinations = Throttle(_EXAMINE_SECONDS)
        self._ticked = time.monotonic()
        self._may_log: Callable[[], bool] = lambda: False
        self._log = LogFile(self.folder.log, self.folder.older_log, lambda: self._may_log())
        with ExitStack() as cleanup:
            cleanup.enter_context(self._log.collecting())
            controller = self._controller = self._open(cleanup)
            self._workers = controller.workers
            self._reporter = Reporter(self.settings, self.options, controller)
            cleanup.callback(self._workers.close, finished=False)
            log.info("envbridge %s. Run %s, seed %d.", VERSION, self.folder.path, controller.seed)
            if isinstance(controller, TrainingController) and controller.has_nothing_left():
                self._state = RunState.FINISHED
            else:
                self.ports = self._workers.open()
                self.port = self.ports[0] if self.ports else None
                if isinstance(controller, TrainingController):
                    cleanup.enter_context(Heartbeat(self.folder, lambda: self.status(True)))
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, EnvbridgeError):
            self._log.note(logging.ERROR, "The run has crashed.", error)
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    @property
    def saved_any(self) -> bool:
        """Whether it has written a checkpoint."""
        return isinstance(self._controller, TrainingController) and self._controller.saved_any

    @property
    def needs_room(self) -> bool:
        """Whether `play` is waiting for disk space, or for `save_elsewhere`, before it returns."""
        return (
            isinstance(self._controller, TrainingController) and self._controller.writer.needs_room
        )

    def play(self) -> RunState:
        """Blocks until the run has finished or was stopped. It saves however it ends."""
        controller = self._controller
        if self._state is RunState.FINISHED:
            return self._state
        try:
            self._workers.launch_builds()
            controller.start()
            self._state = None
            while not (self._stop_asked or controller.ended.wait(_TICK_SECONDS)):
                self._tick()
        except EnvbridgeError as error:
            controller.fail(str(error))
        finally:
            finished = controller.ended.is_set() and not controller.failure
            self._shut_down(finished)
        state = RunState.FINISHED if finished else RunState.STOPPED
        state = RunState.FAILED if controller.failure else state
        self._record_end(state)
        if controller.failure:
            raise EnvbridgeError(controller.failure)
        return state

    def stop(self, quit_games: bool = True, reason: str = "It was told to stop.") -> None:
        """Makes `play` save and return. Takes no lock, so a signal handler may call it.

        Without `quit_games`, games are told that the trainer is away, and may wait for it.
        """
        self._tell_games_to_quit, self._why_stopped = quit_games, reason
        self._stop_asked = True

    def pause(self) -> None:
        self._controller.set_paused(True)

    def resume(self) -> None:
        self._controller.set_paused(False)

    def set_parameter(self, name: str, value: float) -> None:
        """Pins an environment parameter, for the games that are here and those to come."""
        self._controller.set_parameter(name, value)

    def checkpoint(self) -> None:
        """Returns when every training behavior is on disk. Raises if nothing was written."""
        if not isinstance(self._controller, TrainingController):
            raise EnvbridgeError("A run in inference mode has nothing to save.")
        self._controller.checkpoint()

    def save_elsewhere(self, place: Path) -> None:
        """Names a folder for the checkpoints that the run's own has no room for."""
        if isinstance(self._controller, TrainingController):
            self._controller.writer.save_elsewhere(place)

    def switch_checkpoint(self, which: Which = None) -> None:
        """In inference, switches to the checkpoint of a step, the best one or the newest."""
        if not isinstance(self._controller, InferenceController):
            raise EnvbridgeError("Only a run in inference mode can switch to another checkpoint.")
        self._controller.switch(which)

    def on_summary(self, listener: Callable[[Summary], None]) -> None:
        """The listener is called while games wait, so it must be quick."""
        self._controller.summary_listeners.append(listener)

    def status(self, detailed: bool = False) -> RunStatus:
        """Takes no lock, so it answers even if the run hangs.

        A `detailed` one also has what the agents see and do, with each camera's latest frame.
        """
        stats = self._workers.stats()
        state = self._state or self._running_state([game.state for game in stats.games])
        reason = self._reason(state)
        return self._reporter.status(state, reason, stats, self.port, self.page, detailed)

    def _reason(self, state: RunState) -> str:
        if state is RunState.FAILED:
            return self._controller.failure or ""
        if state is RunState.FINISHED:
            reasons = [each.why_finished for each in self._controller.behaviors.values()]
            return " ".join(filter(None, reasons)) or "Nothing was left to train."
        if state is RunState.STOPPED:
            return self._why_stopped
        if self.needs_room:
            return "The disk is full. The run stays in memory, and saves once you free space."
        return ""

    def _record_end(self, state: RunState) -> None:
        self._reporter.examine(self.status())
        self._state = state
        if isinstance(self._controller, TrainingController):
            status = self.status(detailed=True)
            self._controller.writer.write_report(
                status.at_rest(state, status.reason).model_dump_json()
            )
            level = logging.ERROR if state is RunState.FAILED else logging.INFO
            self._log.note(level, f"The run has {state}. {status.reason}")
            self._controller.stats_writers.close(state.value)

    def _open(self, cleanup: ExitStack) -> InferenceController | TrainingController:
        settings, folder = self.settings, self.folder
        if settings.checkpoint_settings.inference:
            start = RunStart(settings, folder, "shipped")
            return InferenceController(settings, self.options, folder, start)
        lock = RunLock(folder)
        cleanup.callback(self._release, lock)
        check_run(settings, folder)  # again, now that no one else can change the folder
        if settings.checkpoint_settings.resume:
            bring_back(folder)
        training = TrainingController(
            settings, self.options, folder, RunStart(settings, folder), lock
        )
        cleanup.callback(training.writer.close)
        if not self.options.submitted:
            # Not before, since a command that trains nothing leaves the folder as it was.
            self._may_log = lambda: training.writer.has_folder
            cleanup.callback(self._log.flush)
        return training

    def _release(self, lock: RunLock) -> None:
        """A run that wrote nothing leaves nothing. The service needs the folder of one it holds."""
        if self.options.outlasts_refusals and self._state is not RunState.STARTING:
            lock.release()
        else:
            lock.remove_if_unused()

    def _running_state(self, games: list[GameState]) -> RunState:
        if self._controller.paused:
            return RunState.PAUSED
        if GameState.PLAYING not in games and GameState.HELD not in games:
            return RunState.WAITING
        return (
            RunState.TRAINING
            if isinstance(self._controller, TrainingController)
            else RunState.SERVING
        )

    def _tick(self) -> None:
        self._workers.tick()
        self._controller.tick()
        self._log.flush()
        stats = self._workers.stats()
        steps = {f"steps of {name}": count for name, count in stats.transitions.items()}
        if steps:  # the wait for the first game and weights would distort the rates
            self._reporter.rates.sample(self._seconds(stats) | steps)
        before, self._ticked = self._ticked, time.monotonic()
        if self._running_state([game.state for game in stats.games]) in _IDLE:
            self._controller.idle_seconds += self._ticked - before
        if self._examinations.due():
            self._reporter.examine(self.status())

    def _seconds(self, stats: WorkerStats) -> dict[str, float]:
        behaviors = list(self._controller.behaviors.values())
        learning = sum(progress.learning_seconds for progress in behaviors)
        return {**stats.seconds, "learning": learning}

    def _shut_down(self, finished: bool) -> None:
        """Saves first, so that no fault in closing the ports can cost the last checkpoint."""
        self._state = RunState.SAVING
        controller = self._controller
        with ExitStack() as remaining:
            remaining.callback(lambda: controller.close(self._seconds(self._workers.stats())))
            asked_to_quit = self._stop_asked and self._tell_games_to_quit
            remaining.callback(self._workers.close, finished or asked_to_quit)
            controller.stop()
