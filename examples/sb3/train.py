"""Trains Stable-Baselines3's PPO on all of a game's agents at once.

pip install stable-baselines3
python examples/sb3/train.py    # then press Play, or run: envbridge mock continuous
"""

import argparse

from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from envbridge_server.envs.environment import UnityEnvironment
from envbridge_server.envs.envs.unity_vector_env import UnityVectorEnv
from envbridge_server.envs.side_channel.engine_configuration_channel import (
    EngineConfigurationChannel,
)


class GameVecEnv(VecEnv):
    """Stable-Baselines3 has a vector interface of its own. This puts it on Gymnasium's."""

    def __init__(self, env):
        self.env = env
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self):
        return self.env.reset()[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        observations, rewards, terminated, truncated, columns = self.env.step(self.actions)
        done = terminated | truncated
        infos = [{} for _ in range(self.num_envs)]
        for i in done.nonzero()[0]:
            # With these two, PPO bootstraps an episode that was only cut short.
            infos[i]["terminal_observation"] = columns["final_obs"][i]
            infos[i]["TimeLimit.truncated"] = truncated[i]
        return observations, rewards, done, infos

    def close(self):
        self.env.close()

    def get_attr(self, attr_name, indices=None):
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name, value, indices=None):
        setattr(self.env, attr_name, value)

    def env_method(self, method_name, *args, indices=None, **kwargs):
        result = getattr(self.env, method_name)(*args, **kwargs)
        return [result for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False for _ in self._get_indices(indices)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--env", help="a build to launch (default: wait for a game)")
    parser.add_argument("--port", type=int, help="(default: 5004, or 5005 with --env)")
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", default="results/sb3/model.zip")
    args = parser.parse_args()

    engine = EngineConfigurationChannel()
    engine.set_configuration_parameters(time_scale=20)
    with UnityEnvironment(
        args.env, base_port=args.port, seed=args.seed, side_channels=[engine]
    ) as game:
        env = VecMonitor(GameVecEnv(UnityVectorEnv(game)))
        model = PPO("MlpPolicy", env, 1e-3, n_steps=64, batch_size=256, seed=args.seed, verbose=1)
        model.learn(args.steps)
        model.save(args.save)


if __name__ == "__main__":
    main()
