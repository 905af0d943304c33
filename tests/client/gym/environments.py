"""Small environments that tests name as MODULE:FACTORY."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import parallel_to_aec


class Endings(gymnasium.Env):
    """Episodes of two steps, which are terminated, then truncated, then both."""

    observation_space = spaces.Box(0, 100, (2,))
    action_space = spaces.Discrete(3, start=5)
    episode = -1

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return np.float32([self.episode, 0]), {"action_mask": np.int8([1, 1, 0])}

    def step(self, action):
        self.time += 1
        over, kind = self.time == 2, self.episode % 3
        return (
            np.float32([self.episode, self.time]),
            action,
            over and kind != 1,
            over and kind > 0,
            {},
        )


class Guarded(Endings):
    def action_masks(self):
        return [True, False, False]


class Crashing(Endings):
    def step(self, action):
        raise RuntimeError("the wheel came off")


class Wordy(Endings):
    observation_space = spaces.Text(5)


class Misshapen(Endings):
    observation_space = spaces.Box(0, 100, (3,))


class Herd(ParallelEnv):
    """sheep_1 is caught in the first step, and time is up for the others after the second."""

    possible_agents = ("sheep_0", "sheep_1", "wolf")
    render_mode = None

    def __init__(self):
        self.metadata = {}

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Box(0, 1, (2,)) if agent == "wolf" else spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return {a: np.float32([0]) for a in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        assert all(self.action_space(a).contains(actions[a]) for a in self.agents)
        self.time += 1
        acted = self.agents
        caught = {a: a == "sheep_1" for a in acted}
        late = dict.fromkeys(acted, self.time == 2)
        self.agents = [a for a in acted if not caught[a] and not late[a]]
        seen = {a: np.float32([self.time]) for a in acted}
        return seen, {a: -float(caught[a]) for a in acted}, caught, late, {a: {} for a in acted}


parallel_env = Herd


class Nim(AECEnv):
    """Take one or two of three sticks. Whoever takes the last wins."""

    possible_agents = ("player_0", "player_1")

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Discrete(4), action_mask=spaces.MultiBinary(2))

    def action_space(self, agent):
        return spaces.Discrete(2, start=1)

    def observe(self, agent):
        return {"observation": self.sticks, "action_mask": np.int8([1, 2]) <= self.sticks}

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.sticks = list(self.possible_agents), "player_0", 3
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        self.sticks -= action
        if not self.sticks:
            self._cumulative_rewards = {a: 1 if a == mover else -1 for a in self.agents}
            self.terminations = dict.fromkeys(self.agents, True)
        self.agent_selection = self.agents[1 - self.agents.index(mover)]


def herd_in_turns():
    env = parallel_to_aec(Herd())
    env.metadata["is_parallelizable"] = True
    return env


gymnasium.register("Endings-v0", Endings, disable_env_checker=True)


class Windowed(Endings):
    render_mode = "human"


_LICENCES = iter(range(2))


def twice_at_most():
    if next(_LICENCES, None) is None:
        raise OSError("The port is taken.")
    return Endings()
