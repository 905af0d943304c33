"""Settings that nothing would use.

One that ML-Agents ignores too gets a warning, since working configs hold it. One that would
silently change what is learned is refused. A key at its default gets neither.
"""

import logging
from collections.abc import Iterator, Mapping
from unicodedata import normalize

from envbridge_protos.specs import BehaviorSpec, ObservationType
from envbridge_trainer.settings.behavior import BehaviorSettings
from envbridge_trainer.settings.document import Document
from envbridge_trainer.settings.errors import ConfigError, KeyPath, nearest, quoted
from envbridge_trainer.settings.hyperparameters import (
    Hyperparameters,
    OnPolicySettings,
    SACSettings,
)
from envbridge_trainer.settings.network import NetworkSettings
from envbridge_trainer.settings.review import Remarks, all_behaviors
from envbridge_trainer.settings.reward_signals import LearnedSignalSettings
from envbridge_trainer.settings.run import EngineSettings, RunSettings
from envbridge_trainer.settings.section import Section
from envbridge_trainer.settings.trainer_types import BUILT_IN, keys_used_by
from envbridge_trainer.settings.values import to_number

logger = logging.getLogger(__name__)

_MOST_REFUSALS_SHOWN = 10
_ONLY_FOR_BUILDS = {
    "env_settings": (
        "env_args",
        "timeout_wait",
        "max_lifetime_restarts",
        "restarts_rate_limit_n",
        "restarts_rate_limit_period_s",
    ),
    "engine_settings": ("no_graphics", "no_graphics_monitor"),
}
_SENT_TO_THE_GAME = tuple(
    key for key in EngineSettings.model_fields if key not in _ONLY_FOR_BUILDS["engine_settings"]
)


def report_unused(document: Document, settings: RunSettings) -> None:
    """Raises ConfigError for what is refused, and logs the rest."""
    refused = [f"{document.locate(path)}: {why}" for path, why in _refusals(settings)]
    if document.saved_by_a_run:  # It must always open, so that the run's models can be played.
        warnings = refused
    elif refused:
        raise ConfigError("\n".join(refused[:_MOST_REFUSALS_SHOWN]))
    else:
        remarks = _without_effect(document.data, settings)
        warnings = [f"{document.locate(path)}: {remark}" for path, remark in remarks]
    for warning in warnings:
        logger.warning("%s", warning)


def _refusals(settings: RunSettings) -> Remarks:
    """Keys that an algorithm would ignore, and lessons that could never end."""
    for path, behavior in all_behaviors(settings):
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
            yield (*path, *key.split(".")), why
    yield from _endless_lessons(settings)


def _without_effect(written: Mapping[str, object], settings: RunSettings) -> Remarks:
    """What a behavior inherits is reported once, at default_settings."""
    defaults = settings.default_settings
    inherited = list(_in_behavior(defaults)) if defaults else []
    yield from ((("default_settings", *key), remark) for key, remark in inherited)
    for name, behavior in settings.behaviors.items():
        for key, remark in _in_behavior(behavior):
            if (key, remark) not in inherited:
                yield ("behaviors", name, *key), remark
    yield from _replaced_intervals(written, settings)
    yield from _in_builds(settings)
    for name, parameter in settings.environment_parameters.items():
        for index, lesson in enumerate(parameter.curriculum[:-1]):
            criteria = lesson.completion_criteria
            if criteria and criteria.measure == "progress" and not criteria.signal_smoothing:
                path = ("environment_parameters", name, "curriculum", index, "completion_criteria")
                yield (*path, "signal_smoothing"), "has no effect: progress is never smoothed."


