"""Prints the scores of runs and the settings that differ, and says what is within noise.

Each run is judged against the first. With no RUN, it lists the runs in the results folder.
"""

import argparse
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.cli.table import table
from envbridge_trainer.metrics.status import BehaviorStatus, RunStatus
from envbridge_trainer.results.comparison import Comparison, compare, find_tag, unread_settings
from envbridge_trainer.results.curves import SCORE
from envbridge_trainer.results.results import Results, find_runs, read_run
from envbridge_trainer.settings.differences import differences
from envbridge_trainer.util.logs import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="*", metavar="RUN", help="an id, or a run's folder")
    parser.add_argument(
        "--results-dir", default="results", metavar="DIR", help="(default: results)"
    )
    parser.add_argument(
        "--by", metavar="STATISTIC", help="judge them by one of the game's, and not by the score"
    )


def run(args: argparse.Namespace) -> int:
    if args.runs:
        runs = [read_run(name, args.results_dir) for name in dict.fromkeys(args.runs)]
        lines = _comparison(runs, find_tag(runs, args.by) if args.by else SCORE)
    elif args.by:
        raise EnvbridgeError("--by judges runs against each other. Name them before it.")
    else:
        lines = _listing(Path(args.results_dir))
    print("\n".join(map(printable, lines)))
    return 0


def _listing(folder: Path) -> Iterator[str]:
    statuses = [Results(path, name).status() for name, path in find_runs(folder).items()]
    if not statuses:
        yield f"There are no runs in {folder}. Train one, or give another --results-dir."
        return
    rows = []
    for run in sorted(statuses, key=lambda each: each.started):
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started))
        for each in run.behaviors or [BehaviorStatus(name="")]:
            kinds = ", ".join(f.kind for f in run.findings if f.behavior in (each.name, ""))
            score = _score(run, each)
            rows.append([run.run_id, started, run.state, each.name, each.step, *score, kinds])
    headings = ["RUN", "STARTED", "STATE", "BEHAVIOR", "STEP", "SCORE", "OVER", "WARNINGS"]
    yield from table(headings, rows)


def _comparison(runs: Sequence[Results], tag: str) -> Iterator[str]:
    statuses = {run: run.status() for run in runs}
    compared: set[Results] = set()
    for comparison in compare(runs, tag):
        own = {r: statuses[r] for r in runs if len(r.curves.curve(comparison.behavior, tag))}
        compared |= own.keys()
        yield from _scores(comparison, own) if tag == SCORE else _figures(comparison, tag)
        yield from ["", *comparison.verdicts, ""] if comparison.verdicts else [""]
    for run, status in statuses.items():
        if run not in compared:
            yield _without_summaries(status) if tag == SCORE else f"{run.run_id} has no {tag}."
        yield from filter(None, [unread_settings(run)])
        yield from (f"{run.run_id}: {finding}" for finding in status.findings)
    if differing := differences([run.settings for run in runs]):
        rows = [[key, *map(_setting, row)] for key, row in differing.items()]
        yield from table(["SETTING", *(run.run_id for run in runs)], rows)
    elif sum(bool(run.settings) for run in runs) > 1:
        yield "Their settings are the same."


def _without_summaries(run: RunStatus) -> str:
    if scores := [
        f"{each.name} is rated {each.rating}"
        if each.rating or not each.score
        else f"{each.name} scores {each.score} over {each.score.basis}"
        for each in run.behaviors
        if each.score or each.rating
    ]:
        return f"{run.run_id} is too short to compare. {'; '.join(scores)}."
    return f"{run.run_id} has no score: none of its summaries has a finished episode."


def _scores(comparison: Comparison, statuses: Mapping[Results, RunStatus]) -> Iterator[str]:
    rows: list[list[object]] = []
    name, width = comparison.behavior, 5
    for run, status in statuses.items():
        behavior = status.behavior(name) or BehaviorStatus(name=name)
        minutes = f"{run.curves.curve(name).seconds[-1] / 60:.1f}"
        shared = None if behavior.rating else comparison.at_step.get(run.run_id)
        rows.append([run.run_id, behavior.step, minutes, *_score(status, behavior), shared])
        if shared != behavior.score and not behavior.rating:
            width = 6
    headings = [name, "STEP", "MINUTES", "SCORE", "OVER", f"AT STEP {comparison.step:,}"]
    return table(headings[:width], [row[:width] for row in rows])


def _figures(comparison: Comparison, tag: str) -> Iterator[str]:
    rows = [[run_id, each, each.basis] for run_id, each in comparison.at_step.items()]
    return table([comparison.behavior, f"{tag} AT STEP {comparison.step:,}", "OVER"], rows)


def _score(run: RunStatus, behavior: BehaviorStatus) -> list[str]:
    """The score, and what it was taken over."""
    if behavior.rating or behavior.score is None:
        return [behavior.rating, ""]
    lessons = (f"{parameter}: {lesson}" for parameter, lesson in run.lessons.items())
    return [str(behavior.score), ", ".join([behavior.score.basis, *lessons])]


def _setting(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, default=str)
