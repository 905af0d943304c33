"""A run from start to end: its folder and its actors, and the controls that others may use."""

import random
import time
from collections.abc import Callable
from contextlib import ExitStack

from envbridge_protos.errors import EnvbridgeError
from envbridge_server import GameState
from envbridge_trainer.interface.actors import Tally
from envbridge_trainer.run.inference import Inference
from envbridge_trainer.run.opening import check_run
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.run.statistics import Summary
from envbridge_trainer.run.status import Rates, RunState, RunStatus, TimeShares
from envbridge_trainer.run.training import Training
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.names import run_path
from envbridge_trainer.storage.shelf import Which

_TICK_SECONDS = 0.1


class Run:
    """Enter it to open the folder and the ports, then call `play`. Any thread may control it."""

    def __init__(self, settings: RunSettings, options: RunOptions | None = None) -> None:
        wanted = settings.checkpoint_settings
        self.settings, self.options = settings, options or RunOptions()
        self.folder = RunFolder(run_path(wanted.results_dir, wanted.run_id))
        self.port: int | None = None
        self.ports: list[int] = []  # one for each actor, if games may join by themselves
        if self.options.sync and self.options.realtime:
            raise EnvbridgeError("--sync holds games for the learner and --realtime never does.")
        check_run(settings, self.folder)
        seed = settings.env_settings.seed
        self.seed = random.randrange(10_000) if seed == -1 else seed
        kind = Inference if wanted.inference else Training
        self._direction: Inference | Training = kind(settings, self.options, self.folder, self.seed)
        self._actors = self._direction.actors
        self._state: RunState | None = RunState.STARTING  # None while it depends on the games
        self._stop_asked = False
        self._tell_games_to_quit = True
        self._rates = Rates()
        self._cleanup = ExitStack()

    def __enter__(self) -> "Run":
        with ExitStack() as cleanup:
            if isinstance(self._direction, Training):
                cleanup.enter_context(self.folder.locked())
                check_run(self.settings, self.folder)  # again, now that no one else can change it
            cleanup.callback(self._actors.close, finished=False)
            self.ports = self._actors.open()
            self.port = self.ports[0] if self.ports else None
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def play(self) -> RunState:
        """Blocks until the run has finished or was stopped. It saves however it ends."""
        direction = self._direction
        try:
            self._actors.launch_builds()
            direction.start()
            self._state = None
            while not (self._stop_asked or direction.ended.wait(_TICK_SECONDS)):
                self._tick()
        except EnvbridgeError as error:
            direction.fail(str(error))
        finally:
            finished = direction.ended.is_set() and not direction.failure
            self._wind_down(finished)
        if direction.failure:
            self._state = RunState.FAILED
            raise EnvbridgeError(direction.failure)
        self._state = RunState.FINISHED if finished else RunState.STOPPED
        return self._state

    def stop(self, for_good: bool = True) -> None:
        """Makes `play` save and return. Takes no lock, so a signal handler may call it.

        Games are told to quit if it is `for_good`, and otherwise that the trainer is away.
        """
        self._tell_games_to_quit = for_good
        self._stop_asked = True

    def pause(self) -> None:
        with self._actors.lock:
            self._direction.set_paused(True)

    def resume(self) -> None:
        with self._actors.lock:
            self._direction.set_paused(False)

    def set_parameter(self, name: str, value: float) -> None:
        """Pins an environment parameter, for the games that are here and those to come."""
        with self._actors.lock:
            self._direction.set_parameter(name, value)

    def checkpoint(self) -> None:
        """Saves every behavior that is training, and returns when that is on disk."""
        if not isinstance(self._direction, Training):
            raise EnvbridgeError("A run in inference mode has nothing to save.")
        self._direction.checkpoint()

    def switch_checkpoint(self, which: Which = None) -> None:
        """In inference, goes over to the checkpoint of a step, the best one or the newest."""
        if not isinstance(self._direction, Inference):
            raise EnvbridgeError("Only a run in inference mode can switch to another checkpoint.")
        self._direction.switch(which)

    def on_summary(self, listener: Callable[[Summary], None]) -> None:
        """The listener is called while games wait, so it must be quick."""
        self._direction.summary_listeners.append(listener)

    def status(self) -> RunStatus:
        """Takes no lock that an update could hold."""
        rate, tally = self._rates.per_second, self._actors.tally()
        decoding, acting, learning = rate("decoding"), rate("acting"), min(1.0, rate("learning"))
        held = min(1.0, rate("held") + learning * self.options.sync)
        curriculum = self._direction.curriculum
        return RunStatus(
            run_id=self.settings.checkpoint_settings.run_id,
            state=self._state or self._running_state([game.state for game in tally.games]),
            port=self.port,
            elapsed=time.monotonic() - self._direction.started,
            behaviors=tuple(
                course.status(rate(f"steps of {name}"), tally.dropped_steps.get(name, 0))
                for name, course in list(self._direction.courses.items())
                if course.begun
            ),
            games=tally.games,
            time=TimeShares(
                max(0.0, 1 - decoding - acting - held), decoding, acting, held, learning
            ),
            lessons={
                name: curriculum.lesson_name(name)
                for name, parameter in self.settings.environment_parameters.items()
                if len(parameter.curriculum) > 1
            },
        )

    def _running_state(self, games: list[GameState]) -> RunState:
        if self._direction.paused:
            return RunState.PAUSED
        if GameState.PLAYING not in games and GameState.HELD not in games:
            return RunState.WAITING
        return RunState.TRAINING if isinstance(self._direction, Training) else RunState.SERVING

    def _tick(self) -> None:
        self._actors.tick()
        with self._actors.lock:
            self._direction.send_custom_messages()
            tally = self._actors.tally()
            steps = {f"steps of {name}": count for name, count in tally.transitions.items()}
            if steps:  # the wait for the first game and weights would only blur the rates
                self._rates.sample(self._seconds(tally) | steps)

    def _seconds(self, tally: Tally) -> dict[str, float]:
        learning = sum(course.learning_seconds for course in self._direction.courses.values())
        return {**tally.seconds, "learning": learning}

    def _wind_down(self, finished: bool) -> None:
        """The learner saves while the games are sent away."""
        self._state = RunState.SAVING
        direction = self._direction
        with ExitStack() as remaining:
            if isinstance(direction, Training):
                remaining.callback(
                    lambda: direction.write_timers(self._seconds(self._actors.tally()))
                )
            remaining.callback(direction.close)
            asked_to_quit = self._stop_asked and self._tell_games_to_quit
            remaining.callback(self._actors.close, finished or asked_to_quit)
            with self._actors.lock:
                direction.stop()
