from envbridge_server.envs.vector_env import UnityVectorEnv

__all__ = ["UnityVectorEnv"]