def without_effect_on_engine(settings: RunSettings, engine: str, realtime: bool) -> Iterator[str]:
    """Remarks on settings that are never sent to `engine`: "unity", "godot" or "gym"."""
    changed = _changed(settings.engine_settings, *_SENT_TO_THE_GAME)
    if realtime:
        cause = "--realtime leaves the game's speed and window alone"
    elif engine == "godot":
        cause = "Godot's plugin cannot be told it"
        if settings.env_settings.env_path:  # A build gets these on its command line.
            changed = [key for key in changed if key not in ("time_scale", "capture_frame_rate")]
    elif engine == "gym":
        cause = "a Gymnasium environment has no such setting"
    else:
        changed, cause = [], ""
    yield from (f"engine_settings.{key}: has no effect: {cause}." for key in changed)
    if engine == "unity":
        return
    keys = [f"env_settings.{key}" for key in _changed(settings.env_settings, "num_areas")]
    keys += ["environment_parameters"] if settings.environment_parameters else []
    if engine == "gym":
        headless = _changed(settings.engine_settings, *_ONLY_FOR_BUILDS["engine_settings"])
        keys += [f"engine_settings.{key}" for key in headless]
    receiver = "Godot's plugin" if engine == "godot" else "a Gymnasium environment"
    yield from (f"{key}: has no effect: {receiver} cannot be told it." for key in keys)


def without_effect_on_sensors(network: NetworkSettings, spec: BehaviorSpec) -> Iterator[str]:
    """Remarks on settings that have no effect with the sensors that a game has announced."""
    sensors = spec.observation_specs
    ranks = {len(sensor.shape) for sensor in sensors if 0 not in sensor.shape}
    has_goal = any(sensor.observation_type == ObservationType.GOAL_SIGNAL for sensor in sensors)
    for key, applies, kind in (
        ("normalize", 1 in ranks, "vector"),
        ("vis_encode_type", 3 in ranks, "camera or grid"),
        ("goal_conditioning_type", has_goal, "goal"),
    ):
        if not applies and _changed(network, key):
            yield f"network_settings.{key} has no effect: the agent has no {kind} sensor."


def _changed(section: Section, *keys: str) -> list[str]:
    """Those of `keys` that are not at their defaults."""
    fields = type(section).model_fields
    return [
        key
        for key in keys
        if getattr(section, key) != fields[key].get_default(call_default_factory=True)
    ]


def ignored_keys(behavior: BehaviorSettings, trainer_type: str) -> list[str]:
    """The keys that this behavior sets and that `trainer_type` would not honor."""
    common = _changed(behavior.hyperparameters, *Hyperparameters.model_fields)
    asked = [f"hyperparameters.{key}" for key in common]
    asked += [f"network_settings.{key}" for key in _changed(behavior.network_settings, "memory")]
    asked += _changed(behavior, "behavioral_cloning")
    signals = behavior.reward_signals
    asked += [f"reward_signals.{name}" for name in signals if name != "extrinsic"]
    if "extrinsic" not in signals:  # The game's reward is to be turned off.
        asked.append("reward_signals.extrinsic.strength")
    else:
        changed = _changed(signals["extrinsic"], "gamma", "strength")
        asked += [f"reward_signals.extrinsic.{key}" for key in changed]
    used = keys_used_by(trainer_type)
    return [key for key in asked if key not in used]


def _endless_lessons(settings: RunSettings) -> Remarks:
    listed = [normalize("NFC", name) for name in settings.behaviors]  # as the curriculum compares
    for name, parameter in settings.environment_parameters.items():
        for index, lesson in enumerate(parameter.curriculum[:-1]):
            assert lesson.completion_criteria is not None
            awaited = normalize("NFC", lesson.completion_criteria.behavior)
            path = ("environment_parameters", name, "curriculum", index, "completion_criteria")
            if "?team=" in awaited:
                yield (
                    (*path, "behavior"),
                    f"{quoted(awaited)} matches nothing, so this lesson never ends. "
                    "Leave out the `?team=` part.",
                )
            elif listed and settings.default_settings is None and awaited not in listed:
                yield (
                    (*path, "behavior"),
                    f"{quoted(awaited)} is not under behaviors, so this lesson never ends. "
                    f"Did you mean {quoted(nearest(awaited, listed, cutoff=0))}?",
                )


