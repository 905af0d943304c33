"""A tiny run, and a game that is played by hand."""

import numpy as np

from envbridge_client import Game, Sensor
from envbridge_trainer.storage.folder import RunFolder

AGENTS = 8


def tiny(checkpoints=None, limits=None, **behavior):
    """A config for any behavior. It updates at every 64 steps."""
    settings = {
        "hyperparameters": {"batch_size": 32, "buffer_size": 64, "num_epoch": 1},
        "network_settings": {"hidden_units": 8, "num_layers": 1, "normalize": True},
        "time_horizon": 4,
        "max_steps": 10**12,
    }
    return {
        "default_settings": settings | behavior,
        "checkpoint_settings": checkpoints or {},
        "limits": limits or {},
    }


class Player:
    """Eight agents that see noise and are paid for their first action."""

    def __init__(self, port, name="Walker", **connection):
        self.game = Game(port, **connection)
        sensors = [Sensor.vector(3, name="joints")]
        self.agents = self.game.add_behavior(name, sensors, continuous=2, branches=[3])
        self._rng = np.random.default_rng(0)
        self._reward = np.zeros(AGENTS)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        return self.game.__exit__(*error)

    def noise(self, agents=AGENTS):
        return self._rng.normal(size=(agents, 3))

    def step(self, obs=None, reward=None):
        """Every action that any test gets is checked here."""
        obs = self.noise() if obs is None else obs
        actions = self.agents.decide(obs, reward=self._reward if reward is None else reward)
        assert (np.abs(actions.continuous) <= 1).all()
        assert np.isin(actions.discrete, range(3)).all()
        self._reward = actions.continuous[:, 0]

    def play(self, steps):
        for _ in range(steps):
            self.step()

    def end(self):
        self.agents.end(self.noise(), ids=range(AGENTS), reward=self._reward)

    def play_until(self, condition):
        """Whole episodes. The suite's time limit ends a hang."""
        while not condition():
            self.play(4)
            self.end()


def checkpoints_of(folder, name="Walker"):
    return RunFolder(folder).checkpoints(name)


def all_finite(checkpoint):
    return all(np.isfinite(tensor).all() for tensor in checkpoint.tensors.values())
