"""`trainer_type: auto`: chooses how a behavior learns, from what its game has announced."""

import copy
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from envbridge_trainer.data import BehaviorFound, reduced_sensors, same_shapes, spec_in, step_bytes
from envbridge_trainer.export.formats import can_run_memory
from envbridge_trainer.settings import BehaviorSettings, ConfigError
from envbridge_trainer.settings.behavior import with_recipe
from envbridge_trainer.settings.trainer_types import AUTO
from envbridge_trainer.settings.unused import ignored_keys
from envbridge_trainer.storage.checkpoint import Checkpoint, CheckpointInfo
from envbridge_trainer.storage.sources import Source
from envbridge_trainer.util.memory import memory_limit

Recipe = dict[str, Any]  # a behavior's section of a config

_MOST_TRACED_VALUES = 256  # traces triple the room that a step takes
_MOST_REPLAY_STEPS = 1_000_000
_MOST_REPLAY_BYTES = 1_000_000_000
_MOST_ROLLOUT_BYTES = 500_000_000


class AutoChoice(NamedTuple):
    recipe: Recipe  # for its checkpoints; keys that the user writes later win over it
    settings: BehaviorSettings
    reason: str


def choose(
    written: BehaviorSettings, found: BehaviorFound, source: Source | None, sync: bool = False
) -> AutoChoice:
    """A behavior that starts from a checkpoint goes on as that checkpoint was trained."""
    if source is None:
        recipe, reason = _fresh_recipe(written, found, sync)
    elif isinstance(source.checkpoint, Path):
        recipe, reason = {"trainer_type": "ppo"}, "with ML-Agents' defaults, for its checkpoint"
    else:
        recipe, reason = recipe_of(source.checkpoint.info), "as its checkpoint did"
        if not source.checkpoint.info.progress.get("recipe"):
            reason = "with its checkpoint's network and otherwise that algorithm's defaults"
        if not source.resumes:
            recipe = _sized_again(recipe, written, found, source.checkpoint, sync)
    if keys := ignored_keys(written, recipe["trainer_type"]):
        raise ConfigError(
            f"{found.behavior} learns with {recipe['trainer_type']}, {reason}. That does not use "
            f"{keys[0]}. Remove it{', or train from the start' if source else ''}."
        )
    settings = with_recipe(written, _with_signal_encoders(recipe, written, found))
    return AutoChoice(recipe | _how_it_learns(settings), settings, reason)


def reopened(
    written: BehaviorSettings, found: BehaviorFound, source: Source | None
) -> BehaviorSettings:
    """Gives back to `auto` a section that only repeats what it chose for a game that has changed.

    That is what a run saves in its configuration.yaml.
    """
    if source is None or source.resumes or isinstance(source.checkpoint, Path):
        return written
    info = source.checkpoint.info
    if written.trainer_type == AUTO or same_shapes(spec_in(info.blueprint), found.spec):
        return written
    if not (recipe := info.progress.get("recipe")):
        return written
    sections = {"trainer_type", "hyperparameters", "network_settings", "reward_signals"}
    chosen = BehaviorSettings.model_validate(recipe)
    if chosen.model_dump(include=sections) != written.model_dump(include=sections):
        return written
    rest = written.model_dump(exclude_unset=True, exclude={*sections, "demo_path"})
    return BehaviorSettings.model_validate(rest | {"trainer_type": AUTO})


def _sized_again(
    recipe: Recipe,
    written: BehaviorSettings,
    found: BehaviorFound,
    checkpoint: Checkpoint,
    sync: bool,
) -> Recipe:
    """Each key that has what `auto` gives the earlier shapes gets what it gives the present."""
    name, earlier = recipe["trainer_type"], replace(found, spec=spec_in(checkpoint.info.blueprint))
    recipe = copy.deepcopy(recipe)
    changed = not same_shapes(earlier.spec, found.spec)
    if changed or not Path(recipe.get("demo_path") or "").exists():
        recipe.pop("demo_path", None)  # a clone's, which it can do without
    if name == "dsac":
        before, now = _replay(written, earlier, not sync), _replay(written, found, sync)
    elif changed and name in ("ppo", "poca"):
        before, now = _on_policy(name, earlier), _on_policy(name, found)
    else:
        return recipe
    if checkpoint.tensors.get("policy.traces.gate", 0):  # the policy relies on them
        now["network_settings"]["traces"] = True
    for section in "hyperparameters", "network_settings":
        for key, value in now[section].items():
            if section in recipe and recipe[section].get(key) == before[section].get(key):
                recipe[section][key] = value
    return recipe


def _how_it_learns(settings: BehaviorSettings) -> Recipe:
    """With the user's changes, so that a later start needs no config to go on in the same way."""
    sections = settings.model_dump(
        mode="json",
        exclude_unset=True,
        include={
            "hyperparameters": True,
            "network_settings": True,
            "reward_signals": {"extrinsic"},
        },
        exclude={"network_settings": {"deterministic"}},
    )
    return {name: keys for name, keys in sections.items() if keys}


