"""For the commands that play a game once: wait for it on a port, or launch its build."""

import argparse
import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from envbridge_protos.errors import EnvbridgeError
from envbridge_server import Bridge
from envbridge_server.builds import Builds, BuildsEndedError
from envbridge_trainer.cli import train
from envbridge_trainer.cli.engines import add_engine_flags, settings_and_engine
from envbridge_trainer.cli.signals import stopping_on_signals
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.workers.builds import prepare_builds
from envbridge_trainer.workers.engine import EDITOR_PORT, Engine

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.05


def add_game_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the game").add_argument
    add("--port", type=int, help=f"where it joins (default: {EDITOR_PORT}, or any with --env)")
    add("--env", metavar="BUILD", help="launch this build instead of waiting for a game")
    add("--no-graphics", action="store_true", help="launch it without rendering")
    add(
        "--timeout-wait",
        type=positive,
        metavar="S",
        help="give up if no game has come after S seconds (default: never, or 60 with --env)",
    )
    add("--time-scale", type=positive, metavar="X", help="game seconds per real second")
    add("--image-order", choices=("chw", "hwc"), help="as for `envbridge train`")
    add("--env-args", nargs=argparse.REMAINDER, default=[], help="pass the rest to the build")
    add_engine_flags(parser)


def positive(text: str) -> float:
    try:
        if 0 < float(text) < 1e30:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"takes a number above 0, not {text!r}")


def count(text: str) -> int:
    if (number := positive(text)) % 1:
        raise argparse.ArgumentTypeError(f"takes a whole number, not {text!r}")
    return int(number)


def host(
    bridge: Bridge, args: argparse.Namespace, over: Callable[[], bool], stop: Callable[[], None]
) -> None:
    """Serves until `over()` or Ctrl-C. Then it calls `stop`, and tells the game to quit."""
    interrupted = threading.Event()
    with stopping_on_signals(lambda _: interrupted.set()), ExitStack() as cleanup:
        try:
            settings, engine = _settings_and_engine(args)
            cleanup.callback(engine.close)
            builds = prepare_builds(
                bridge, settings, engine, range(1), args.seed, port_flag="--port"
            )
            if builds:
                cleanup.callback(builds.close)
                builds.start()
                poll: Callable[[], None] = partial(_poll_build, builds, bridge)
            else:
                poll = _await_game(bridge, engine, args)
            while not (interrupted.wait(_TICK_SECONDS) or over()):
                poll()
        finally:
            stop()
            bridge.close()


def _settings_and_engine(args: argparse.Namespace) -> tuple[RunSettings, Engine]:
    """What `train` would use with these flags and no config, but a build is never restarted."""
    flags = _defaults(train.add_arguments)
    flags |= {name: getattr(args, name) for name in _defaults(add_engine_flags)}
    flags |= {"env_path": args.env, "no_graphics": args.no_graphics, "time_scale": args.time_scale}
    settings, engine = settings_and_engine(argparse.Namespace(**flags))
    build = {
        "env_args": args.env_args,
        "base_port": args.port or 0,
        "timeout_wait": args.timeout_wait or 60,
        "max_lifetime_restarts": 0,
    }
    env = settings.env_settings.model_copy(update=build)
    return settings.model_copy(update={"env_settings": env}), engine


def _defaults(add_flags: Callable[[argparse.ArgumentParser], None]) -> dict[str, object]:
    parser = argparse.ArgumentParser()
    add_flags(parser)
    return vars(parser.parse_args([]))


def _await_game(bridge: Bridge, engine: Engine, args: argparse.Namespace) -> Callable[[], None]:
    port = engine.listen(bridge, engine.editor_port if args.port is None else args.port, None, None)
    log.info("Listening on port %d. Press Play in the editor, or start the game.", port)
    started = time.monotonic()

    def poll() -> None:
        late = args.timeout_wait and time.monotonic() - started > args.timeout_wait
        if late and not bridge.games():
            raise EnvbridgeError(
                f"No game came to port {port} within {args.timeout_wait:g} s. "
                "Start it once this command is listening, and check its port."
            )

    return poll


def _poll_build(builds: Builds, bridge: Bridge) -> None:
    try:
        builds.poll()
    except BuildsEndedError as error:  # its full message names flags that only `train` has
        if not bridge.games():
            raise EnvbridgeError(error.fault) from None
        log.warning("%s", error.fault)  # the game did connect, so its results are still reported
