"""Says which of several runs is better, and whether that is more than noise."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.metrics.scores import Estimate, Returns, number
from envbridge_trainer.metrics.statistics import ELO_TAG
from envbridge_trainer.results.curves import SCORE, Curve
from envbridge_trainer.results.results import Results
from envbridge_trainer.settings.differences import SEED

_SUMMARIES_FOR_NOISE, _SUMMARIES_IN_A_FIGURE = 10, 5
_TRAINERS_TAGS = "Environment/", "Losses/", "Policy/", "Self-play/", "Is Training"
_LESSON_VALUE = re.compile(
    r"environment_parameters\.(.+)\.curriculum\.([0-9]+)\.value\.sampler_parameters\.(?!seed)(.+)"
)


@dataclass(frozen=True)
class Comparison:
    """Of the runs that have a score for one behavior."""

    behavior: str
    step: int  # the last that all of them have reached
    at_step: dict[str, Estimate]  # by run id
    verdicts: list[str]  # on each run against the first


def compare(runs: Sequence[Results], tag: str = SCORE) -> Iterator[Comparison]:
    """By their scores, or by another statistic."""
    for behavior in dict.fromkeys(name for run in runs for name in run.curves.tags()):
        curves = {run: curve for run in runs if len(curve := run.curves.curve(behavior, tag))}
        if curves:
            yield _compare(behavior, curves, tag)


def find_tag(runs: Sequence[Results], statistic: str) -> str:
    """The tag of a statistic that at least one of the runs has."""
    known = sorted({tag for run in runs for tags in run.curves.tags().values() for tag in tags})
    for tag in (f"Game/{SCORE}",) * (statistic == SCORE) + (statistic,):
        if tag in known:
            return tag
    games = [tag for tag in known if tag != SCORE and not tag.startswith(_TRAINERS_TAGS)]
    raise EnvbridgeError(
        f"None of these runs has a statistic {statistic!r}. Their games sent: "
        f"{', '.join(games[:40]) or 'none'}."
    )


def unread_settings(run: Results) -> str:
    """A sentence on what `run.settings` lacks, if anything."""
    if SEED in run.settings:
        return ""
    part = "only its behaviors' settings are compared" if run.settings else "it is left out"
    return f"The configuration.yaml of {run.run_id} is missing or cannot be read, so {part}."


def _compare(behavior: str, curves: dict[Results, Curve], tag: str) -> Comparison:
    step = int(min(curve.steps[-1] for curve in curves.values()))
    first, *others = _groups(list(curves))
    if tag == SCORE and any(len(run.curves.curve(behavior, ELO_TAG)) for run in curves):
        names = " ".join(f'"{run.run_id}"' if " " in run.run_id else run.run_id for run in curves)
        verdicts = [
            "In self-play, each run is rated among its own snapshots, so only playing them ranks "
            f"them: envbridge match {names}"
        ][: len(others)]
    else:
        verdicts = [_verdict(behavior, group, first, curves, tag) for group in others]
    scores = {run.run_id: found for run in curves if (found := _figure(run, behavior, step, tag))}
    return Comparison(behavior, step, scores, verdicts)


def _figure(run: Results, behavior: str, step: float, tag: str) -> Estimate | None:
    """The score at that step or, of another statistic, the mean of the last summaries."""
    if tag == SCORE:
        return run.curves.score(behavior, step)
    values = run.curves.in_lesson(behavior, step, tag).values
    last = values[-min(_SUMMARIES_IN_A_FIGURE, math.ceil(len(values) / 2)) :].tolist()
    return Returns.of(last).estimate("summaries") if last else None


def _groups(runs: Sequence[Results]) -> list[list[Results]]:
    """Runs that differ only in their seed. If all do, it is the game that was changed."""
    groups: dict[object, dict[object, Results]] = {}
    for run in runs:
        settings = dict(run.settings)
        seed = settings.pop(SEED, None)
        key: object = repr(sorted(settings.items()))
        if seed is None or seed in groups.get(key, {}):
            key = run
        groups.setdefault(key, {})[seed] = run
    if len(groups) == 1:
        return [[run] for run in runs]
    return [list(group.values()) for group in groups.values()]


def _verdict(
    behavior: str,
    group: list[Results],
    first: list[Results],
    curves: dict[Results, Curve],
    tag: str,
) -> str:
    name, baseline = (" + ".join(run.run_id for run in each) for each in (group, first))
    step = min(curves[run].steps[-1] for run in (*group, *first))
    for run in (*group, *first[1:]):
        if difference := _other_task(behavior, step, run, first[0]):
            return (
                f"{name} is not ranked against {baseline}, since their lessons or environment "
                f"parameters differ at step {step:,.0f}: {difference}."
            )
    scores = [[_figure(run, behavior, step, tag) for run in each] for each in (group, first)]
    if any(None in each for each in scores):
        return f"{name} and {baseline} have no stretch of steps in common yet."
    own, other = (
        _with_noise(list(filter(None, found)), runs[0].curves.in_lesson(behavior, step, tag))
        for found, runs in zip(scores, (group, first), strict=True)
    )
    figures = f"{number(own.mean)} against {number(other.mean)} at step {step:,.0f}"
    words = (
        ("ahead of", "behind")
        if tag == SCORE
        else (f"higher in {tag} than", f"lower in {tag} than")
    )
    if (
        tag != SCORE
        and len({np.diff(curves[run].steps, prepend=0).min() for run in (*group, *first)}) > 1
    ):
        figures += " (if the game sums it, these do not compare, since their summary_freq differs)"
    if not (own.exceeds(other) or other.exceeds(own)):
        return f"{name} is within noise of {baseline}: {figures}."
    verdict = f"{name} is {words[own.mean < other.mean]} {baseline}: {figures}"
    if min(len(group), len(first)) > 1:
        return f"{verdict}, which is more than their seeds differ."
    return f"{verdict}. Another seed could change that."


def _with_noise(scores: list[Estimate], curve: Curve) -> Estimate:
    """The noise is that between seeds, between episodes or, if larger, between summaries."""
    if len(scores) > 1:
        return Returns.of([each.mean for each in scores]).estimate("seeds")
    (score,) = scores
    covered = score.count
    if score.unit == "episodes":
        episodes = np.nan_to_num(curve.episodes[::-1]).cumsum()
        covered = int(np.searchsorted(episodes, score.count - score.unfinished)) + 1
    # The first half of a run is mostly its climb.
    count = min(max(covered, _SUMMARIES_FOR_NOISE), math.ceil(len(curve) / 2))
    if count < 4:
        return score
    # From the differences of neighbours, so that a steady climb does not count as noise.
    error = float(np.diff(curve.values[-count:]).std(ddof=1)) / math.sqrt(2 * max(1, covered))
    if score.unit == "episodes" and score.error is not None and score.error >= error:
        return score
    return Estimate(mean=score.mean, error=error, count=count, unit="summaries")


def _other_task(behavior: str, step: float, run: Results, other: Results) -> str:
    """Names an environment parameter in which they differ at that step, if there is one."""
    by_value = all(SEED in each.settings for each in (run, other))
    tasks = [_task(each, behavior, step, by_value) for each in (run, other)]
    for parameter in tasks[0] | tasks[1]:
        absent = "not set" if by_value else "in its first lesson", ""
        own, others = (each.get(parameter, absent) for each in tasks)
        if own[0] != others[0]:
            return (
                f"{parameter} is {''.join(own)} in {run.run_id}, "
                f"and {''.join(others)} in {other.run_id}"
            )
    return ""


def _task(run: Results, behavior: str, step: float, by_value: bool) -> dict[str, tuple[str, str]]:
    """Each parameter's value and its lesson's name or, unless `by_value`, its lesson's number."""
    lessons = run.curves.lessons(behavior, step)
    task = {name: (f"in lesson number {n}", "") for name, n in lessons.items() if n}
    if by_value:
        samplers: dict[str, list[str]] = {}
        for key, value in run.settings.items():
            if (match := _LESSON_VALUE.fullmatch(key)) and int(match[2]) == lessons.get(
                match[1], 0
            ):
                text = f"{value:g}" if isinstance(value, float) else str(value)
                part = text if match[3] == "value" else f"{match[3]} {text}"
                samplers.setdefault(match[1], []).append(part)
        for name, parts in samplers.items():
            lesson = run.lesson_name(name, lessons.get(name, 0))
            task[name] = ", ".join(parts), f" (lesson {lesson})" if lesson else ""
    pinned = run.status().parameters
    return task | {name: (f"{value:g}", " (pinned)") for name, value in pinned.items()}
