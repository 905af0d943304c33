"""The mistakes that the doctor knows, each with its fix."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from envbridge_protos.names import split_behavior_name
from envbridge_protos.specs import DimensionProperty, ObservationSpec
from envbridge_server.doctor.examination import Examination
from envbridge_server.doctor.stats import BehaviorStats, Ranges
from envbridge_server.observation_sizes import name_indices, name_sensor

_ENOUGH_DECISIONS = 100  # fewer cannot show that something never happens
_LARGE_REWARD = 100.0
_POISONOUS = 1e15  # the trainer treats a larger reward as infinite
_SMALLEST_DEFAULT_IMAGE = 20
_ABSENT_EXCHANGES = 1_000


class Finding(NamedTuple):
    """An error stops or spoils training. A warning is about something that may be intended."""

    severity: Literal["error", "warning"]
    code: str
    problem: str
    fix: str
    behavior: str | None = None


def find_mistakes(examination: Examination) -> list[Finding]:
    """Errors first."""
    findings = [*_of_the_game(examination), *_of_teams(examination.behavior_stats)]
    for name, stats in examination.behavior_stats.items():
        own = [*_of_sensors(stats), *_of_actions(stats), *_of_rewards(stats)]
        own += _of_episodes(stats, examination.exchanges)
        findings += [finding._replace(behavior=name) for finding in own]
    return sorted(findings, key=lambda finding: finding.severity)


def _of_the_game(examination: Examination) -> Iterator[Finding]:
    if examination.refusal:
        fix = "Mend that message. A trainer disconnects the game at the same point."
        yield Finding("error", "protocol", examination.refusal, fix)
    elif not examination.decisions:
        yield Finding(
            "error",
            "no-decisions",
            "No agent asked for a decision.",
            "In Unity an agent must be enabled, have the Behavior Type Default, and have a "
            "Decision Requester or call RequestDecision.",
        )
    if examination.vanished:
        yield Finding(
            "warning",
            "no-goodbye",
            "The game went away without a goodbye.",
            "Look in its log for a crash. A game that quits should send status 400 first.",
        )


def _of_teams(behavior_stats: dict[str, BehaviorStats]) -> Iterator[Finding]:
    first: dict[str, tuple[str, object]] = {}
    for name, stats in behavior_stats.items():
        sensors, actions = stats.spec
        shapes = [(sensor.shape, sensor.observation_type) for sensor in sensors], actions
        other, known = first.setdefault(split_behavior_name(name)[0], (name, shapes))
        if known != shapes:
            problem = (
                f"Its sensors or actions differ from those of {other}, whose policy it shares."
            )
            fix = "Make them agree, or give this team another behavior name."
            yield Finding("error", "teams-differ", problem, fix, name)


def _of_sensors(stats: BehaviorStats) -> Iterator[Finding]:
    specs = stats.spec.observation_specs
    if not any(math.prod(sensor.shape) for sensor in specs):
        fix = "Add a sensor, or raise the vector observation's Space Size."
        yield Finding("error", "no-observations", "The agents observe nothing.", fix)
    for index, (sensor, ranges) in enumerate(zip(specs, stats.sensors, strict=True)):
        who = name_sensor(index, sensor)
        yield from _non_finite(who, ranges, "observation")
        yield from _of_shape(who, sensor)
        if complaint := stats.sizes[index].complaint():
            yield Finding("warning", "large-observation", *complaint)
        if stats.decisions >= _ENOUGH_DECISIONS:
            yield from _of_constants(who, sensor, ranges)


def _non_finite(who: str, ranges: Ranges, kind: str) -> Iterator[Finding]:
    fix = "Look for a division by zero, a normalized zero vector or an unset value."
    if ranges.non_finite:
        problem = (
            f"{who} had {ranges.non_finite:,} non-finite values, first {ranges.first_non_finite}."
        )
        yield Finding("error", f"non-finite-{kind}", problem, fix)
    elif kind == "reward" and ranges.magnitude > _POISONOUS:
        problem = f"{who} reached {ranges.magnitude:.3g}, which training treats as infinite."
        yield Finding("error", f"non-finite-{kind}", problem, fix)


def _of_shape(who: str, sensor: ObservationSpec) -> Iterator[Finding]:
    if len(sensor.shape) == 2 and sensor.dimension_property[0] != DimensionProperty.VARIABLE_SIZE:
        problem = f"{who} has two axes, but is not marked as a list of entities."
        fix = "Give it the dimension properties (4, 1), or flatten it to a vector."
        yield Finding("error", "unsupported-sensor", problem, fix)
    if len(sensor.shape) == 3 and min(sensor.shape[1:]) < _SMALLEST_DEFAULT_IMAGE:
        yield Finding(
            "warning",
            "small-image",
            f"{who} is {sensor.shape[1]} by {sensor.shape[2]}, too small for the default encoder.",
            "Set vis_encode_type to match3 (from 5 by 5) or fully_connected.",
        )


def _of_constants(who: str, sensor: ObservationSpec, ranges: Ranges) -> Iterator[Finding]:
    constant = ranges.constant
    if constant and len(constant) == len(ranges.low):
        fix = "Check that the game fills it in."
        if len(sensor.shape) == 3:
            fix += " A camera sees nothing under --no-graphics."
        yield Finding("warning", "constant-observation", f"{who} never changed.", fix)
    elif constant and len(sensor.shape) == 1:  # still pixels and unused rows are normal
        yield Finding(
            "warning",
            "constant-observation",
            f"{who} never changed at {name_indices(constant)}.",
            "Unless random play cannot change them, fill them in or remove them. Unity pads "
            "with zeros when Space Size is more than what the agent adds.",
        )


def _of_actions(stats: BehaviorStats) -> Iterator[Finding]:
    actions = stats.spec.action_spec
    if not actions.continuous_size and not actions.discrete_size:
        fix = "Declare continuous actions or a discrete branch."
        yield Finding("error", "no-actions", "The agents have no actions.", fix)
    for branch, (closed, allowed) in enumerate(zip(stats.closed, stats.ever_allowed, strict=True)):
        if closed:
            problem = f"Branch {branch} had every choice masked in {closed:,} decisions."
            fix = "Always allow one choice, such as doing nothing. In a mask, true means forbidden."
            yield Finding("error", "fully-masked", problem, fix)
        elif stats.decisions >= _ENOUGH_DECISIONS and not allowed.all():
            never = name_indices(np.flatnonzero(~allowed).tolist())
            fix = "Unless random play cannot unlock them, check the mask or shrink the branch."
            yield Finding(
                "warning", "never-allowed", f"Branch {branch} always masked {never}.", fix
            )
        if len(allowed) == 1:
            problem = f"Branch {branch} has one choice, so it decides nothing."
            yield Finding("warning", "single-choice", problem, "For on and off, give it size 2.")


def _of_rewards(stats: BehaviorStats) -> Iterator[Finding]:
    both = {"The reward": stats.reward, "The group reward": stats.group_reward}
    for who, ranges in both.items():
        yield from _non_finite(who, ranges, "reward")
        if _LARGE_REWARD < ranges.magnitude <= _POISONOUS:
            problem = f"{who} reaches {ranges.magnitude:.4g} between two decisions."
            yield Finding("warning", "large-reward", problem, "Scale rewards to about -1 to 1.")
    rewarded = any(ranges.magnitude or ranges.non_finite for ranges in both.values())
    if stats.decisions >= _ENOUGH_DECISIONS and not rewarded:
        yield Finding(
            "warning",
            "no-rewards",
            f"No reward came in {stats.decisions:,} decisions.",
            "Check that the game gives any. If random play cannot earn one, add a shaped reward, "
            "a curriculum, curiosity or demonstrations.",
        )
    if stats.ungrouped_rewards:
        problem = f"{stats.ungrouped_rewards:,} group rewards went to agents that are in no group."
        fix = "Register the agents with a group, or use the agent's own reward."
        yield Finding("warning", "group-reward-without-group", problem, fix)
    if stats.unearned_rewards:
        yield Finding(
            "warning",
            "reward-before-decision",
            f"{stats.unearned_rewards:,} episodes had a reward before their first decision, "
            "which no action earned and training drops.",
            "Give an episode's last reward before ending it, not after. A small reward on every "
            "physics step does this too, and is harmless.",
        )


def _of_episodes(stats: BehaviorStats, exchanges: int) -> Iterator[Finding]:
    if stats.decisions >= _ENOUGH_DECISIONS and not stats.ended:
        yield Finding(
            "warning",
            "no-endings",
            f"No episode ended in {stats.decisions:,} decisions, so training would show no reward.",
            "End episodes, or set a Max Step. If they are just long, raise --steps and --seconds.",
        )
    if stats.stray_endings:
        yield Finding(
            "warning",
            "ending-without-decision",
            f"{stats.stray_endings:,} episodes ended before any decision, and teach nothing.",
            "Check for agents that start in an ending state or are ended twice, and that an "
            "ending has the same id as the decisions.",
        )
    since = exchanges - _ABSENT_EXCHANGES
    if absent := sum(episode.last_exchange <= since for episode in stats.episodes.of(0)):
        yield Finding(
            "warning",
            "vanished-agents",
            f"{absent:,} agents fell silent for {_ABSENT_EXCHANGES:,} messages with no ending.",
            "End an agent's episode when it is removed, and keep its id from step to step.",
        )
