"""What `envbridge runs` prints: the service's messages as tables, sentences or JSON."""

import argparse
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from google.protobuf.message import Message

from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_trainer.cli.table import table
from envbridge_trainer.metrics.scores import number
from envbridge_trainer.metrics.status import describe_rating
from envbridge_trainer.util.logs import printable

_GONE = (api.Game.LEFT, api.Game.REFUSED)


def model_lines(info: api.ModelInfo, just_saved: bool) -> Iterator[str]:
    kind = "the best" if info.best else "the latest" if info.latest else "an earlier"
    yield f"It is {kind} checkpoint of {info.behavior}, from step {info.step:,}."
    if info.HasField("elo"):
        yield f"It was rated {_score(info)}."
    elif score := _score(info):
        yield f"It scored {score} over {info.score_basis or 'recent episodes'}."
    if info.latest and (info.score_basis or info.elo_margin) and not info.shipped:
        yield "The model to ship is the best one. For that, use --checkpoint best."
    if info.steps_behind and not just_saved:
        advice = " While a run trains, --save fetches its current weights." * info.latest
        yield f"Training went {info.steps_behind:,} steps further.{advice}"
    if info.HasField("served_step") and info.served_step != info.step:
        yield f"The run serves another. For that one, use --checkpoint {info.served_step}."


def _score(scored: api.Behavior | api.ModelInfo) -> str:
    if scored.HasField("elo"):
        return describe_rating(scored.elo, scored.elo_margin)
    if not scored.HasField("mean_reward"):
        return ""
    margin = f" ± {number(scored.score_margin, 2)}" * scored.HasField("score_margin")
    return number(scored.mean_reward) + margin


def plain(value: Any) -> Any:
    """For JSON. Unlike protobuf's own mapping, it has every field, and steps are numbers."""
    if isinstance(value, Message):
        fields = {}
        for field in value.DESCRIPTOR.fields:
            item = getattr(value, field.name)
            if field.enum_type:
                item = field.enum_type.values_by_number[item].name.lower()
            absent = field.containing_oneof and not value.HasField(field.name)
            fields[field.name] = None if absent else plain(item)
        return fields
    if isinstance(value, Mapping):
        return {key: plain(value[key]) for key in sorted(value)}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show(value: object, lines: Iterable[str], args: argparse.Namespace) -> None:
    text = json.dumps(plain(value)) if args.json else "\n".join(map(printable, lines))
    print(text, flush=True)


def show_run(run: api.Run, args: argparse.Namespace) -> None:
    lines = list(runs_table([run]))
    lines += [f"{name} is in the lesson {lesson}." for name, lesson in run.lessons.items()]
    lines += [f"{name} is pinned to {value:g}." for name, value in run.parameters.items()]
    if run.realtime:
        lines.append(f"Dropped steps: {sum(each.dropped_steps for each in run.behaviors):,}.")
    if run.error:
        lines.append(f"Last error: {run.error}")
    if run.games:
        fields = ("id", "state", "peer", "exchanges", "error")
        rows = [[game[field] for field in fields] for game in plain(run.games)]
        lines += ["", *table(["GAME", "STATE", "ADDRESS", "EXCHANGES", "ERROR"], rows)]
    show(run, lines, args)


def runs_table(runs: Iterable[api.Run]) -> Iterator[str]:
    rows = []
    for run in runs:
        games = sum(game.state not in _GONE for game in run.games)
        start = [run.run_id, api.Run.State.Name(run.state).lower(), str(run.port), games]
        for each in run.behaviors:
            saved = each.checkpoint_step if each.HasField("checkpoint_step") else None
            score = _score(each), each.score_basis
            rows.append([*start, each.name, each.step, *score, each.steps_per_second, saved])
        if not run.behaviors:
            rows.append([*start, *[None] * 6])
    headings = ["RUN", "STATE", "PORT", "GAMES", "BEHAVIOR", "STEP", "SCORE", "OVER", "STEPS/S"]
    return table([*headings, "CHECKPOINT"], rows)
