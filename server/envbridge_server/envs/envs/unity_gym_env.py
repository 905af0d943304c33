from envbridge_server.envs.gym_env import UnityToGymWrapper
from envbridge_server.envs.gym_spaces import UnityGymException

__all__ = ["UnityGymException", "UnityToGymWrapper"]
