"""From what the user typed to a copy of the environment."""

import importlib
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium

from envbridge_client.errors import UsageError
from envbridge_client.gym.worlds import ParallelWorld, SoloWorld, TurnWorld, World

_FORMS = (
    "Give a registered id such as CartPole-v1, MODULE:ID, a PettingZoo module such as "
    "pettingzoo.classic.tictactoe_v3, or MODULE:FACTORY."
)


def make_world(env_id: str) -> World:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")  # or it is said for every copy
            env = _make(env_id)
    except (gymnasium.error.DependencyNotInstalled, UsageError) as error:
        raise UsageError(f"Cannot make {env_id!r}: {error}") from None
    except gymnasium.error.Error as error:
        raise UsageError(f"Cannot make {env_id!r}: {error} {_FORMS}") from None
    except ModuleNotFoundError as error:
        fix = _FORMS if env_id.startswith(error.name or "") else "Install what it depends on."
        raise UsageError(f"Cannot make {env_id!r}: {error}. {fix}") from None
    except Exception as error:
        raise UsageError(f"Making {env_id!r} raised {type(error).__name__}: {error}") from error
    return world_of(env, f"{env_id!r} gave")


def _make(env_id: str) -> Any:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # as under `python -m`, wherever this is called from
    module_name, _, name = env_id.rpartition(":")
    if module_name:
        factory = getattr(importlib.import_module(module_name), name, None)
        if callable(factory) and name not in gymnasium.registry:
            return factory()
    if name in gymnasium.registry:
        return gymnasium.make(name)
    if "/" in name and find_spec("pettingzoo"):
        import pettingzoo

        for kind in ("parallel", "aec"):
            if name in getattr(pettingzoo, f"{kind}_registry", ()):
                return pettingzoo.make(kind, name)
    if not module_name and _is_module(name):
        module = importlib.import_module(name)
        factory = getattr(module, "parallel_env", None) or getattr(module, "env", None)
        if not callable(factory):
            raise UsageError(f"the module has no parallel_env() or env(). {_FORMS}")
        return factory()
    return gymnasium.make(name)  # finds the latest version, or suggests a near name


def _is_module(name: str) -> bool:
    parts = name.split(".")
    return all(map(str.isidentifier, parts)) and (len(parts) > 1 or find_spec(name) is not None)


def world_of(env: Any, source: str = "The environment is") -> World:
    if isinstance(env, gymnasium.Env):
        if env.spec:
            return SoloWorld(env, env.spec.id.rpartition("/")[2])
        return SoloWorld(env, type(env.unwrapped).__name__)
    if find_spec("pettingzoo"):
        from pettingzoo import AECEnv, ParallelEnv
        from pettingzoo.utils import aec_to_parallel

        if isinstance(env, AECEnv) and getattr(env, "metadata", {}).get("is_parallelizable"):
            env = aec_to_parallel(env)
        if isinstance(env, ParallelEnv):
            return ParallelWorld(env)
        if isinstance(env, AECEnv):
            return TurnWorld(env)
    raise UsageError(
        f"{source} a {type(env).__name__}. Give one gymnasium.Env, or a PettingZoo "
        "ParallelEnv or AECEnv."
    )