def _in_behavior(behavior: BehaviorSettings) -> Remarks:
    if behavior.threaded:
        yield ("threaded",), "has no effect: acting and learning overlap unless --sync is given."
    if behavior.network_settings.num_layers == 0:
        yield ("network_settings", "num_layers"), "0 gives one layer, as in ML-Agents."
    play = behavior.self_play
    if play and play.play_against_latest_model_ratio >= 1 and _changed(play, "window"):
        yield (
            ("self_play", "window"),
            "has no effect: with a play_against_latest_model_ratio of 1, no snapshot ever plays.",
        )
    for key, remark in _in_hyperparameters(behavior):
        yield ("hyperparameters", *key), remark
    for key, remark in _in_signals(behavior):
        yield ("reward_signals", *key), remark


def _in_hyperparameters(behavior: BehaviorSettings) -> Remarks:
    own, max_steps = behavior.hyperparameters, behavior.max_steps
    too_late = f"is more than max_steps ({max_steps}), so the run may end before its first update."
    if isinstance(own, OnPolicySettings) and own.buffer_size > max_steps:
        yield ("buffer_size",), too_late
    if isinstance(own, SACSettings):
        if own.buffer_init_steps > max_steps:
            yield ("buffer_init_steps",), too_late
        learns = behavior.reward_signals.keys() - {"extrinsic"}
        if not learns and own.reward_signal_steps_per_update not in (1, own.steps_per_update):
            yield (
                ("reward_signal_steps_per_update",),
                "has no effect without a curiosity, rnd or gail signal to train.",
            )


def _in_signals(behavior: BehaviorSettings) -> Remarks:
    for name, signal in behavior.reward_signals.items():
        network = signal.network_settings
        if not isinstance(signal, LearnedSignalSettings):
            if network != NetworkSettings():
                yield (name, "network_settings"), "has no effect: the game's reward has no network."
            continue
        if network.memory:
            yield (name, "network_settings", "memory"), "has no effect: a signal sees single steps."
        if network.deterministic:
            yield (name, "network_settings", "deterministic"), "has no effect: a signal never acts."
        if signal.encoding_size not in (None, network.hidden_units):
            yield (
                (name, "encoding_size"),
                "has no effect: the signal's network_settings win, with hidden_units "
                f"{network.hidden_units}. Set that instead.",
            )


def _replaced_intervals(written: Mapping[str, object], settings: RunSettings) -> Remarks:
    usual = BehaviorSettings.model_fields["checkpoint_interval"].default
    for path, behavior in all_behaviors(settings):
        key: KeyPath = (*path, "checkpoint_interval")
        given: object = written
        for part in key:
            given = given.get(part) if isinstance(given, Mapping) else None
        actual = behavior.checkpoint_interval
        if behavior.even_checkpoints and given and to_number(given) not in (usual, actual):
            yield key, f"has no effect: even_checkpoints sets it to {actual}."


def _in_builds(settings: RunSettings) -> Remarks:
    env, engine = settings.env_settings, settings.engine_settings
    if env.env_path is None:
        for section, keys in _ONLY_FOR_BUILDS.items():
            for key in _changed(getattr(settings, section), *keys):
                yield (
                    (section, key),
                    "has no effect on a game that you start yourself, only on a build that --env "
                    "or env_path launches.",
                )
        if _changed(env, "base_port"):
            yield (
                ("env_settings", "base_port"),
                "has no effect without a build to launch. Other games join on --port.",
            )
        return
    if engine.no_graphics_monitor and engine.no_graphics:
        yield ("engine_settings", "no_graphics_monitor"), "has no effect: no_graphics wins."
    if env.restarts_rate_limit_n == -1 and _changed(env, "restarts_rate_limit_period_s"):
        yield (
            ("env_settings", "restarts_rate_limit_period_s"),
            "has no effect: a restarts_rate_limit_n of -1 sets no limit.",
        )
