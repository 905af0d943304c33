"""Small games whose true figures are known, and runs of policies that were never trained."""

import numpy as np
import torch

from envbridge_client import Game, Sensor
from envbridge_protos.specs import ActionSpec, BehaviorSpec
from envbridge_trainer.data import vector_sensor
from envbridge_trainer.networks import Policy
from envbridge_trainer.settings import NetworkSettings
from envbridge_trainer.storage.checkpoint import Checkpoint, CheckpointInfo
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.testing import LiveTrainer

CLIFF_STEPS, CLIFF_PRIZE = 4, 100


def choosing(chances, behavior="Agent", step=1, memory=None):
    """A checkpoint that takes each choice with these chances, whatever one value it sees."""
    spec = BehaviorSpec([vector_sensor("", 1)], ActionSpec(0, (len(chances),)))
    policy = Policy(spec, NetworkSettings(hidden_units=4, num_layers=1, memory=memory))
    head = policy.requires_grad_(False).action_model.branches.linear
    head.weight.zero_()
    head.bias.copy_(torch.tensor(chances).clamp(min=1e-30).log())
    return checkpoint_of(policy, behavior, step)


def checkpoint_of(policy, behavior, step=1):
    info = CheckpointInfo(
        behavior=behavior,
        step=step,
        trainer_type="ppo",
        reward_signals=["extrinsic"],
        model_format={"engine": "unity", "version": 3},
        blueprint=policy.blueprint(),
    )
    return Checkpoint(info, {f"policy.{k}": t.numpy() for k, t in policy.state_dict().items()})


def run_of(path, *checkpoints):
    folder = RunFolder(path)
    for each in checkpoints:
        folder.checkpoints(each.info.behavior).save(each, None, keep=-1)
    folder.configuration.write_text("{}", "utf-8")
    return path


def episodes(script, agents=1):
    """A game that plays `script(game, number)` for each episode, all agents at once.

    The script gives each step's rewards, and whether the last step is a time limit.
    """

    def play(port):
        with Game(port, wait=120) as game:
            ours, seen = game.add_behavior("Agent", [Sensor.vector(1)], branches=[2]), np.ones
            for number in range(10**9):
                rewards, interrupted = script(game, number)
                for step, reward in enumerate([0, *rewards[:-1]]):
                    ours.decide(step * seen((agents, 1)), reward=reward)
                last = len(rewards) * seen((agents, 1))
                ours.end(last, ids=range(agents), reward=rewards[-1], interrupted=interrupted)
                game.step()

    return play


def cliff(port, name="Walker", camera=False):
    """Four steps lead to a prize. After the second, one walker in four sees that it has slipped."""
    with Game(port, wait=120) as game:
        sensors = [Sensor.vector(CLIFF_STEPS + 1, name=name), *[Sensor.image(3, 20, 20)] * camera]
        walkers = game.add_behavior(name, sensors, continuous=1, branches=[2])
        rng, rows = np.random.default_rng(game.seed), np.arange(32)
        while True:
            slipped = rng.random(len(rows)) < 0.25
            for step in range(CLIFF_STEPS):
                seen = np.zeros((len(rows), CLIFF_STEPS + 1))
                seen[:, step], seen[:, -1] = 1, slipped & (step >= 2)
                frame = np.zeros((len(rows), 3, 20, 20), np.uint8)
                frame[:, 1, 8:12, 5 * step : 5 * step + 5] = 255
                obs = [seen, frame][: len(sensors)]
                walkers.decide(obs)
            for fell in slipped:
                game.stats.add(name, fell)
            walkers.end(obs, ids=rows, reward=np.where(slipped, -CLIFF_PRIZE, CLIFF_PRIZE))


def train(game, results, **settings):
    trainer = LiveTrainer({"default_settings": settings}, results)
    try:
        game(trainer.port)
    finally:
        trainer.stop()
    return trainer.folder
