"""Warnings and refusals for a config whose values are valid, but cannot do what was meant.

What ML-Agents trains with gets only a warning, since working configs hold it.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from unicodedata import normalize

from envbridge_trainer.settings.behavior import BehaviorSettings
from envbridge_trainer.settings.document import Document
from envbridge_trainer.settings.errors import ConfigError, KeyPath, nearest, quoted
from envbridge_trainer.settings.hyperparameters import OnPolicySettings
from envbridge_trainer.settings.network import MemorySettings, NetworkSettings
from envbridge_trainer.settings.reward_signals import RewardSignalSettings
from envbridge_trainer.settings.run import (
    CheckpointSettings,
    EngineSettings,
    EnvSettings,
    RunSettings,
)
from envbridge_trainer.settings.section import Section
from envbridge_trainer.settings.trainer_types import AUTO, BUILT_IN
from envbridge_trainer.settings.unused import ignored_keys
from envbridge_trainer.settings.values import to_number

logger = logging.getLogger(__name__)

MOST_ERRORS_SHOWN = 10


class Rule(NamedTuple):
    """A row of a table below. Each table is for one kind of section."""

    key: str  # its dotted path within that section
    condition: Callable[[Any, Any], object]  # of the key's value and the section
    reason: str  # `{0}` stands for the section
    refuses: bool = False
    at_default: bool = False  # whether a key at its default value is checked too


class Remark(NamedTuple):
    path: KeyPath
    text: str
    refuses: bool = False


def _always(_value: object, _section: object) -> bool:
    return True


def _fraction(key: str, example: float, meaning: str) -> list[Rule]:
    """Just above 1, ML-Agents still trains. From 2 on, the numbers overflow."""
    advice = f"It should be from 0 to 1, such as {example}."
    return [
        Rule(key, lambda x, _: x >= 2, f"makes {meaning} grow without bound. {advice}", True),
        Rule(key, lambda x, _: 1 < x < 2, f"can make {meaning} grow without bound. {advice}"),
    ]


def _learning_rate(key: str) -> list[Rule]:
    return [
        Rule(key, lambda x, _: x == 0, "is 0, so nothing is learned."),
        Rule(key, lambda x, _: x >= 0.1, "is too high to learn with. The usual rate is 3e-4."),
    ]


_TOO_LATE = "is more than max_steps ({0.max_steps}), so the run may end before its first update."
_BEHAVIOR_RULES = [
    *_learning_rate("hyperparameters.learning_rate"),
    *_fraction("hyperparameters.lambd", 0.95, "advantages"),
    *_fraction("hyperparameters.tau", 0.005, "the target network's weights"),
    Rule("hyperparameters.tau", lambda x, _: x == 0, "is 0, so the target network never learns."),
    Rule(
        "hyperparameters.epsilon",
        lambda x, _: not 0 < x < 1,
        "should be above 0 and below 1, such as 0.2. It limits how far an update moves the policy.",
    ),
    Rule("hyperparameters.beta", lambda x, _: x < 0, "is negative, which punishes exploration."),
    Rule(
        "hyperparameters.beta",
        lambda x, _: x > 1,
        "is so high that the agent will keep acting at random. The usual weight is 0.005.",
    ),
    Rule("hyperparameters.init_entcoef", lambda x, _: x == 0, "is 0, so exploring earns nothing."),
    Rule(
        "hyperparameters.batch_size",
        lambda x, b: x > b.hyperparameters.buffer_size and b.trainer_type != AUTO,
        "is more than buffer_size ({0.hyperparameters.buffer_size}), which should hold several.",
        at_default=True,
    ),
    Rule(
        "hyperparameters.buffer_size",
        lambda x, b: x > b.max_steps and isinstance(b.hyperparameters, OnPolicySettings),
        _TOO_LATE,
        at_default=True,
    ),
    Rule("hyperparameters.buffer_init_steps", lambda x, b: x > b.max_steps, _TOO_LATE),
    Rule("hyperparameters.steps_per_update", lambda x, b: x > b.max_steps, _TOO_LATE),
    Rule(
        "hyperparameters.reward_signal_steps_per_update",
        lambda x, b: (
            x != b.hyperparameters.steps_per_update and [*b.reward_signals] == ["extrinsic"]
        ),
        "has no effect without a curiosity, rnd or gail signal to train.",
    ),
    Rule("network_settings.num_layers", lambda x, _: x == 0, "0 gives one layer, as in ML-Agents."),
    Rule(
        "reward_signals",
        lambda x, _: not x.keys() & {"extrinsic", "gail"},
        "does not list `extrinsic`, so the game's reward is ignored. Add `extrinsic: {{}}`.",
    ),
    Rule(
        "reward_signals",
        lambda x, b: not (b.behavioral_cloning or any(each.strength for each in x.values())),
        "every strength is 0, so there is nothing to learn from.",
    ),
    Rule(
        "self_play.window",
        lambda _, b: b.self_play.play_against_latest_model_ratio >= 1,
        "has no effect: with a play_against_latest_model_ratio of 1, no snapshot ever plays.",
    ),
    Rule(
        "self_play.play_against_latest_model_ratio",
        lambda x, _: x > 1,
        "is a share from 0 to 1, so this counts as 1 and no snapshot ever plays.",
    ),
    Rule("threaded", _always, "has no effect: acting and learning overlap unless --sync is given."),
]
_SIGNAL_RULES = [
    *_fraction("gamma", 0.99, "returns"),
    Rule("strength", lambda x, _: x < 0, "is negative, so the agent learns to avoid this reward."),
]
_EXTRINSIC_RULES = [
    *_SIGNAL_RULES,
    Rule("network_settings", _always, "has no effect: the game's reward has no network."),
]
_LEARNED_SIGNAL_RULES = [
    *_SIGNAL_RULES,
    *_learning_rate("learning_rate"),
    Rule("network_settings.memory", _always, "has no effect: a signal sees single steps."),
    Rule("network_settings.traces", _always, "has no effect: a signal sees single steps."),
    Rule("network_settings.boards", _always, "has no effect: only dsac's policy reads boards."),
    Rule("network_settings.deterministic", _always, "has no effect: a signal never acts."),
    Rule(
        "encoding_size",
        lambda x, signal: x != signal.network_settings.hidden_units,
        "has no effect: the signal's network_settings win, with hidden_units "
        "{0.network_settings.hidden_units}. Set that instead.",
    ),
]
_RUN_RULES = [
    *(
        Rule(
            key,
            lambda _, run: not run.env_settings.env_path,
            "has no effect on a game that you start yourself, only on a build that --env or "
            "env_path launches.",
        )
        for key in (
            "env_settings.env_args",
            "env_settings.timeout_wait",
            "env_settings.max_lifetime_restarts",
            "env_settings.restarts_rate_limit_n",
            "env_settings.restarts_rate_limit_period_s",
            "engine_settings.no_graphics",
            "engine_settings.no_graphics_monitor",
        )
    ),
    Rule(
        "env_settings.base_port",
        lambda _, run: not run.env_settings.env_path,
        "has no effect without a build to launch. Other games join on --port.",
    ),
    Rule(
        "env_settings.restarts_rate_limit_period_s",
        lambda _, run: run.env_settings.env_path and run.env_settings.restarts_rate_limit_n == -1,
        "has no effect: a restarts_rate_limit_n of -1 sets no limit.",
    ),
    Rule(
        "engine_settings.no_graphics_monitor",
        lambda _, run: run.env_settings.env_path and run.engine_settings.no_graphics,
        "has no effect: no_graphics wins.",
    ),
    *(
        Rule(f"engine_settings.{key}", lambda x, _: x <= 0, "should be above 0.")
        for key in ("time_scale", "width", "height")
    ),
    Rule("checkpoint_settings.load_model", _always, "is deprecated and does nothing. Use resume."),
    Rule("checkpoint_settings.train_model", _always, "is deprecated: training is the default."),
]
_LESSON_RULES = [
    Rule(
        "completion_criteria.signal_smoothing",
        lambda _, lesson: lesson.completion_criteria.measure == "progress",
        "has no effect: progress is never smoothed.",
    ),
]
_LAST_LESSON_RULES = [
    Rule("completion_criteria", _always, "is ignored, as the last lesson never ends."),
]

_HOMES: dict[str, type[Section]] = {
    "at the top level": RunSettings,
    "directly under a behavior": BehaviorSettings,
    "under network_settings": NetworkSettings,
    "under network_settings.memory": MemorySettings,
    "under a reward signal": RewardSignalSettings,
    "under env_settings": EnvSettings,
    "under engine_settings": EngineSettings,
    "under checkpoint_settings": CheckpointSettings,
}


def home_of(path: KeyPath) -> str | None:
    """Where a key belongs, if it is spelled right but stands in the wrong section."""
    if trainers := [
        name for name, each in BUILT_IN.items() if path[-1] in each.hyperparameters.model_fields
    ]:
        advice = " To use it, set that trainer_type." * (path[-2:-1] == ("hyperparameters",))
        return f"It belongs under the hyperparameters of {', '.join(trainers)}.{advice}"
    homes = (home for home, model in _HOMES.items() if path[-1] in model.model_fields)
    return next((f"It belongs {home}." for home in homes), None)


def all_behaviors(settings: RunSettings) -> Iterator[tuple[tuple[str, ...], BehaviorSettings]]:
    """Every set of settings that a game's behavior may get, with its path in the config."""
    if settings.default_settings is not None:
        yield ("default_settings",), settings.default_settings
    for name, behavior in settings.behaviors.items():
        yield ("behaviors", name), behavior


