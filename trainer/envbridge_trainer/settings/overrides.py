"""`--set KEY=VALUE`: changes one key of a config, before the config is checked."""

import re
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

from envbridge_trainer.settings.behavior import BehaviorSettings
from envbridge_trainer.settings.document import Document, load_document
from envbridge_trainer.settings.errors import ConfigError, KeyPath, quoted, suggestion
from envbridge_trainer.settings.hyperparameters import (
    AutoSettings,
    DSACSettings,
    PPOSettings,
    SACSettings,
)
from envbridge_trainer.settings.network import NetworkSettings
from envbridge_trainer.settings.run import CheckpointSettings, EnvSettings, RunSettings
from envbridge_trainer.settings.trainer_types import AUTO
from envbridge_trainer.settings.values import is_nothing

# Where to suggest a key that was given without its section.
_SECTIONS = (
    *(("hyperparameters", model) for model in (PPOSettings, SACSettings, DSACSettings)),
    ("network_settings", NetworkSettings),
    ("env_settings", EnvSettings),
    ("checkpoint_settings", CheckpointSettings),
)


def read_assignment(text: str) -> tuple[str, Any]:
    """Splits `KEY=VALUE`. The value is read as YAML, so it may be a list or a map."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise ConfigError(
            f"--set takes KEY=VALUE, as in hyperparameters.learning_rate=1e-3, not {quoted(text)}."
        )
    return key, load_document(f"value: {value}", f"--set {key}").data["value"]


def set_key(
    document: Document, key: str, value: object, flag: str = "--set", names_key: bool = True
) -> None:
    """A key that starts with one of a behavior's own, such as `max_steps`, is set for them all."""
    origin = f"{flag} {key}" if names_key else flag
    path = tuple(re.sub(r"\[(\d+)\]", r".\1", key).split("."))
    if not all(path):
        raise ConfigError(f"{origin}: a key is names with single dots between them.")
    if path[0] in BehaviorSettings.model_fields:
        sections, rest = _every_behavior(document, path), path
    elif path[0] == "default_settings" and len(path) > 1:
        _state_trainer_types(document)
        if is_nothing(document.data.get("default_settings")):
            document.data["default_settings"] = {"trainer_type": AUTO}
        sections, rest = [("default_settings",)], path[1:]
    elif path[0] == "behaviors" and len(path) > 2:
        name, rest = _one_behavior(document, path[1:], origin)
        sections = [("behaviors", name)]
    elif path[0] in RunSettings.model_fields:
        sections, rest = [()], path
    else:
        raise ConfigError(f"{origin}: unknown key. {_advice(path[0])}")
    for section in sections:
        if rest[0] == "reward_signals" and len(rest) > 1:  # naming another must not drop the game's
            _assign(document, (*section, rest[0]), {"extrinsic": {}}, origin, only_if_absent=True)
        _assign(document, (*section, *rest), value, origin)
        if rest == ("max_steps",):
            _stop_at_max_steps(document, section, origin)


def _stop_at_max_steps(document: Document, section: tuple[str, ...], origin: str) -> None:
    """A config that `auto` saved would take the new `max_steps` as the least to train."""
    key = "train_while_improving"
    own = reduce(getitem, section, document.data)
    defaults = document.data.get("default_settings")
    written = key in own or (isinstance(defaults, Mapping) and key in defaults)
    if written and (*section, key) not in document.flags:
        _assign(document, (*section, key), False, origin)


def _every_behavior(document: Document, path: tuple[str, ...]) -> list[tuple[str, ...]]:
    _state_trainer_types(document)
    sections: list[tuple[str, ...]] = [("behaviors", name) for name in _listed(document)]
    defaults = document.data.get("default_settings")
    # A saved config lists what `auto` chose, and those algorithms have keys that `auto` lacks.
    of_one_algorithm = path[0] == "hyperparameters" and {*path[1:2]} - {*AutoSettings.model_fields}
    is_auto = isinstance(defaults, Mapping) and defaults.get("trainer_type") == AUTO
    if not (is_nothing(defaults) or (sections and is_auto and of_one_algorithm)):
        sections.append(("default_settings",))
    return sections


def _one_behavior(
    document: Document, path: tuple[str, ...], origin: str
) -> tuple[str, tuple[str, ...]]:
    """The behavior's name, which may hold dots, and the path within it."""
    listed = _listed(document)
    splits = [(".".join(path[:end]), path[end:]) for end in range(1, len(path))]
    known = [split for split in splits if split[0] in listed]
    plausible = [split for split in splits if split[1][0] in BehaviorSettings.model_fields]
    name, rest = (known[::-1] or plausible or splits)[0]
    _state_trainer_types(document)
    if name not in listed and is_nothing(document.data.get("default_settings")):
        raise ConfigError(
            f"{origin}: the config has no behavior {quoted(name)}. {suggestion(name, listed)}"
        )
    return name, rest


def _listed(document: Document) -> list[str]:
    behaviors = document.data.get("behaviors")
    return list(behaviors) if isinstance(behaviors, Mapping) else []


def _state_trainer_types(document: Document) -> None:
    """Writes out `trainer_type: auto` where it is implied, since a new key could turn it to PPO."""
    if not _listed(document) and is_nothing(document.data.get("default_settings")):
        document.data["default_settings"] = {"trainer_type": AUTO}
    document.data = RunSettings.expand(document.data)


def _assign(
    document: Document,
    path: tuple[str, ...],
    value: object,
    origin: str,
    only_if_absent: bool = False,
) -> None:
    parent: Any = document.data
    here: KeyPath = ()
    for depth, name in enumerate(path, start=1):
        key: str | int = name
        above = ".".join(map(str, here))
        if isinstance(parent, list):
            if not (name.isdecimal() and int(name) < len(parent)):
                raise ConfigError(
                    f"{origin}: {above} is a list of {len(parent)}, counted from 0, "
                    f"so it has no {quoted(name)}."
                )
            key = int(name)
        elif not isinstance(parent, dict):
            raise ConfigError(f"{origin}: {above} is a value, with no keys under it.")
        here = (*here, key)
        absent = is_nothing(parent[int(key)] if isinstance(parent, list) else parent.get(key))
        if depth == len(path):
            if only_if_absent and not absent:
                return
            parent[key] = _copy(value)
            document.flags[here] = origin
        elif absent:
            parent[key] = {}
            if depth > 1:  # so that a misspelled section is blamed on the flag
                document.flags[here] = origin
        parent = parent[key]


def _copy(value: object) -> Any:
    """Each behavior gets its own, since a later override may change it."""
    if isinstance(value, Mapping):
        return {str(key): _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list | tuple) else value


def _advice(name: str) -> str:
    if name == "gamma":
        return "Did you mean 'reward_signals.extrinsic.gamma'?"
    for section, model in _SECTIONS:
        if name in model.model_fields:
            return f"Did you mean '{section}.{name}'?"
    return suggestion(name, [*BehaviorSettings.model_fields, *RunSettings.model_fields])
