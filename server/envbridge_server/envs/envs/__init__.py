"""The import paths of `mlagents_envs.envs`. The code is in the parent package."""