def review(document: Document, settings: RunSettings) -> None:
    """Raises ConfigError for what is refused, and logs the rest."""
    refusals: list[str] = []
    warnings: list[str] = []
    remarks = [*_in_behaviors(settings), *_in_lessons(settings), *_apply(_RUN_RULES, settings, ())]
    for path, text, refuses in remarks:
        line = f"{document.locate(path)}: {text}"
        flagged = any(path[: len(key)] == key for key in document.flags)
        if flagged or not document.saved_by_a_run:
            (refusals if refuses else warnings).append(line)
        elif refuses:  # What a run saved must always open, so that its models can be played.
            warnings.append(line)
    if refusals:
        raise ConfigError("\n".join(refusals[:MOST_ERRORS_SHOWN]))
    for path, text in _lost_in_reading(document.data, settings, ()):
        warnings.append(f"{document.locate(path)}: {text}")
    for line in warnings:
        logger.warning("%s", line)


def _apply(rules: Iterable[Rule], section: Section, path: KeyPath) -> Iterator[Remark]:
    for rule in rules:
        *parents, key = rule.key.split(".")
        owner: Any = section
        for parent in parents:
            owner = getattr(owner, parent)
        checked = owner and (rule.at_default or owner.changed(key))
        if checked and rule.condition(getattr(owner, key), section):
            yield Remark((*path, *parents, key), rule.reason.format(section), rule.refuses)


