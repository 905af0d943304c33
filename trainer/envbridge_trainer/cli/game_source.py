"""The flags that say which game a command plays, and in which engine."""

import argparse
import threading
from collections.abc import Callable
from contextlib import ExitStack

from envbridge_server import Bridge
from envbridge_trainer.cli.signals import stopping_on_signals
from envbridge_trainer.engines.adapted import GodotEngine, UnrealEngine
from envbridge_trainer.engines.choosing import EngineOptions, choose_engine
from envbridge_trainer.engines.engine import EDITOR_PORT
from envbridge_trainer.engines.hosting import hosting
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.settings.document import Document
from envbridge_trainer.settings.reading import apply_flag, validate

_TICK_SECONDS = 0.05


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group("other engines")
    add = flags.add_mutually_exclusive_group().add_argument
    add(
        "--engine",
        choices=("unity", "godot", "unreal"),
        help=f"godot takes games made with Godot RL Agents, on port {GodotEngine.editor_port} or "
        f"from --env; unreal those made with Schola 2, on port {UnrealEngine.editor_port} or "
        "from --env",
    )
    add("--gym", metavar="ID", help="train a Gymnasium or PettingZoo environment")
    flags.add_argument(
        "--gym-envs",
        type=int,
        metavar="N",
        help="copies of it in each of the --num-envs processes (default: for 16 agents)",
    )
    flags.add_argument(
        "--godot",
        metavar="FILE",
        help="runs a project's folder in --env (default: $GODOT, or godot on the PATH)",
    )


def engine_options(args: argparse.Namespace) -> EngineOptions:
    return EngineOptions(args.engine, args.gym, args.gym_envs, args.godot)


def add_game_flags(parser: argparse.ArgumentParser) -> None:
    """For the commands that play a game once."""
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
            options = engine_options(args)
            settings, engine = choose_engine(_settings(args, options), options)
            poll = cleanup.enter_context(
                hosting(bridge, settings, engine, args.seed, args.port, args.timeout_wait)
            )
            while not (interrupted.wait(_TICK_SECONDS) or over()):
                poll()
        finally:
            stop()
            bridge.close()


def _settings(args: argparse.Namespace, options: EngineOptions) -> RunSettings:
    document = Document("flags")
    for section, key, value, flag in (
        ("env_settings", "env_path", options.env_path(args.env), "--env"),
        ("env_settings", "env_args", args.env_args, "--env-args"),
        ("engine_settings", "no_graphics", args.no_graphics, "--no-graphics"),
        ("engine_settings", "time_scale", args.time_scale, "--time-scale"),
    ):
        if value is not None:
            apply_flag(document, section, key, value, flag)
    return validate(document)
