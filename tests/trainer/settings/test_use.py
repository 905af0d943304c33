"""Every key and flag is used, or refused, or said to have no effect.

The keys come from the settings' models, so one that is added later fails until it is listed here.
"""

import argparse
import ast
import copy
import logging
from functools import cache
from typing import get_args

import pytest
import torch

from envbridge_client.mock import make_scene
from envbridge_client.mock.demonstration import record_expert
from envbridge_protos.demos import read_demo
from envbridge_protos.limits import Limits
from envbridge_trainer.algorithms.factory import make_algorithm
from envbridge_trainer.cli import serve, train
from envbridge_trainer.graphs.tape import replay
from envbridge_trainer.settings import (
    BehaviorSettings,
    ConfigError,
    RunSettings,
    flags,
    parameters,
    parse_config,
    read_config,
)
from envbridge_trainer.settings.reward_signals import REWARD_SIGNALS
from envbridge_trainer.settings.section import Section
from envbridge_trainer.settings.trainer_types import BUILT_IN
from envbridge_trainer.settings.unused import ignored_keys, without_effect_on_engine
from tests.support import ROOT, settings_from
from tests.trainer.algorithms.segments import finish, make_segments
from tests.trainer.algorithms.test_poca import in_groups
from tests.trainer.policies import behavior, sensor

# Another value for each key that must change what an update does, by the key's last part.
LEARNED_FROM = {
    "batch_size": 4,
    "buffer_size": 8,
    "learning_rate": 0.05,
    "learning_rate_schedule": "constant",
    "beta": 0.5,
    "epsilon": 0.0,
    "lambd": 0.1,
    "num_epoch": 2,
    "beta_schedule": "constant",
    "epsilon_schedule": "constant",
    "max_grad_norm": 1e-3,
    "scale_rewards": True,
    "shared_critic": True,
    "buffer_init_steps": 10_000,
    "tau": 0.9,
    "weight_decay": 10.0,
    "n_step": 1,
    "steps_per_update": 300,
    "init_entcoef": 0.1,
    "reward_signal_steps_per_update": 64,
    "normalize": True,
    "hidden_units": 12,
    "num_layers": 2,
    "sequence_length": 4,
    "memory_size": 8,
    "gamma": 0.5,
    "strength": 0.3,
    "encoding_size": 12,
    "use_actions": True,
    "use_vail": True,
    "steps": 600,
    "samples_per_update": 16,
    "max_steps": 600,
}
# Keys that act outside an update, or only with other sensors. Code must at least read them.
READ_ELSEWHERE = {
    *("trainer_type", "init_path", "time_horizon", "summary_freq", "keep_checkpoints"),
    *("checkpoint_interval", "target_reward", "target_episodes", "save_replay_buffer"),
    *("train_while_improving", "ignore_outliers", "traces", "grow_horizon", "best_by"),
    *("vis_encode_type", "goal_conditioning_type", "deterministic", "demo_path", "boards"),
    *("save_steps", "team_change", "swap_steps", "window", "initial_elo"),
    "play_against_latest_model_ratio",
}
RESOLVED_IN_READING = {"even_checkpoints"}
# By the start of the key's path, a value that must bring a warning.
NO_EFFECT = {
    "threaded": "threaded: true",
    "reward_signals.extrinsic.network_settings": (
        "reward_signals: {extrinsic: {network_settings: {num_layers: 3}}}"
    ),
} | {
    f"reward_signals.{name}.network_settings.{key}": (
        f"reward_signals: {{extrinsic: , {name}: {{network_settings: {{{key}: {value}}}, {more}}}}}"
    )
    for name, more in (("curiosity", ""), ("rnd", ""), ("gail", "demo_path: a"))
    for key, value in [
        ("memory", "{}"),
        *((k, "true") for k in ("deterministic", "traces", "boards")),
    ]
}


def is_section(kind):
    return Section in getattr(kind, "__mro__", ())


def keys_of(model, trainer_type="ppo"):
    """The dotted path of each single value."""
    for name, field in model.model_fields.items():
        if name == "reward_signals":
            sections = {f"{name}.{signal}": each for signal, each in REWARD_SIGNALS.items()}
        elif name == "hyperparameters":
            sections = {name: BUILT_IN[trainer_type].hyperparameters}
        else:
            kinds = field.annotation, *get_args(field.annotation)
            section = next(filter(is_section, kinds), None)
            sections = {name: section} if section else {}
        if not sections:
            yield name
        for path, section in sections.items():
            yield from (f"{path}.{key}" for key in keys_of(section))