def _in_behaviors(settings: RunSettings) -> Iterator[Remark]:
    """What a behavior inherits is reported once, at default_settings."""
    inherited: list[Remark] = []
    for path, behavior in all_behaviors(settings):
        remarks = [*_ignored_by_algorithm(behavior), *_apply(_BEHAVIOR_RULES, behavior, ())]
        for name, signal in behavior.reward_signals.items():
            rules = _EXTRINSIC_RULES if name == "extrinsic" else _LEARNED_SIGNAL_RULES
            remarks += _apply(rules, signal, ("reward_signals", name))
        yield from (r._replace(path=(*path, *r.path)) for r in remarks if r not in inherited)
        if path == ("default_settings",):
            inherited = remarks
        elif "?team=" in path[1]:
            yield Remark(path, "will match nothing. Leave out the `?team=` part.")


def _ignored_by_algorithm(behavior: BehaviorSettings) -> Iterator[Remark]:
    """These are refused, since leaving them out would change what is learned."""
    name = behavior.trainer_type
    for key in ignored_keys(behavior, name):
        why = (
            f"{quoted(name)} does not use this. Remove it, here and in default_settings, or "
            "choose another trainer_type."
        )
        if name not in BUILT_IN:
            why = (
                f"the plug-in {why} If the plug-in does read it, add {quoted(key)} to its "
                "class attribute `uses`."
            )
        yield Remark(tuple(key.split(".")), why, refuses=True)


