"""Plays runs, checkpoints, model files and `random` against each other, with the sides swapped.

Exits with 1 if the game left, or Ctrl-C came, before all the games had ended.
"""

import argparse
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.cli.eval import add_playing_flags, play, print_report
from envbridge_trainer.cli.export import parse_wanted
from envbridge_trainer.cli.game_source import count
from envbridge_trainer.cli.table import table
from envbridge_trainer.evaluation.choosing import Wanted, is_checkpoint_file
from envbridge_trainer.evaluation.evaluator import DemoRecorder
from envbridge_trainer.evaluation.policies import load_eval_policy, random_policy
from envbridge_trainer.evaluation.tournament import (
    Pairing,
    Player,
    Tournament,
    leading,
    round_robin,
)
from envbridge_trainer.metrics.ratings import fit_ratings
from envbridge_trainer.metrics.scores import Estimate

log = logging.getLogger(__name__)

REPEATS = (
    "On each side, all games had the same length and score. If they were the same game, the "
    "interval means nothing: leave out --deterministic, or let the game start at random."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "players",
        nargs="+",
        metavar="PLAYER",
        help="two or more of: a run's id or folder, RUN@STEP, RUN@best, RUN@last, a checkpoint, "
        "an .onnx file, or random",
    )
    add("--episodes", type=count, default=200, metavar="N", help="for each pair (default: 200)")
    add("--record", type=Path, metavar="FILE.demo", help="save the play as a demonstration")
    add_playing_flags(parser)


def run(args: argparse.Namespace) -> int:
    if len(args.players) < 2:
        raise EnvbridgeError(
            f"Name an opponent too, as in: envbridge match {args.players[0]} random"
        )
    players = [_player(index, args) for index in range(len(args.players))]
    results: list[Pairing] = []
    with ExitStack() as cleanup:
        recorder = cleanup.enter_context(DemoRecorder(args.record)) if args.record else None
        welcome = leading(players).welcome(args.seed, args.time_scale, args.parameter)
        plan = partial(round_robin, players, args.episodes, results)
        tournament = Tournament(players, plan, welcome, True, args.behavior, recorder)
        play(tournament, args)
    ratings: dict[str, Estimate] = {}
    if tournament.complete:
        tallies = {(each.first.name, each.second.name): each.tally for each in results}
        ratings = fit_ratings(tallies, players[0].name, anchor_rating=0)
    report = {
        "players": [_as_json(each, ratings.get(each.name)) for each in players],
        "pairs": [
            {"first": each.first.name, "second": each.second.name, **each.tally.as_json()}
            | {"by_side": {side: tally.as_json() for side, tally in each.by_side.items()}}
            for each in results
        ],
    }
    lines = [line for each in results for line in _describe(each)]
    if len(ratings) > 2:
        lines += ["", *_standings(results, ratings)]
    print_report(args, tournament.complete, report, lines)
    if args.deterministic and any(each.repeats for each in results):
        log.warning(REPEATS)
    if results and not any(each.tally.wins or each.tally.losses for each in results):
        log.warning("Every game was a draw. The winner must get a higher reward than the loser.")
    if not tournament.complete:
        log.warning("The match ended early, so pairs that had not finished are left out.")
    return int(not tournament.complete)


def _player(index: int, args: argparse.Namespace) -> Player:
    given: str = args.players[index]
    earlier = args.players[:index].count(given)
    name, seed = f"{given} ({earlier + 1})" if earlier else given, args.seed + index + 1
    if given == "random":
        return Player(name, random_policy(seed))
    source, which = given, args.checkpoint
    if is_checkpoint_file(given) or given.lower().endswith(".onnx"):
        which = None
    elif "@" in given and not (Path(given).exists() or (args.results_dir / given).exists()):
        source, _, label = given.rpartition("@")
        which = _after_the_sign(given, label)
    chosen = args.results_dir, which, args.behavior, args.deterministic, seed
    return Player(name, load_eval_policy(source, *chosen))


def _after_the_sign(given: str, label: str) -> Wanted:
    try:
        return parse_wanted(label)
    except argparse.ArgumentTypeError as error:
        raise EnvbridgeError(f"In {given}, the @ {error}.") from None


def _as_json(player: Player, rating: Estimate | None) -> dict[str, Any]:
    rated = {"rating": rating and rating.mean, "rating_error": rating and rating.error}
    return {"name": player.name, "steps": player.source.steps, **rated}


def _describe(pairing: Pairing) -> Iterator[str]:
    first, second, tally = pairing.first.name, pairing.second.name, pairing.tally
    yield f"{first} against {second}: {tally}"
    for side, own in pairing.by_side.items():
        yield f"  as {side}: {own}"
    low, high = tally.interval
    if len(pairing.by_side) == 1:
        yield "  The sides could not be swapped, so this also measures which side is easier."
    elif low <= 0.5 <= high:
        yield "  That is within noise. More --episodes would show a small lead."
    else:
        yield f"  {first if low > 0.5 else second} is stronger."


def _standings(results: Sequence[Pairing], ratings: dict[str, Estimate]) -> Iterator[str]:
    """From the strongest: each player's share of the points against each other, and its rating."""
    shares = {(each.first.name, each.second.name): each.tally.share for each in results}
    shares |= {(second, first): 1 - share for (first, second), share in shares.items()}
    names, rows = sorted(ratings, key=lambda name: -ratings[name].mean), []
    for place, name in enumerate(names, start=1):
        rating = ratings[name]
        margin = f" ± {rating.margin:.0f}" if rating.error else ""
        against = [None if other == name else f"{shares[name, other]:.0%}" for other in names]
        rows.append([place, name, *against, f"{rating.mean:+.0f}{margin}"])
    return table(["", "PLAYER", *(f"VS {n + 1}" for n in range(len(names))), "RATING"], rows)