def recipe_of(info: CheckpointInfo) -> Recipe:
    """What `auto` chose for this checkpoint or, if a config decided, the little that it tells."""
    network = info.blueprint["network_settings"] | {"deterministic": False}
    stated = {"trainer_type": info.trainer_type, "network_settings": network}
    return info.progress.get("recipe") or stated


def explain(choice: AutoChoice, found: BehaviorFound) -> list[str]:
    """A few lines for the user."""
    name, settings = found.behavior, choice.settings
    lines = [f"{name} learns with {settings.trainer_type}, {choice.reason}."]
    if settings.train_while_improving:
        lines += [
            f"It trains for {settings.max_steps:,} steps, and then for as long as it improves."
        ]
    return lines


def _fresh_recipe(
    written: BehaviorSettings, found: BehaviorFound, sync: bool
) -> tuple[Recipe, str]:
    on_policy = _on_policy("poca" if found.in_groups else "ppo", found)
    encoders = written.network_settings.changed("vis_encode_type", "goal_conditioning_type")
    if keys := [*ignored_keys(written, "dsac"), *(f"network_settings.{key}" for key in encoders)]:
        return on_policy, f"since the config has {keys[0]}"
    return _replay(written, found, sync), "which replays past steps and so needs few of them"


def _replay(written: BehaviorSettings, found: BehaviorFound, sync: bool) -> Recipe:
    sensors = found.spec.observation_specs
    values = sum(sensor.shape[0] for sensor in sensors if sensor.kind == "vector")
    traces = 0 < values <= _MOST_TRACED_VALUES and can_run_memory(
        found.spec, found.action_descriptions, found.package_version
    )
    traces = traces and not found.shows_board  # a board shows all that matters
    stored = found.spec._replace(observation_specs=reduced_sensors(sensors))
    size = step_bytes(stored) + 8 * values * traces
    return _shared(found) | {
        "trainer_type": "dsac",
        "reward_signals": {"extrinsic": {"gamma": 0.997}},
        "hyperparameters": {
            "buffer_size": min(_MOST_REPLAY_STEPS, _steps_that_fit(size, _MOST_REPLAY_BYTES)),
            # A slow game leaves time for more. With --sync it would have to wait for them.
            "steps_per_update": 1.0 if sync else 0.25,
            "learning_rate_schedule": "inverse_sqrt",
            "weight_decay": 0.3,
            "grow_horizon": "gamma" not in written.reward_signals["extrinsic"].model_fields_set,
        },
        "network_settings": {
            "normalize": values > 0,
            "traces": traces,
            "boards": found.shows_board,
        },
        "time_horizon": 16,  # steps reach the learner only when their segment ends
    }


def _on_policy(trainer_type: str, found: BehaviorFound) -> Recipe:
    horizon = 32
    steps = max(2048, min(found.agents * horizon, 16_384))
    steps = min(steps, _steps_that_fit(step_bytes(found.spec), _MOST_ROLLOUT_BYTES))
    return _shared(found) | {
        "trainer_type": trainer_type,
        "hyperparameters": {
            "buffer_size": steps,
            "batch_size": max(1, steps // 8),
            "learning_rate_schedule": "constant",
            "max_grad_norm": 0.5,
            "scale_rewards": True,
        },
        "network_settings": _on_policy_network(found),
        "time_horizon": horizon,
    }


def _on_policy_network(found: BehaviorFound) -> Recipe:
    shapes = [sensor.shape for sensor in found.spec.observation_specs if all(sensor.shape)]
    normalize = any(len(shape) == 1 for shape in shapes)
    return {"normalize": normalize, "ignore_outliers": normalize} | _image_encoder(found)


def _image_encoder(found: BehaviorFound) -> Recipe:
    """The default one's strides need 20 pixels a side, and match3's kernels need 5."""
    images = [sensor.shape for sensor in found.spec.observation_specs if sensor.kind == "image"]
    side = min((min(shape[1:]) for shape in images), default=20)
    return {} if side >= 20 else {"vis_encode_type": "match3" if side >= 5 else "fully_connected"}


def _with_signal_encoders(
    recipe: Recipe, written: BehaviorSettings, found: BehaviorFound
) -> Recipe:
    """A learned reward signal has a network of its own, which must fit the images too."""
    signals = dict(recipe.get("reward_signals", {}))
    for name, signal in written.reward_signals.items():
        if name != "extrinsic" and (encoder := _image_encoder(found)):
            width = {"hidden_units": signal.network_settings.hidden_units}  # or `encoding_size`
            signals[name] = {"network_settings": width | encoder}
    return recipe | {"reward_signals": signals} if signals else recipe


def _shared(found: BehaviorFound) -> Recipe:
    return {
        "summary_freq": 10_000 * max(1, math.ceil(found.agents / 64)),
        "train_while_improving": True,
    }


def _steps_that_fit(bytes_each: int, most_bytes: int) -> int:
    """In so many bytes, and in a sixteenth of the machine's memory."""
    return max(1, min(most_bytes, memory_limit()[0] // 16) // bytes_each)