@cache
def names_read(*packages):
    """Attributes that code reads, leaving out the code that only reads the config."""
    files = [file for package in packages for file in (ROOT / package).rglob("*.py")]
    trees = (ast.parse(file.read_text("utf-8")) for file in files if file.parent.name != "settings")
    names = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.MatchClass):
            names.update(node.kwd_attrs)
        elif isinstance(node, ast.Constant) and node.value in vars(Limits()):  # checked by name
            names.add(node.value)
    return names


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "expert.demo"
    return str(record_expert(make_scene("hybrid"), path, episodes=32))


def config_for(key, trainer_type, demo):
    """Small, with the section of `key` turned on."""
    small = {"hidden_units": 8, "num_layers": 1}
    sizes = {"batch_size": 8, "buffer_size": 16, "learning_rate": 0.02}
    sizes |= {"learning_rate_schedule": "linear"}
    if trainer_type == "dsac":
        sizes |= {"learning_rate_schedule": "constant", "buffer_init_steps": 0, "buffer_size": 100}
    elif trainer_type == "sac":
        sizes |= {"steps_per_update": 256}
    else:
        sizes |= {"beta_schedule": "linear", "epsilon_schedule": "linear", "epsilon": 0.01}
    config = {"trainer_type": trainer_type, "max_steps": 1000, "hyperparameters": sizes}
    config |= {"network_settings": dict(small), "reward_signals": {"extrinsic": {}}}
    section, *rest = key.split(".")
    if section == "reward_signals" and rest[0] != "extrinsic":
        signal = {} if "encoding_size" in rest else {"network_settings": dict(small)}
        config[section][rest[0]] = signal | ({"demo_path": demo} if "gail" in rest else {})
    if "reward_signal_steps_per_update" in rest:
        config["reward_signals"]["rnd"] = {"network_settings": dict(small)}
    if section == "behavioral_cloning":
        config[section] = {"demo_path": demo, "num_epoch": 1, "samples_per_update": 8}
    if "memory" in rest:
        config[section]["memory"] = {"sequence_length": 2, "memory_size": 4}
    return config


def outcome(config, spec):
    """When the first update is due, and all state after two."""
    torch.manual_seed(0)
    algorithm = make_algorithm(spec, BehaviorSettings.model_validate(config), torch.device("cpu"))
    memory_size, room = algorithm.policy.memory_size, algorithm.room
    for step in (400, 500):  # curiosity gives no reward before its first update
        if config["trainer_type"] == "poca":
            algorithm.add(in_groups(spec, [12, 8], 2, memory_size))
        else:
            algorithm.add(make_segments(spec, [12, 8], memory_size))
        finish(algorithm.update(step))
    parts = {**algorithm.networks, **algorithm.progress}.values()
    return room, [t.numpy().tobytes() for part in parts for t in part.state_dict().values()]


@pytest.mark.parametrize("trainer_type", BUILT_IN)
def test_every_key_of_a_behavior_is_used_or_reported(trainer_type, demo, monkeypatch):
    monkeypatch.setattr(replay, "_LARGEST", 0)  # recording tapes would take most of the time
    spec, before = read_demo(demo).spec, {}
    for key in keys_of(BehaviorSettings, trainer_type):
        *sections, name = key.split(".")
        if key.startswith(tuple(NO_EFFECT)) or name in RESOLVED_IN_READING:
            continue
        if name in READ_ELSEWHERE:
            assert name in names_read("trainer"), f"nothing reads {key}"
            continue
        assert name in LEARNED_FROM, f"list {key} in this file, or report it in settings/review.py"
        config = config_for(key, trainer_type, demo)
        section = changed = copy.deepcopy(config)
        for part in sections:
            section = section[part]
        section[name] = LEARNED_FROM[name]
        if trainer_type == "dsac" and name in ("max_steps", "learning_rate_schedule"):
            continue  # it has no schedule
        if ignored_keys(BehaviorSettings.model_validate(changed), trainer_type):
            assert trainer_type == "dsac", f"{key} is refused"
            continue
        if repr(config) not in before:
            before[repr(config)] = outcome(config, spec)
            assert outcome(config, spec) == before[repr(config)], "an update must be repeatable"
        assert outcome(changed, spec) != before[repr(config)], f"{trainer_type} ignores {key}"


def test_every_other_key_is_read(caplog):
    sections = filter(is_section, vars(parameters).values())
    keys = {key for section in sections for key in keys_of(section)} | set(vars(Limits()))
    own = ("default_settings", "behaviors", "environment_parameters")
    keys |= {key for key in keys_of(RunSettings) if not key.startswith(own)}
    unread = {key.rpartition(".")[2] for key in keys} - names_read("trainer", "server", "protos")
    assert unread == {"sampler_type", "load_model", "train_model"}  # the first picks a model
    parse_config("checkpoint_settings: {load_model: true, train_model: true}")
    assert caplog.text.count("is deprecated") == 2


