"""Exports an agent at several levels of difficulty, which it finds and measures in the game.

Exits with 1, and writes nothing, if the game left or Ctrl-C came before all were measured.
"""

import argparse
import logging
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.cli.eval import add_playing_flags, play, print_report
from envbridge_trainer.cli.game_source import count, positive
from envbridge_trainer.cli.match import REPEATS
from envbridge_trainer.cli.table import table
from envbridge_trainer.evaluation.policies import load_eval_policy
from envbridge_trainer.evaluation.tournament import Tournament
from envbridge_trainer.export.files import SUFFIXES, check_levels, write_level

if TYPE_CHECKING:
    from envbridge_trainer.evaluation.levels import Level

log = logging.getLogger(__name__)

_FEWEST_GAMES = 20
_FAR_OFF = 0.1  # from the wanted share


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's id or folder, or a .safetensors checkpoint")
    add(
        "--names",
        nargs="+",
        default=["easy", "medium", "hard"],
        metavar="NAME",
        help="from the weakest; the last is the agent as it is (default: easy medium hard)",
    )
    aim = parser.add_mutually_exclusive_group().add_argument
    aim(
        "--win-rate",
        type=positive,
        metavar="SHARE",
        help="in a game for two, of each level against the one below (default: 0.7)",
    )
    aim(
        "--shares",
        type=positive,
        nargs="+",
        metavar="SHARE",
        help="in a game for one, of the full score, for each weaker level (default: 0.4 0.7)",
    )
    add("--episodes", type=count, default=300, metavar="N", help="for each figure (default: 300)")
    add("--format", choices=SUFFIXES, default="onnx", help="as for `envbridge export`")
    add(
        "-o", "--output", type=Path, default=Path("levels"), metavar="DIR", help="(default: levels)"
    )
    add("--force", action="store_true", help="overwrite files that exist")
    add_playing_flags(parser)


def run(args: argparse.Namespace) -> int:
    from envbridge_trainer.evaluation.levels import LevelSearch  # it imports torch

    _check_aims(args)
    chosen = args.results_dir, args.checkpoint, args.behavior, args.deterministic, args.seed
    agent = load_eval_policy(args.run, *chosen)
    if not agent.checkpoints:
        raise EnvbridgeError(
            f"Levels are made from a checkpoint of envbridge's, and {args.run} has only a model. "
            "Give the run that trained it. For one of ML-Agents', first train it on for a moment, "
            "with `envbridge train --resume`."
        )
    aims = args.names, args.win_rate or 0.7, args.shares, args.episodes
    search = LevelSearch(agent, *aims, args.deterministic, args.seed, args.behavior)
    full = search.levels[0]
    check_levels(full.checkpoints, args.names, args.format, args.output, args.force)
    contest = (
        False if args.shares else bool(args.win_rate or "self_play" in agent.run_state) or None
    )
    welcome = agent.welcome(args.seed, args.time_scale, args.parameter)
    tournament = Tournament([full.player], search.plan, welcome, contest, args.behavior)
    play(tournament, args)
    if not tournament.complete:
        log.warning("The game ended before the levels were measured, so none was written.")
        return 1
    levels = search.levels
    files = [write_level(each.checkpoints, each.name, args.format, args.output) for each in levels]
    floor = search.random_score
    report = {
        "levels": [_as_json(*each) for each in zip(levels, files, strict=True)],
        "random_score": floor and floor.mean,
    }
    lines = list(_table(levels, files))
    if floor:
        lines.append(f"A share is of the way from random play, at {floor}, to the full score.")
    print_report(args, True, report, lines)
    for name in sorted(full.checkpoints.keys() - levels[-1].checkpoints.keys()):
        log.warning("%s did not play, so it has no weaker levels.", name)
    if args.deterministic and any(each.repeats for each in levels):
        log.warning(REPEATS)
    for level in levels:
        if level.wanted and abs(level.reached - level.wanted) > _FAR_OFF:
            log.warning(
                "%s has %.0f%%, where %.0f%% was wanted. Try another --seed, more --episodes, or "
                "fewer levels.",
                *(level.name, 100 * level.reached, 100 * level.wanted),
            )
    return 0


def _check_aims(args: argparse.Namespace) -> None:
    names, shares = args.names, args.shares
    if len(names) < 2 or len({name.casefold() for name in names}) < len(names):
        raise EnvbridgeError("--names takes two or more different names, such as: easy hard")
    if args.win_rate and not 0.5 < args.win_rate < 1:
        raise EnvbridgeError("--win-rate is between 0.5 and 1, such as 0.7 for 70%.")
    if shares and (len(shares) != len(names) - 1 or any(a >= b for a, b in pairwise([*shares, 1]))):
        raise EnvbridgeError(
            f"--shares takes a number between 0 and 1 for each of {', '.join(names[:-1])}, "
            "each higher than the one before."
        )
    if args.episodes < _FEWEST_GAMES:
        raise EnvbridgeError(f"Levels cannot be told apart in under {_FEWEST_GAMES} --episodes.")


def _as_json(level: "Level", files: dict[str, Path]) -> dict[str, Any]:
    return {
        "name": level.name,
        "files": {behavior: str(path) for behavior, path in files.items()},
        "weakness": level.weakness,
        "against": level.against,
        "results": level.tally and level.tally.as_json(),
        "score": level.score and level.score.mean,
        "share": level.share and level.share.mean,
    }


def _table(levels: "Sequence[Level]", files: Sequence[dict[str, Path]]) -> Iterator[str]:
    rows = []
    for level, own in zip(levels, files, strict=True):
        figures = [level.against, str(level.tally)]
        if share := level.share:
            margin = f" ± {share.margin:.0%}" if share.error else ""
            figures = [str(level.score), f"{share.mean:.0%}{margin}"]
        rows.append([level.name, *figures, ", ".join(map(str, own.values()))])
    middle = ["SCORE", "SHARE"] if levels[0].share else ["AGAINST", "RESULT"]
    return table(["LEVEL", *middle, "FILE"], rows)
