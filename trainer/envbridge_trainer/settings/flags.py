"""The flags of `mlagents-learn`, and how they override a config."""

import argparse
import copy
import json
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from envbridge_trainer.settings.behavior import BehaviorSettings
from envbridge_trainer.settings.document import Document, load_document
from envbridge_trainer.settings.errors import ConfigError
from envbridge_trainer.settings.overrides import read_assignment, set_key
from envbridge_trainer.settings.reading import apply_flag, open_document, resolve
from envbridge_trainer.settings.run import RunSettings

logger = logging.getLogger(__name__)

# A YAML file, its content, or nothing.
Config = str | os.PathLike[str] | Mapping[str, Any] | Document | None
# The flags that change a config, by keyword: {"run_id": "a", "resume": True}. "set" has --set's
# assignments, or a dict of them. None or False is a flag that was not given.
Overrides = Mapping[str, Any]


class _Flag(NamedTuple):
    """A flag with no `metavar` is a switch, and one with no `help` is hidden."""

    name: str
    metavar: str | None
    help: str | None
    other_key: str | None = None

    @property
    def keyword(self) -> str:
        return self.name[2:].replace("-", "_")

    @property
    def key(self) -> str:
        """In its section of the config."""
        return self.other_key or self.keyword


_SECTION_FLAGS = {
    "checkpoint_settings": (
        _Flag("--run-id", "NAME", "the run's folder in the results"),
        _Flag("--results-dir", "DIR", "the folder that holds all runs"),
        _Flag("--resume", None, "go on from the run's latest checkpoint"),
        _Flag("--resume-from", "STEP|best", "go on from another kept checkpoint"),
        _Flag("--force", None, "overwrite a run of the same name"),
        _Flag("--initialize-from", "RUN_ID", "start at step 0 with another run's weights"),
        _Flag("--inference", None, "act without learning"),
        _Flag("--load", None, None, "load_model"),
        _Flag("--train", None, None, "train_model"),
    ),
    "env_settings": (
        _Flag("--env", "BUILD", "launch this build instead of waiting for a game", "env_path"),
        _Flag("--env-args", "...", "pass all the remaining arguments to the build"),
        _Flag("--num-envs", "N|auto", "copies of the build; auto adds them while that is faster"),
        _Flag("--num-areas", "N", "how many training areas each game should make"),
        _Flag("--base-port", "PORT", "build k connects to this port + k"),
        _Flag("--timeout-wait", "SECONDS", "how long a launched build may stay silent"),
        _Flag("--seed", "N", "seeds the trainer, and game k with N + k; -1 picks one"),
        _Flag("--max-lifetime-restarts", "N", "restarts of each build; -1 for no limit"),
        _Flag("--restarts-rate-limit-n", "N", "restarts within a period; -1 for no limit"),
        _Flag("--restarts-rate-limit-period-s", "SECONDS", "the length of that period"),
    ),
    "engine_settings": (
        _Flag("--width", "PIXELS", "the game's window width"),
        _Flag("--height", "PIXELS", "the game's window height"),
        _Flag("--quality-level", "N", "the game's graphics quality"),
        _Flag("--time-scale", "X", "game seconds per real second"),
        _Flag("--target-frame-rate", "FPS", "the rate to render at; -1 for no limit"),
        _Flag("--capture-frame-rate", "FPS", "frames per second of game time"),
        _Flag("--no-graphics", None, "launch builds without rendering"),
        _Flag("--no-graphics-monitor", None, "let only the first build render"),
    ),
    "torch_settings": (_Flag("--torch-device", "DEVICE", "cpu, cuda, cuda:1 or mps", "device"),),
}
_OTHER_FLAGS = (
    _Flag("--demos", "PATH", "learn from these recordings too: a file, or a folder of them"),
    _Flag("--deterministic", None, "always take the most likely action"),
    _Flag("--debug", None, "log more, and show the builds' output"),
    _Flag("--torch", None, None),
    _Flag("--tensorflow", None, None),
)
_CONFIG_FLAGS = [flag for members in _SECTION_FLAGS.values() for flag in members]
KEYWORDS = ("set", *(flag.keyword for flag in (*_CONFIG_FLAGS, *_OTHER_FLAGS)))
# Those that say which run it is and how it starts. The control API has a field for each.
START_FLAGS = ("run_id", "inference", "resume", "force", "initialize_from")


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Adds CONFIG and the flags. One that is not given is None in the parsed arguments."""
    parser.add_argument("config", nargs="?", metavar="CONFIG", help="an ML-Agents YAML file")
    add_set_flag(parser.add_argument)
    for flag in _OTHER_FLAGS:
        parser.add_argument(flag.name, help=flag.help or argparse.SUPPRESS, **_options(flag))
    defaults = RunSettings()
    for section, members in _SECTION_FLAGS.items():
        group = parser.add_argument_group(f"overrides for {section}")
        for flag in members:
            default = getattr(getattr(defaults, section), flag.key)
            shown = "" if default is None or not flag.metavar else f" (default: {default})"
            text = flag.help + shown if flag.help else argparse.SUPPRESS
            group.add_argument(flag.name, help=text, **_options(flag))


def add_set_flag(add_argument: Callable[..., object]) -> None:
    add_argument(
        "--set",
        action="append",
        metavar="KEY=VALUE",
        help="override a key of the config, such as hyperparameters.learning_rate=1e-3 for every "
        "behavior, or behaviors.Ball.max_steps=1e6 for one; may be repeated",
    )


def _options(flag: _Flag) -> dict[str, Any]:
    if flag.metavar is None:
        return {"action": "store_true", "default": None}
    if flag.metavar == "...":
        return {"nargs": argparse.REMAINDER}
    return {"metavar": flag.metavar}


def read_settings(config: Config, overrides: Overrides) -> RunSettings:
    """Keys of `overrides` that are no flags of a config are passed over."""
    document = overridden(config, overrides)
    settings = resolve(document)
    if overrides.get("torch") or overrides.get("tensorflow"):
        logger.warning("--torch and --tensorflow do nothing: training always uses PyTorch.")
    if settings.env_settings.num_envs != 1 and settings.env_settings.env_path is None:
        raise ConfigError(
            f"{document.locate(('env_settings', 'num_envs'))}: more than 1 needs a build to "
            "launch. Name it with --env or env_path. Games that you start yourself need neither."
        )
    return _deterministic(settings) if overrides.get("deterministic") else settings


def given_flags(overrides: Overrides) -> list[str]:
    """The names of those that override a config."""
    given = [flag.name for flag in _CONFIG_FLAGS if _is_given(overrides.get(flag.keyword))]
    return given + [f"--{keyword}" for keyword in ("set", "demos") if overrides.get(keyword)]


def as_assignments(overrides: Overrides) -> list[str]:
    """The values of --set that have the effect of all these flags."""
    values = {"demo_path": overrides.get("demos"), "debug": overrides.get("debug")}
    values["network_settings.deterministic"] = overrides.get("deterministic")
    for section, flags in _SECTION_FLAGS.items():
        values |= {f"{section}.{flag.key}": overrides.get(flag.keyword) for flag in flags}
    given = (f"{key}={_as_yaml(value)}" for key, value in values.items() if _is_given(value))
    return [*(overrides.get("set") or ()), *given]


def overridden(config: Config, overrides: Overrides) -> Document:
    document, assignments = _document(config), overrides.get("set") or ()
    if isinstance(assignments, Mapping):
        assignments = [f"{key}={_as_yaml(value)}" for key, value in assignments.items()]
    for assignment in assignments:
        set_key(document, *read_assignment(assignment))
    if demos := overrides.get("demos"):
        set_key(document, "demo_path", str(demos), "--demos", names_key=False)
    for section, flags in _SECTION_FLAGS.items():
        for flag in flags:
            if _is_given(value := overrides.get(flag.keyword)):
                apply_flag(document, section, flag.key, _as_typed(flag, value), flag.name)
    if overrides.get("debug"):
        document.data["debug"] = True
    return document


def _document(config: Config) -> Document:
    if isinstance(config, Document):
        return copy.deepcopy(config)
    if isinstance(config, Mapping):
        document = load_document(_as_yaml(config), "config")
        document.lines.clear()
        return document
    return Document("flags") if config is None else open_document(config)


def _is_given(value: object) -> bool:
    return value is not None and value is not False


def _as_typed(flag: _Flag, value: Any) -> object:
    """A value from Python, as the command line would give it."""
    if flag.metavar == "...":
        return [str(each) for each in (value if isinstance(value, list | tuple) else [value])]
    return value if flag.metavar is None else str(value)


def _as_yaml(value: object) -> str:
    """JSON is YAML, and it can take paths and numpy's numbers."""

    def plain(item: Any) -> object:
        if isinstance(item, Mapping):
            return dict(item)
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if hasattr(item, "tolist"):
            return item.tolist()
        raise ConfigError(f"A config holds numbers, text, lists and dicts, not {item!r}.")

    return json.dumps(value, ensure_ascii=False, default=plain)


def _deterministic(settings: RunSettings) -> RunSettings:
    def changed(behavior: BehaviorSettings) -> BehaviorSettings:
        network = behavior.network_settings.model_copy(update={"deterministic": True})
        return behavior.model_copy(update={"network_settings": network})

    defaults = settings.fallback
    return settings.model_copy(
        update={
            "default_settings": defaults and changed(defaults),
            "behaviors": {name: changed(each) for name, each in settings.behaviors.items()},
        }
    )
