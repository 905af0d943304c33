"""Resolved settings as `configuration.yaml`."""

from typing import Any

import yaml

from envbridge_protos.limits import Limits
from envbridge_trainer.settings.behavior import BehaviorSettings
from envbridge_trainer.settings.hyperparameters import OnPolicySettings
from envbridge_trainer.settings.network import NetworkSettings
from envbridge_trainer.settings.review import all_behaviors
from envbridge_trainer.settings.run import RunSettings
from envbridge_trainer.settings.section import Section
from envbridge_trainer.settings.trainer_types import AUTO


def dump_config(settings: RunSettings) -> str:
    """YAML that reads back the same, except that `force` and `resume_from` are then ignored.

    ML-Agents takes it too, unless a key or trainer type of ours is set.
    """
    return _to_yaml(as_plain(settings))


def dump_run_config(settings: RunSettings, seed: int) -> str:
    """A run's `configuration.yaml`: its settings and its seed, but not how it was last started."""
    plain = as_plain(settings.with_checkpoints(resume=False, resume_from=None, force=False))
    plain["env_settings"]["seed"] = seed
    if "time_scale" not in settings.engine_settings.model_fields_set:
        del plain["engine_settings"]["time_scale"]  # Godot keeps its own speed unless this is set
    return _to_yaml(plain)


def as_written(data: dict[str, Any]) -> str:
    """A `Document`'s data as YAML, with no key that it does not have."""
    return yaml.dump(data, Dumper=_PlainDumper, sort_keys=False, width=10_000)


def game_sections(settings: RunSettings) -> dict[str, Any]:
    """The sections that are sent to games, which a checkpoint needs in order to be played."""
    plain = as_plain(settings)
    return {key: plain[key] for key in ("engine_settings", "environment_parameters")}


def _to_yaml(plain: dict[str, Any]) -> str:
    # ASCII with escapes, since ML-Agents reads it in whatever encoding the system has.
    return yaml.safe_dump(plain, sort_keys=False, width=10_000)


def as_plain(settings: RunSettings) -> dict[str, Any]:
    """Maps, lists and scalars, without those of our own keys that are at their defaults."""
    plain: dict[str, Any] = _with_lists(settings.model_dump())
    plain["environment_parameters"] = plain["environment_parameters"] or None
    if settings.checkpoint_settings.resume_from is None:
        del plain["checkpoint_settings"]["resume_from"]
    usual = Limits()
    limits = {key: n for key, n in plain.pop("limits").items() if n != getattr(usual, key)}
    if limits:
        plain["limits"] = limits

    # A key that default_settings sets stays in every behavior, which would otherwise inherit it.
    inherited: dict[str, Any] = {}
    any_auto = any(each.trainer_type == AUTO for _, each in all_behaviors(settings))
    for path, each in all_behaviors(settings):
        section = plain if len(path) == 1 else plain[path[0]]
        # `auto` would no longer choose a key that is written, here or in default_settings.
        if each.trainer_type == AUTO or (any_auto and len(path) == 1):
            section[path[-1]] = {"trainer_type": each.trainer_type} | _with_lists(each.written())
        else:
            ours = (
                "target_reward",
                "target_episodes",
                "train_while_improving",
                "best_by",
                "demo_path",
            )
            _drop_unset(section[path[-1]], inherited, BehaviorSettings, *ours)
            _drop_unset(
                section[path[-1]]["hyperparameters"],
                inherited.get("hyperparameters", {}),
                OnPolicySettings,
                *("max_grad_norm", "scale_rewards"),
            )
            _drop_unset_in_networks(section[path[-1]], inherited)
        inherited = plain["default_settings"] or {}
    return plain


def _drop_unset_in_networks(owner: dict[str, Any], inherited: dict[str, Any]) -> None:
    """`owner` is a behavior or one of its reward signals."""
    network, above = owner["network_settings"], inherited.get("network_settings", {})
    _drop_unset(network, above, NetworkSettings, "ignore_outliers", "traces", "boards")
    for name, signal in owner.get("reward_signals", {}).items():
        _drop_unset_in_networks(signal, inherited.get("reward_signals", {}).get(name, {}))


def _drop_unset(
    section: dict[str, Any], inherited: dict[str, Any], model: type[Section], *keys: str
) -> None:
    for key in section.keys() & keys:
        if key not in inherited and section[key] == model.model_fields[key].default:
            del section[key]


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    return [_with_lists(item) for item in value] if isinstance(value, tuple | list) else value


class _PlainDumper(yaml.SafeDumper):
    """A document's numbers are still text, and are written without quotes, as they were read."""

    def represent_data(self, data: Any) -> yaml.Node:
        node = super().represent_data(data)
        if isinstance(data, str):
            tag = self.resolve(yaml.ScalarNode, data, (True, False))
            if tag.endswith((":int", ":float", ":bool")):
                node.tag = tag
        return node

    def ignore_aliases(self, data: Any) -> bool:
        return True