@pytest.mark.parametrize("command", [train, serve])
def test_every_flag_sets_a_key_or_is_read(command):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    assert flags.read_settings(None, {"demos": "a.demo"}).behavior("A").demo_path == "a.demo"
    keys = {"demos"}
    for section, members in flags._SECTION_FLAGS.items():
        keys |= {flag.keyword for flag in members}
        assert {flag.key for flag in members} <= set(dict(getattr(RunSettings(), section)))
    read = names_read(*(f"trainer/envbridge_trainer/{each}" for each in ("cli", "run", "page")))
    unread = vars(parser.parse_args([])).keys() - keys - read
    assert unread == {"torch", "tensorflow"}  # these only warn


@pytest.mark.parametrize(
    ("key", "text"),
    [
        *NO_EFFECT.items(),
        ("checkpoint_interval", "even_checkpoints: true, checkpoint_interval: 7"),
        ("network_settings.num_layers", "network_settings: {num_layers: 0}"),
        ("self_play.window", "self_play: {window: 3, play_against_latest_model_ratio: 1}"),
        ("hyperparameters.buffer_size", "trainer_type: ppo, max_steps: 5000"),
        (
            "reward_signals.rnd.encoding_size",
            "reward_signals: {extrinsic: , rnd: {encoding_size: 8, network_settings: {}}}",
        ),
        *(
            (f"hyperparameters.{key}", f"trainer_type: sac, hyperparameters: {{{key}: 1e6}}")
            for key in ("buffer_init_steps", "reward_signal_steps_per_update")
        ),
    ],
)
def test_a_key_without_effect_is_reported_once_where_it_is_written(key, text, caplog):
    parse_config(f"behaviors: {{A: {{{text}}}}}", "c")
    parse_config(f"default_settings: {{{text}}}\nbehaviors: {{A: , B: }}", "c")
    places = [message.split(": ")[1] for message in caplog.messages]
    assert places == [f"behaviors.A.{key}", f"default_settings.{key}"]


@pytest.mark.parametrize(
    "flag", ["--no-graphics", "--base-port 7000", "--timeout-wait 5", "--env-args x"]
)
def test_a_flag_for_builds_says_so_without_one(flag, caplog):
    parser = argparse.ArgumentParser()
    flags.add_flags(parser)
    settings_from(parser.parse_args(["--env", "game", *flag.split()]))
    assert caplog.messages == []
    settings_from(parser.parse_args(flag.split()))
    [message] = caplog.messages
    assert message.startswith(f"{flag.split()[0]}: has no effect")


@pytest.mark.parametrize(
    ("engine", "realtime", "keys"),
    [
        ("unity", False, []),
        ("unity", True, ["width", "time_scale"]),
        ("godot", False, ["width", "num_areas", "environment_parameters"]),
        ("unreal", False, ["width", "time_scale", "num_areas"]),
        ("gym", False, ["width", "time_scale", "num_areas", "environment_parameters"]),
    ],
)
def test_what_an_engine_cannot_be_told(engine, realtime, keys):
    settings = parse_config(
        "engine_settings: {width: 9, time_scale: 2}\nenv_settings: {env_path: a, num_areas: 2}\n"
        "environment_parameters: {gravity: 1}"
    )
    remarks = without_effect_on_engine(settings, engine, realtime)
    assert [remark.split(":")[0].split(".")[-1] for remark in remarks] == keys


def test_a_key_for_a_sensor_that_the_agent_lacks_is_reported(caplog):
    caplog.set_level(logging.INFO, "envbridge_trainer")
    settings = BehaviorSettings(network_settings={"normalize": True, "vis_encode_type": "resnet"})
    make_algorithm(behavior(sensor(3)), settings, torch.device("cpu"))
    assert caplog.messages == [
        "network_settings.vis_encode_type has no effect: the agent has no camera or grid sensor."
    ]


def waiting_for(name):
    return (
        "behaviors: {Ball: }\nenvironment_parameters: {p: {curriculum: [\n"
        f"{{name: a, value: 1, completion_criteria: {{behavior: '{name}'}}}},\n"
        "{name: b, value: 2}]}}\n"
    )


def test_a_lesson_that_could_never_end_is_refused():
    with pytest.raises(ConfigError, match=r"c:3: .* never ends\. Did you mean 'Ball'\?"):
        parse_config(waiting_for("Bal"), "c")
    with pytest.raises(ConfigError, match=r"Leave out the `\?team=`"):
        parse_config(waiting_for("Ball?team=0") + "default_settings: {}")
    assert parse_config(waiting_for("Bal") + "default_settings: {}").behavior("Bal")


def test_the_config_that_a_run_saved_still_opens_with_such_a_lesson(tmp_path, caplog):
    (tmp_path / "run_logs").mkdir()
    (tmp_path / "configuration.yaml").write_text(waiting_for("Bal"), "utf-8")
    assert list(read_config(tmp_path / "configuration.yaml").behaviors) == ["Ball"]
    assert "never ends" in caplog.text
