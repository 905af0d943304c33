"""The settings that an algorithm, an engine or an agent's sensors leave unused."""

from collections.abc import Iterator

from envbridge_protos.specs import BehaviorSpec, ObservationType
from envbridge_trainer.settings.behavior import BehaviorSettings
from envbridge_trainer.settings.hyperparameters import Hyperparameters
from envbridge_trainer.settings.network import NetworkSettings
from envbridge_trainer.settings.run import RunSettings
from envbridge_trainer.settings.trainer_types import keys_used_by

_WINDOW = ("width", "height", "quality_level", "target_frame_rate")
_SPEED = ("time_scale", "capture_frame_rate")
_PARAMETERS = ("num_areas", "environment_parameters")
# For each engine: its name in a sentence, and the keys that never reach it.
_IGNORED_BY = {
    "unity": ("Unity", ()),
    "godot": ("Godot's plugin", (*_WINDOW, *_SPEED, *_PARAMETERS)),
    "unreal": ("Unreal's plugin", (*_WINDOW, *_SPEED, "num_areas")),
    "gym": (
        "a Gymnasium environment",
        (*_WINDOW, *_SPEED, *_PARAMETERS, "no_graphics", "no_graphics_monitor"),
    ),
}
# Those of them that a build does get, on its command line.
_PASSED_TO_BUILDS = {"godot": _SPEED, "unreal": ("capture_frame_rate",)}


def without_effect_on_engine(settings: RunSettings, engine: str, realtime: bool) -> Iterator[str]:
    """Remarks on the settings that never reach the game."""
    receiver, ignored = _IGNORED_BY[engine]
    passed = _PASSED_TO_BUILDS.get(engine, ()) if settings.env_settings.env_path else ()
    causes = {key: f"{receiver} cannot be told it" for key in ignored if key not in passed}
    if realtime:
        cause = "--realtime leaves the game's speed and window alone"
        causes |= dict.fromkeys((*_WINDOW, *_SPEED), cause)
    sections = {
        "engine_settings.": settings.engine_settings,
        "env_settings.": settings.env_settings,
        "": settings,
    }
    for prefix, section in sections.items():
        for key in section.changed(*causes):
            yield f"{prefix}{key}: has no effect: {causes[key]}."


def without_effect_on_sensors(network: NetworkSettings, spec: BehaviorSpec) -> Iterator[str]:
    """Remarks on settings that have no effect with the sensors that a game has announced."""
    sensors = spec.observation_specs
    ranks = {len(sensor.shape) for sensor in sensors if 0 not in sensor.shape}
    has_goal = any(sensor.observation_type == ObservationType.GOAL_SIGNAL for sensor in sensors)
    for key, applies, kind in (
        ("normalize", 1 in ranks, "vector"),
        ("traces", 1 in ranks, "vector"),
        ("vis_encode_type", 3 in ranks, "camera or grid"),
        ("goal_conditioning_type", has_goal, "goal"),
    ):
        if not applies and network.changed(key):
            yield f"network_settings.{key} has no effect: the agent has no {kind} sensor."


def ignored_keys(behavior: BehaviorSettings, trainer_type: str) -> list[str]:
    """The keys that this behavior sets and that `trainer_type` would not honor."""
    common = behavior.hyperparameters.changed(*Hyperparameters.model_fields)
    asked = [f"hyperparameters.{key}" for key in common]
    network = behavior.network_settings.changed("normalize", "memory", "traces", "boards")
    asked += [f"network_settings.{key}" for key in network]
    asked += behavior.changed("behavioral_cloning", "demo_path")
    signals = behavior.reward_signals
    asked += [f"reward_signals.{name}" for name in signals if name != "extrinsic"]
    if "extrinsic" not in signals:  # The game's reward is to be turned off.
        asked.append("reward_signals.extrinsic.strength")
    else:
        changed = signals["extrinsic"].changed("gamma", "strength")
        asked += [f"reward_signals.extrinsic.{key}" for key in changed]
    used = keys_used_by(trainer_type)
    return [key for key in asked if key not in used]
