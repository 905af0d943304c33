"""Trains the games that connect. Takes the YAML and the flags of mlagents-learn.

Games may come and go. Ctrl-C saves, and --resume goes on from there.
"""

import argparse
import logging
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from envbridge_trainer.cli.full_disk import asking_for_room
from envbridge_trainer.cli.game_source import add_engine_flags
from envbridge_trainer.cli.live_view import live_view
from envbridge_trainer.cli.network_flags import add_network_flags, add_page_flags
from envbridge_trainer.cli.signals import stopping_on_signals
from envbridge_trainer.engines.engine import EDITOR_PORT
from envbridge_trainer.metrics.status import RunState
from envbridge_trainer.page.server import page_of_run
from envbridge_trainer.run.opening import open_run
from envbridge_trainer.run.options import RunFlags, RunOptions
from envbridge_trainer.run.run import Run
from envbridge_trainer.settings import add_flags
from envbridge_trainer.util.child import end_prestarted
from envbridge_trainer.util.logs import show_logs

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser)
    own = parser.add_argument_group("envbridge's own")
    own.add_argument(
        "--port",
        type=int,
        help=f"where games join (default: {EDITOR_PORT}, or none with --env); 0 picks a free one",
    )
    own.add_argument(
        "--sync",
        action="store_true",
        help="act and learn in turns: slower, but one game and one seed give the same weights",
    )
    own.add_argument(
        "--realtime",
        action="store_true",
        help="for games that people play: drop experience rather than hold them for the learner",
    )
    add_checkpoint_minutes(own.add_argument)
    own.add_argument(
        "--actors",
        type=int,
        metavar="N",
        help="act in N processes, which share the --num-envs builds or listen from --port upwards",
    )
    own.add_argument(
        "--ray",
        metavar="ADDRESS",
        help="place the actors and their builds on this Ray cluster (default: one on each node)",
    )
    own.add_argument(
        "--image-order",
        choices=("chw", "hwc"),
        help="how the game orders uncompressed images, if its package version misleads",
    )
    own.add_argument(
        "--side-channel",
        action="append",
        default=[],
        metavar="MODULE:CLASS",
        help="a SideChannel of your own, made with no arguments; may be repeated",
    )
    own.add_argument(
        "--stats-writer",
        action="append",
        default=[],
        metavar="MODULE:CLASS",
        help="a StatsWriter to pass summaries to, such as envbridge.mlflow:MlflowWriter",
    )
    add_engine_flags(parser)
    add_page_flags(parser)
    add_network_flags(parser)


def run(args: argparse.Namespace) -> int:
    show_logs("stdout", bool(args.debug))
    flags = RunFlags.model_validate(vars(args))
    options = flags.options(logs_progress=not sys.stdout.isatty())
    options = replace(options, typed=getattr(args, "typed", ()))
    with open_run(args.config, vars(args), options) as opened, page_of_run(opened, flags):
        if args.sync or opened.settings.checkpoint_settings.inference:
            end_prestarted()  # the learner's process
        play(opened)
    return 0


def add_checkpoint_minutes(add_argument: Callable[..., object]) -> None:
    add_argument(
        "--checkpoint-minutes",
        type=_minutes,
        default=RunOptions.checkpoint_seconds / 60,
        metavar="N",
        help="save this often, beside checkpoint_interval; 0 for never (default: %(default)g)",
    )


def play(opened: Run, picture: Callable[[], str] | None = None) -> RunState:
    """Runs an opened `Run` to its end with the live view, and logs where its models are."""
    with (
        stopping_on_signals(opened.stop),
        live_view(opened.status, picture) as hide_view,
        asking_for_room(opened, hide_view),
    ):
        state = opened.play()
    behaviors = opened.status().behaviors
    if opened.saved_any:
        for behavior in behaviors:
            model = opened.folder.checkpoints(behavior.name).model
            if model.exists():
                log.info("The model of %s is %s", behavior.name, model)
        if state is RunState.STOPPED:
            run_id = opened.settings.checkpoint_settings.run_id
            log.info("Stopped and saved. Add --resume --run-id %s to go on from here.", run_id)
    elif not opened.settings.checkpoint_settings.inference and opened.folder.holds_training():
        log.info("Nothing was trained, so %s is as it was.", opened.folder.path)
    return state


def _minutes(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"takes a number of 0 or more, not {text!r}")
