"""Chooses the engine of a run, from what the user asked for and from what its build looks like."""

import sys
from dataclasses import dataclass
from pathlib import Path

from envbridge_client import gym
from envbridge_client.godot.project import (
    find_godot,
    find_project,
    import_if_changed,
    is_exported_game,
)
from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.engines.adapted import GodotEngine, GymEngine, UnrealEngine
from envbridge_trainer.engines.engine import Engine
from envbridge_trainer.settings import RunSettings


@dataclass(frozen=True)
class EngineOptions:
    """The flags of the same names."""

    engine: str | None = None  # "unity", "godot" or "unreal"; None goes by the build
    gym: str | None = None
    gym_envs: int | None = None
    godot: str | None = None
    guarded: bool = False  # the games' port is to have a host, TLS or a token

    def env_path(self, given: str | None) -> str | None:
        """The `env_path` to read the settings with, where `given` is that of --env.

        Gymnasium environments are launched like builds, so the settings for builds apply to them.
        """
        if self.gym is None:
            return given
        if given is not None:
            raise EnvbridgeError("--gym and --env each name the game to launch. Give one of them.")
        return sys.executable


def choose_engine(
    settings: RunSettings, options: EngineOptions, realtime: bool = False
) -> tuple[RunSettings, Engine]:
    """Also gives the settings as that engine needs them, and imports a Godot project."""
    if options.gym is not None:
        if (copies := options.gym_envs) is not None and copies < 1:
            raise EnvbridgeError(f"--gym-envs must be 1 or more, not {copies}.")
        gym.check(options.gym)
        return _on_free_ports(settings, env_path=None), GymEngine(options.gym, copies)
    if options.gym_envs is not None:
        raise EnvbridgeError("--gym-envs counts the copies of an environment. Name it with --gym.")
    name, build = options.engine, settings.env_settings.env_path
    project = find_project(build) if build and name in (None, "godot") else None
    if name is None and build and (project or is_exported_game(build)):
        name = "godot"
    if options.godot and not project:
        raise EnvbridgeError("--godot runs a project. Give --env the folder with project.godot.")
    if name in (None, "unity"):
        return settings, Engine()
    if options.guarded:
        raise EnvbridgeError(
            "That engine's plugin has no TLS or token, and so stays on its own machine. Leave out "
            f"--engine here, and run `python -m envbridge_client.{name} HOST:PORT` beside the game."
        )
    if name == "unreal":
        return _on_free_ports(settings), UnrealEngine(settings, realtime)
    if project is None:
        return _on_free_ports(settings), GodotEngine(settings, realtime)
    godot = find_godot(options.godot)
    import_if_changed(godot, project, Path(settings.checkpoint_settings.results_dir))
    return _on_free_ports(settings), GodotEngine(settings, realtime, godot, project)


def _on_free_ports(settings: RunSettings, **changes: object) -> RunSettings:
    """Only Unity's users expect 5005, and free ports let several runs share a machine."""
    env = settings.env_settings
    if "base_port" not in env.model_fields_set:
        changes["base_port"] = 0
    return settings.model_copy(update={"env_settings": env.model_copy(update=changes)})
