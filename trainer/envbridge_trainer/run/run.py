"""A run from start to end: its folder, ports and builds, and the controls that others may use."""

import logging
import random
import time
from collections.abc import Callable
from contextlib import ExitStack

from envbridge_protos.errors import EnvbridgeError
from envbridge_server import Bridge, GameState, PortInUseError
from envbridge_server.builds import BuildOptions, Builds, find_executable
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

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1


class Run:
    """Enter it to open the folder and the ports, then call `play`. Any thread may control it."""

    def __init__(self, settings: RunSettings, options: RunOptions | None = None) -> None:
        wanted = settings.checkpoint_settings
        self.settings, self.options = settings, options or RunOptions()
        self.folder = RunFolder(run_path(wanted.results_dir, wanted.run_id))
        self.port: int | None = None
        if self.options.sync and self.options.realtime:
            raise EnvbridgeError("--sync holds games for the learner and --realtime never does.")
        check_run(settings, self.folder)
        self._program = self.options.engine.program(settings.env_settings)
        if self._program is not None:
            find_executable(self._program)
        seed = settings.env_settings.seed
        self.seed = random.randrange(10_000) if seed == -1 else seed
        kind = Inference if wanted.inference else Training
        self._direction: Inference | Training = kind(settings, self.options, self.folder, self.seed)
        self._actor = self._direction.actor
        self._builds: Builds | None = None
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
            cleanup.callback(self.options.engine.close)
            self._bridge = Bridge(self._actor, self.settings.limits, self.options.image_order)
            cleanup.callback(self._bridge.close, finished=False)
            self._listen()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def play(self) -> RunState:
        """Blocks until the run has finished or was stopped. It saves however it ends."""
        direction = self._direction
        try:
            if self._builds:
                self._builds.start()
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
        with self._actor.lock:
            self._direction.set_paused(True)

    def resume(self) -> None:
        with self._actor.lock:
            self._direction.set_paused(False)

    def set_parameter(self, name: str, value: float) -> None:
        """Pins an environment parameter, for the games that are here and those to come."""
        with self._actor.lock:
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
        rate, roles = self._rates.per_second, self._actor.roles
        games = tuple(self._bridge.games())
        decoding, acting, learning = rate("decoding"), rate("acting"), min(1.0, rate("learning"))
        held = min(1.0, rate("held") + learning * self.options.sync)
        curriculum = self._direction.curriculum
        return RunStatus(
            run_id=self.settings.checkpoint_settings.run_id,
            state=self._state or self._running_state([game.state for game in games]),
            port=self.port,
            elapsed=time.monotonic() - self._direction.started,
            behaviors=tuple(
                course.status(rate(f"steps of {name}"), roles[name].dropped_steps)
                for name, course in list(self._direction.courses.items())
                if name in roles
            ),
            games=games,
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
        if self._actor.paused:
            return RunState.PAUSED
        if GameState.PLAYING not in games and GameState.HELD not in games:
            return RunState.WAITING
        return RunState.TRAINING if isinstance(self._direction, Training) else RunState.SERVING

    def _listen(self) -> None:
        options, env = self.options, self.settings.env_settings
        engine = options.engine
        if options.port is not None or options.host is not None or self._program is None:
            port = engine.editor_port if options.port is None else options.port
            self.port = engine.listen(self._bridge, port, options.host, options.security)
            log.info("Listening on port %d. %s", self.port, engine.invitation)
        if self._program is None:
            return
        try:
            ports = [
                self._bridge.listen(env.base_port and env.base_port + worker, worker=worker)
                for worker in range(env.num_envs)
            ]
        except PortInUseError as error:
            raise PortInUseError(error.port, "--base-port") from None
        display = self.settings.engine_settings
        build = BuildOptions(
            self._program,
            env.env_args or (),
            display.no_graphics,
            display.no_graphics_monitor,
            self.folder.logs if isinstance(self._direction, Training) else None,
            self.settings.debug,
            env.timeout_wait,
            env.max_lifetime_restarts,
            env.restarts_rate_limit_n,
            env.restarts_rate_limit_period_s,
            self.seed,
            engine.output_is_log,
            engine.connection_advice,
        )
        self._builds = Builds(self._bridge, build, ports, arguments=engine.arguments)
        log.info("Launching %s, %d in all, from port %d.", engine.title(env), len(ports), ports[0])

    def _tick(self) -> None:
        if self._builds:
            self._builds.poll()
        with self._actor.lock:
            self._actor.cut_paused_games()
            self._direction.send_custom_messages()
            steps = {f"steps of {n}": r.cast.transitions for n, r in self._actor.roles.items()}
            if steps:  # the wait for the first game and weights would only blur the rates
                self._rates.sample(self._seconds() | steps)

    def _seconds(self) -> dict[str, float]:
        return {
            "decoding": self._bridge.decoding_seconds,
            "acting": self._actor.acting_seconds,
            "held": self._actor.held_seconds,
            "learning": sum(course.learning_seconds for course in self._direction.courses.values()),
        }

    def _wind_down(self, finished: bool) -> None:
        """The learner saves while the games are sent away."""
        self._state = RunState.SAVING
        direction = self._direction
        with ExitStack() as remaining:
            if isinstance(direction, Training):
                remaining.callback(lambda: direction.write_timers(self._seconds()))
            remaining.callback(direction.close)
            if self._builds:
                remaining.callback(self._builds.close)
            asked_to_quit = self._stop_asked and self._tell_games_to_quit
            remaining.callback(self._bridge.close, finished or asked_to_quit)
            with self._actor.lock:
                direction.stop()
