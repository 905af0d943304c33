"""Plays a run or an ONNX model against a game, and reports its episodes and their mean reward.

Exits with 1 if the game left, or Ctrl-C came, before all the episodes had ended, and with 3 if the
score is under --fail-below.
"""

import argparse
import json
import logging
import math
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from envbridge_protos.errors import EnvbridgeError
from envbridge_server import Bridge
from envbridge_trainer.cli.export import add_checkpoint_flags
from envbridge_trainer.cli.game_source import add_game_flags, count, host
from envbridge_trainer.cli.table import table
from envbridge_trainer.evaluation.evaluator import DemoRecorder, Evaluator, PlayingHandler
from envbridge_trainer.evaluation.policies import load_eval_policy
from envbridge_trainer.evaluation.scores import describe, judge, require_enough_to_judge
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.util.logs import printable
from envbridge_trainer.util.throttle import Throttle

log = logging.getLogger(__name__)

_WORST_LISTED, _BEST_LISTED = 7, 2
_MOST_COLUMNS = 6  # of the game's statistics


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="RUN_OR_ONNX", help="a run's id or folder, a checkpoint or an .onnx file")
    add("--episodes", type=count, default=100, metavar="N", help="per behavior (default: 100)")
    add("--list", action="store_true", help="list all episodes, not only the worst and the best")
    add(
        "--keep",
        type=Path,
        metavar="DIR",
        help="where to keep episodes for `envbridge ui` (default: in the run, if there is one)",
    )
    add(
        "--fail-below",
        type=_finite,
        metavar="SCORE",
        help="exit with 3 if the mean score is below this by more than its noise",
    )
    add("--by", metavar="STATISTIC", help="with --fail-below, judge this one of the game's")
    add("--record", type=Path, metavar="FILE.demo", help="save the play as a demonstration")
    add_playing_flags(parser)


def add_playing_flags(parser: argparse.ArgumentParser) -> None:
    """For the commands that play policies in a game."""
    add = parser.add_argument
    add_checkpoint_flags(parser)
    add("--behavior", metavar="NAME", help="score only this one")
    add("--deterministic", action="store_true", help="always take the most likely action")
    add(
        "--seed",
        type=_seed,
        default="-1",
        metavar="N",
        help="for the policy and the game (default: any)",
    )
    add(
        "--parameter",
        type=_parameter,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="set an environment parameter, over the run's own; may be repeated",
    )
    add("--json", action="store_true", help="print the report as JSON")
    add_game_flags(parser)


def play(handler: PlayingHandler, args: argparse.Namespace) -> None:
    """Serves the game that the flags name, until the handler is done or Ctrl-C comes."""
    reports = Throttle()
    reports.due()

    def over() -> bool:
        for line in handler.progress() if reports.due() else ():
            log.info("%s", line)
        return handler.over.is_set()

    host(Bridge(handler, handler.limits, args.image_order), args, over, handler.over.set)
    if handler.failure:
        raise EnvbridgeError(handler.failure)


def print_report(
    args: argparse.Namespace, complete: bool, report: dict[str, Any], lines: Iterable[str]
) -> None:
    """As JSON if the flags ask for that, and otherwise as `lines`."""
    if args.json:
        facts = {"complete": complete, "seed": args.seed, "deterministic": args.deterministic}
        print(json.dumps(facts | report, indent=2))
    else:
        for line in lines:
            print(printable(line))


def run(args: argparse.Namespace) -> int:
    if args.fail_below is not None:
        require_enough_to_judge(args.episodes)
    elif args.by:
        raise EnvbridgeError("--by names what --fail-below judges. Give that flag too.")
    with ExitStack() as cleanup:
        recorder = cleanup.enter_context(DemoRecorder(args.record)) if args.record else None
        chosen = args.results_dir, args.checkpoint, args.behavior, args.deterministic, args.seed
        eval_policy = load_eval_policy(args.source, *chosen)
        folder = RunFolder(args.keep) if args.keep else eval_policy.folder
        welcome = eval_policy.welcome(args.seed, args.time_scale, args.parameter)
        evaluator = Evaluator(
            eval_policy, args.episodes, welcome, args.behavior, recorder, keeps=folder is not None
        )
        play(evaluator, args)
    entries = evaluator.report()
    lines = (line for e in entries for line in (*_listing(e, args.list), *describe(e)))
    print_report(args, evaluator.complete, {"behaviors": entries}, lines)
    if folder is None:
        log.info("To watch episodes of a model that is not in a run, add --keep DIR.")
    elif advice := evaluator.keep(folder, args.source):
        log.info("%s", advice)
    if not evaluator.complete:
        log.warning("Not all episodes had ended. The figures lean toward the short ones.")
        return 1
    if not args.behavior:
        for name in sorted(eval_policy.policies.keys() - {entry["behavior"] for entry in entries}):
            log.warning("%s did not appear in the game. To wait for it, use --behavior.", name)
    if args.fail_below is None:
        return 0
    failed, verdicts = judge(entries, args.fail_below, args.by)
    for verdict in verdicts:
        log.log(logging.ERROR if failed else logging.INFO, "%s", verdict)
    return 3 * failed


def _listing(entry: Mapping[str, Any], whole: bool) -> Iterator[str]:
    """All episodes in their order or else, from the worst, those at the ends and the kept ones."""
    rows, tags = entry["list"], list(entry["statistics"])[:_MOST_COLUMNS]
    if not whole:
        ranked = enumerate(sorted(rows, key=lambda row: row["score"]))
        middle = range(_WORST_LISTED, len(rows) - _BEST_LISTED)
        rows = [row for rank, row in ranked if rank not in middle or row["kept"]]
    if not rows:
        return
    keys = "number", "score", "length", "ending"
    cells = [[*map(row.get, keys), *map(row["statistics"].get, tags), row["kept"]] for row in rows]
    yield from table(["EPISODE", "SCORE", "LENGTH", "ENDING", *tags, "KEPT AS"], cells)
    if hidden := entry["episodes"] - len(rows):
        yield f"--list shows the {hidden} in between."
    yield ""


def _seed(text: str) -> int:
    try:
        return random.randrange(10_000) if int(text) == -1 else int(text) % 2**31
    except ValueError:
        raise argparse.ArgumentTypeError(f"takes a whole number, not {text!r}") from None


def _finite(text: str) -> float:
    try:
        if math.isfinite(float(text)):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"takes a number, such as 0.8, not {text!r}")


def _parameter(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        if name:
            return name, float(value)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"takes NAME=VALUE, such as gravity=9.8, not {text!r}")
