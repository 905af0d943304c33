"""A plug-in can do whatever a built-in algorithm does."""

import ast
import importlib
import inspect

import pytest

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer import plugins, settings
from envbridge_trainer.algorithms.sac import SACPolicy
from envbridge_trainer.networks import Policy
from envbridge_trainer.settings.trainer_types import BUILT_IN
from tests.trainer.policies import behavior, sensor


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_imports_only_the_plugin_surface_and_its_own_settings(name):
    own_settings, path, _ = BUILT_IN[name]
    source = inspect.getsource(importlib.import_module(path.partition(":")[0]))
    imported = {
        getattr(importlib.import_module(node.module), alias.name)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("envbridge_trainer")
        for alias in node.names
    }
    assert imported - {getattr(plugins, each) for each in plugins.__all__} == {own_settings}


def test_a_blueprint_rebuilds_the_algorithms_own_policy_class():
    policy = SACPolicy(behavior(sensor(3)), settings.NetworkSettings(hidden_units=4))
    blueprint = policy.blueprint()
    assert blueprint["class"] == "envbridge_trainer.algorithms.sac:SACPolicy"  # checkpoints hold it
    assert type(Policy.from_blueprint(blueprint)) is SACPolicy


@pytest.mark.parametrize("name", ["os:system", "envbridge_trainer.algorithms.sac:SAC", "gone:Mine"])
def test_a_blueprint_cannot_name_anything_else(name):
    blueprint = Policy(behavior(sensor(3)), settings.NetworkSettings()).blueprint()
    with pytest.raises(EnvbridgeError, match="Install the plug-in"):
        Policy.from_blueprint(blueprint | {"class": name})
