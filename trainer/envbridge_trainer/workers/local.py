"""One actor in this process, with its ports and its builds."""

import logging
from contextlib import ExitStack

from envbridge_server import Bridge, PortInUseError
from envbridge_server.builds import BuildOptions, Builds
from envbridge_trainer.workers.commands import Listener, Tally
from envbridge_trainer.workers.config import WorkerConfig
from envbridge_trainer.workers.rollout_worker import RolloutWorker

log = logging.getLogger(__name__)


class LocalActor:
    """The `Actors` of a plain run, and also what each of a fleet's processes runs.

    Commands and reports are direct calls.
    """

    def __init__(self, posting: WorkerConfig, listener: Listener) -> None:
        self._posting = posting
        station = RolloutWorker(posting, listener)
        self.actor = station.actor
        self.lock, self.send, self.flush = station.actor.lock, station.obey, station.flush
        self._bridge: Bridge | None = None
        self._builds: Builds | None = None

    def open(self) -> list[int]:
        posting, options = self._posting, self._posting.options
        self._bridge = Bridge(self.actor, posting.settings.limits, options.image_order)
        ports = []
        if posting.port is not None:
            engine = options.engine
            ports.append(engine.listen(self._bridge, posting.port, options.host, options.security))
            log.info("Listening on port %d. %s", ports[0], engine.invitation)
        if posting.program is not None:
            self._builds = _builds(self._bridge, posting, posting.program)
        return ports

    def launch_builds(self) -> None:
        if self._builds:
            self._builds.start()

    def tick(self) -> None:
        if self._builds:
            self._builds.poll()
        with self.lock:
            self.actor.cut_paused_games()

    def tally(self) -> Tally:
        actor, bridge, roles = self.actor, self._bridge, dict(self.actor.roles)
        return Tally(
            tuple(bridge.games()) if bridge else (),
            {
                "decoding": bridge.decoding_seconds if bridge else 0.0,
                "acting": actor.acting_seconds,
                "held": actor.held_seconds,
            },
            {name: role.cast.transitions for name, role in roles.items()},
            {name: role.dropped_steps for name, role in roles.items()},
        )

    def close(self, finished: bool) -> None:
        with ExitStack() as remaining:
            remaining.callback(self._posting.options.engine.close)
            if self._builds:
                remaining.callback(self._builds.close)
            if self._bridge:
                self._bridge.close(finished)


def _builds(bridge: Bridge, posting: WorkerConfig, program: str) -> Builds:
    settings, engine = posting.settings, posting.options.engine
    env, display = settings.env_settings, settings.engine_settings
    try:
        ports = [
            bridge.listen(env.base_port and env.base_port + worker, worker=worker)
            for worker in posting.workers
        ]
    except PortInUseError as error:
        raise PortInUseError(error.port, "--base-port") from None
    options = BuildOptions(
        program,
        env.env_args or (),
        display.no_graphics,
        display.no_graphics_monitor,
        posting.logs,
        settings.debug,
        env.timeout_wait,
        env.max_lifetime_restarts,
        env.restarts_rate_limit_n,
        env.restarts_rate_limit_period_s,
        posting.seed,
        engine.output_is_log,
        engine.connection_advice,
    )
    log.info("Launching %s, %d in all, from port %d.", engine.title(env), len(ports), ports[0])
    first = posting.workers.start
    return Builds(bridge, options, ports, arguments=engine.arguments, first_worker=first)
