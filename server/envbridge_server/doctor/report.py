"""An examination's result, as plain JSON and as text."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from envbridge_protos.specs import ObservationSpec
from envbridge_server.doctor.examination import Examination
from envbridge_server.doctor.findings import find_mistakes
from envbridge_server.doctor.stats import BehaviorStats, Ranges

Json = dict[str, Any]


def make_report(examination: Examination) -> Json:
    game, seconds, gaps = examination.game, examination.played_seconds, examination.game_seconds
    return {
        "package_version": game and game.hello.package_version,
        "communication_version": game and game.hello.communication_version,
        "exchanges": examination.exchanges,
        "decisions": examination.decisions,
        "seconds": seconds,
        "decisions_per_second": examination.decisions / seconds if seconds else None,
        "game_step_ms": 1000 * float(np.median(gaps)) if gaps else None,
        "largest_request_bytes": examination.largest_request,
        "behaviors": {
            name: _behavior(stats) for name, stats in sorted(examination.behavior_stats.items())
        },
        "stats": dict(examination.stats),
        "other_side_channels": dict(examination.other_channels),
        "findings": [finding._asdict() for finding in find_mistakes(examination)],
    }


def describe(report: Json) -> Iterator[str]:
    """The lines hold names that the game chose, so escape them before they reach a terminal."""
    if report["package_version"] is not None:
        yield (
            f"Package {report['package_version']}, protocol {report['communication_version']}: "
            f"{report['decisions']:,} decisions in {report['exchanges']:,} messages of up to "
            f"{report['largest_request_bytes']:,} bytes."
        )
    if report["decisions_per_second"]:
        yield (
            f"{report['decisions_per_second']:,.0f} decisions a second. From a reply to the next "
            f"message takes {report['game_step_ms']:.2f} ms (median)."
        )
    for key in ("stats", "other_side_channels"):
        if report[key]:
            yield f"{key.replace('_', ' ').capitalize()}: {', '.join(report[key])}"
    for name, behavior in report["behaviors"].items():
        yield ""
        yield f"{name}: {behavior['agents']:,} agents, {behavior['decisions']:,} decisions"
        yield from (f"  {label:<15} {text}" for label, text in _rows(behavior))
    yield ""
    for finding in report["findings"]:
        who = f" {finding['behavior']}:" if finding["behavior"] else ""
        yield f"{finding['severity']} [{finding['code']}]{who} {finding['problem']}"
        yield f"  Fix: {finding['fix']}"
    if not report["findings"]:
        yield "No mistakes found."


def _behavior(stats: BehaviorStats) -> Json:
    sensors, actions = stats.spec
    return {
        "agents": len(stats.agents),
        "decisions": stats.decisions,
        "continuous_size": actions.continuous_size,
        "discrete_branches": list(actions.discrete_branches),
        "observations": list(map(_sensor, sensors, stats.sensors)),
        "reward": _range(stats.reward),
        "group_reward": _range(stats.group_reward),
        "episodes": len(stats.ended),
        "interrupted": stats.interrupted,
        "episode_reward": _figures([episode.reward for episode in stats.ended]),
        "episode_length": _figures([episode.decisions for episode in stats.ended]),
    }


def _sensor(spec: ObservationSpec, ranges: Ranges) -> Json:
    return {"name": spec.name, "shape": list(spec.shape), "range": _range(ranges)}


def _range(ranges: Ranges) -> list[float] | None:
    return list(span) if (span := ranges.span) else None


def _figures(values: Sequence[float]) -> Json | None:
    finite = list(filter(math.isfinite, values))
    if not finite:
        return None
    return {"mean": sum(finite) / len(finite), "min": min(finite), "max": max(finite)}


def _rows(behavior: Json) -> Iterator[tuple[str, str]]:
    yield (
        "actions",
        f"{behavior['continuous_size']} continuous, branches {behavior['discrete_branches']}",
    )
    for index, sensor in enumerate(behavior["observations"]):
        yield f"sensor {index}", f"{sensor['name']} {sensor['shape']}, {_between(sensor['range'])}"
    yield "reward", _between(behavior["reward"])
    if behavior["group_reward"] != [0, 0]:
        yield "group reward", _between(behavior["group_reward"])
    yield "episodes", f"{behavior['episodes']:,} ended, {behavior['interrupted']:,} interrupted"
    for key in ("episode_reward", "episode_length"):
        if figures := behavior[key]:
            ends = _between([figures["min"], figures["max"]])
            yield key.replace("_", " "), f"mean {figures['mean']:.4g}, {ends}"


def _between(span: Sequence[float] | None) -> str:
    return "no values" if span is None else f"from {span[0]:.4g} to {span[1]:.4g}"