def _in_lessons(settings: RunSettings) -> Iterator[Remark]:
    listed = [normalize("NFC", name) for name in settings.behaviors]  # as the curriculum compares
    for name, parameter in settings.environment_parameters.items():
        *lessons, last = parameter.curriculum
        path = ("environment_parameters", name, "curriculum")
        yield from _apply(_LAST_LESSON_RULES, last, (*path, len(lessons)))
        for index, lesson in enumerate(lessons):
            yield from _apply(_LESSON_RULES, lesson, (*path, index))
            assert lesson.completion_criteria is not None
            awaited = normalize("NFC", lesson.completion_criteria.behavior)
            if "?team=" in awaited:
                fault, fix = "matches nothing", "Leave out the `?team=` part."
            elif listed and settings.default_settings is None and awaited not in listed:
                fault = "is not under behaviors"
                fix = f"Did you mean {quoted(nearest(awaited, listed, cutoff=0))}?"
            else:
                continue
            text = f"{quoted(awaited)} {fault}, so this lesson never ends. {fix}"
            yield Remark((*path, index, "completion_criteria", "behavior"), text, refuses=True)


def _lost_in_reading(written: object, read: object, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    """Compares the written values with the parsed settings, to find what parsing dropped."""
    if isinstance(written, Mapping) and isinstance(read, Section):
        fields = type(read).model_fields
        for key, value in written.items():
            if key in fields:
                yield from _lost_in_reading(value, getattr(read, key), (*path, key))
            elif "curriculum" in fields:  # A lone sampler, read as the only lesson.
                yield from _lost_in_reading({key: value}, dict(read)["curriculum"][0].value, path)
            else:
                yield (*path, key), _ignored((*path, key), read)
    elif isinstance(written, Mapping) and isinstance(read, Mapping):
        for key, value in written.items():
            yield from _lost_in_reading(value, read.get(key), (*path, key))
    elif isinstance(written, list) and isinstance(read, tuple):
        for index, pair in enumerate(zip(written, read, strict=True)):
            yield from _lost_in_reading(*pair, (*path, index))
    elif isinstance(read, int | float) and not isinstance(read, bool):
        yield from ((path, remark) for remark in _replaced_number(path[-1], written, read))


def _replaced_number(key: str | int, written: object, read: float) -> Iterator[str]:
    given = to_number(written)
    if key == "checkpoint_interval" and int(given) != read:
        if given != BehaviorSettings().checkpoint_interval:
            yield f"has no effect: even_checkpoints sets it to {read}."
    elif isinstance(read, int) and given % 1:
        yield f"should be a whole number, so {written} is read as {read}."
    elif given <= 0 and given < read:
        yield f"{written} is read as {read:g}, which is what it means to ML-Agents."


def _ignored(path: KeyPath, section: Section) -> str:
    if path[-1] in section.retired_keys:
        return "is no longer used, and is ignored."
    match = nearest(str(path[-1]), type(section).model_fields)
    advice = home_of(path) or (f"Did you mean '{match}'?" if match else "")
    return f"unknown key, ignored. {advice}".rstrip()
