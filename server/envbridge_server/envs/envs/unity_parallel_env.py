from envbridge_server.envs.parallel_env import UnityParallelEnv

__all__ = ["UnityParallelEnv"]
