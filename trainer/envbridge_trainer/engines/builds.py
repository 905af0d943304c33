"""Prepares the game builds that a command launches, from a run's settings."""

import logging
from pathlib import Path

from envbridge_server import Bridge, PortInUseError
from envbridge_server.builds import BuildOptions, Builds
from envbridge_trainer.engines.engine import Engine
from envbridge_trainer.engines.scaling import ScalingBuilds
from envbridge_trainer.settings import RunSettings

log = logging.getLogger(__name__)


def prepare_builds(
    bridge: Bridge,
    settings: RunSettings,
    engine: Engine,
    numbers: range,
    seed: int,
    log_folder: Path | None = None,
    port_flag: str = "--base-port",
) -> Builds | None:
    """Opens a port for each of the builds `numbers`. The caller starts, polls and closes them.

    Returns None if the settings name no build. `port_flag` is what a port error suggests.
    """
    env, display = settings.env_settings, settings.engine_settings
    if (program := engine.program(env)) is None:
        return None

    def listen(number: int) -> int:
        try:
            return engine.listen_for_build(bridge, env.base_port and env.base_port + number, number)
        except PortInUseError as error:
            raise PortInUseError(error.port, port_flag) from None

    def listen_and_say(number: int) -> int:
        port = listen(number)
        log.info("Copy %d is on port %d.", number + 1, port)
        return port

    options = BuildOptions(
        path=program,
        arguments=env.env_args or (),
        no_graphics=display.no_graphics,
        no_graphics_monitor=display.no_graphics_monitor,
        log_folder=log_folder,
        show_output=settings.debug,
        timeout_wait=env.timeout_wait,
        max_lifetime_restarts=env.max_lifetime_restarts,
        restarts_rate_limit_n=env.restarts_rate_limit_n,
        restarts_rate_limit_period_s=env.restarts_rate_limit_period_s,
        seed=seed,
        output_is_log=engine.output_is_log,
        connection_advice=engine.connection_advice,
    )
    if env.num_envs == "auto":
        log.info("Launching %s, and then more copies while that is faster.", engine.title(env))
        most = settings.limits.games
        return ScalingBuilds(bridge, options, listen_and_say, most, engine.arguments)
    ports = [listen(number) for number in numbers]
    log.info("Launching %s, %d in all, on %s.", engine.title(env), len(ports), _name_ports(ports))
    return Builds(bridge, options, ports, arguments=engine.arguments, first_worker=numbers.start)


def _name_ports(ports: list[int]) -> str:
    if len(ports) > 2 and ports == list(range(ports[0], ports[-1] + 1)):
        return f"ports {ports[0]} to {ports[-1]}"
    return f"port{'s' * (len(ports) > 1)} {', '.join(map(str, ports))}"
