"""Drive a game step by step from your own algorithm. The modules are those of `mlagents_envs`."""

from envbridge_server.envs.base_env import ActionTuple, BaseEnv
from envbridge_server.envs.environment import UnityEnvironment
from envbridge_server.version import VERSION as __version__

__all__ = ["ActionTuple", "BaseEnv", "UnityEnvironment", "__version__"]
