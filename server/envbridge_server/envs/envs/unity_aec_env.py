from envbridge_server.envs.aec_env import UnityAECEnv

__all__ = ["UnityAECEnv"]
