"""Stable-Baselines3's PPO with a scene's networks and settings, stepping it with no wire."""

import math
import os
import time
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from benchmarks.speed.processes import MemoryWatch
from benchmarks.speed.result import Result
from benchmarks.speed.scenes import TimedScene
from envbridge_client.mock.scene import Array
from envbridge_protos.side_channels import ParametersReader, StatsWriter

_ACTION_RANGE = 3  # ML-Agents clips a sample to this, and divides by it


def train(
    scene: TimedScene, seed: int, steps: int, threads: int, seconds: float = math.inf
) -> Result:
    """Times whole rounds of acting and learning. The score is taken at `steps` all the same."""
    torch.set_num_threads(threads)
    warnings.filterwarnings("ignore", "You have specified a mini-batch size")  # it is the config's
    scene.stage(np.random.default_rng(seed), ParametersReader(), StatsWriter())
    env = SceneEnv(scene, steps)
    model = _ppo(env, scene.config, seed)
    with MemoryWatch(os.getpid()) as memory:
        started = time.perf_counter()
        while env.steps < steps and time.perf_counter() - started < seconds:
            model.learn(model.n_steps * env.num_envs, reset_num_timesteps=False)
        rate = env.steps / (time.perf_counter() - started)
    result = Result(env.steps, rate, scene.score(env.returns))
    return replace(result, peak_megabytes=memory.peak_megabytes)


def _ppo(env: "SceneEnv", config: dict[str, Any], seed: int) -> PPO:
    settings, network = config["hyperparameters"], config["network_settings"]
    layers = [network["hidden_units"]] * network["num_layers"]

    def remaining() -> float:
        return float(1 - env.steps / config["max_steps"])

    return PPO(
        "MlpPolicy",
        VecNormalize(env, norm_obs=network["normalize"], norm_reward=False, clip_obs=5),
        learning_rate=lambda _: settings["learning_rate"] * remaining(),
        clip_range=lambda _: 0.1 + (settings["epsilon"] - 0.1) * remaining(),
        n_steps=settings["buffer_size"] // env.num_envs,
        batch_size=settings["batch_size"],
        n_epochs=settings["num_epoch"],
        gamma=config["reward_signals"]["extrinsic"]["gamma"],
        gae_lambda=settings["lambd"],
        ent_coef=settings["beta"],
        policy_kwargs={"net_arch": {"pi": layers, "vf": layers}, "activation_fn": torch.nn.SiLU},
        seed=seed,
        device="cpu",
    )


class SceneEnv(VecEnv):
    """A scene with one vector sensor and continuous actions, stepped as one batch."""

    render_mode = None

    def __init__(self, scene: TimedScene, scored_until: int) -> None:
        seen = Box(-np.inf, np.inf, scene.observe()[0].shape[1:])
        done = Box(-_ACTION_RANGE, _ACTION_RANGE, (scene.actions.continuous_size,))
        super().__init__(scene.agents, seen, done)
        self.steps = 0
        self.returns: list[float] = []
        self._scene, self._scored_until = scene, scored_until
        self._age, self._earned = np.zeros(scene.agents, int), np.zeros(scene.agents)
        self._no_choices, self._all = np.zeros((scene.agents, 0), int), np.ones(scene.agents, bool)

    def reset(self) -> Array:
        self._begin(np.arange(self.num_envs))
        return self._scene.observe()[0].copy()

    def step_async(self, actions: Array) -> None:
        self._actions = actions / _ACTION_RANGE

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        scene = self._scene
        outcome = scene.advance(self._actions, self._no_choices, self._all)
        self.steps += self.num_envs
        self._age += 1
        self._earned += outcome.reward
        over = outcome.terminated | (self._age >= (scene.max_step or math.inf))
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if len(rows := over.nonzero()[0]):
            for row, last in zip(rows, scene.observe()[0][rows], strict=True):
                infos[row]["terminal_observation"] = last
                infos[row]["TimeLimit.truncated"] = not outcome.terminated[row]
            if self.steps <= self._scored_until:
                self.returns += self._earned[rows].tolist()
            self._begin(rows)
        return scene.observe()[0].copy(), outcome.reward, over, infos

    def _begin(self, rows: Array) -> None:
        self._age[rows] = self._earned[rows] = 0
        self._scene.begin(rows)

    def close(self) -> None:
        """There is nothing to release."""

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("The agents of a scene are not separate environments.")

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
