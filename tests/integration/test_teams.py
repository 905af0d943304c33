"""POCA and self-play in whole runs."""

import json
import re
from contextlib import suppress

import numpy as np
import pytest
import torch

from envbridge_client import Game, Sensor
from envbridge_client.errors import ResetRequested, TrainingFinished
from envbridge_client.mock import MockGame, play, rehearse
from envbridge_client.mock.scenes.sensing import CameraScene, MemoryScene
from envbridge_client.mock.scenes.teams import Nim, Sacrifice
from envbridge_trainer.networks.loading import policy_from
from tests.integration.support import config_for, only_checkpoints
from tests.support import wait_until

BRISK = {"save_steps": 100, "swap_steps": 50, "team_change": 400, "window": 3}


def training_status(folder):
    return json.loads((folder / "run_logs/training_status.json").read_bytes())


def league_state(folder):
    return only_checkpoints(folder).kept()[-1].info.run_state["self_play"]


def snapshot_files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("run_logs/self_play/*")}


def wins_against_master(policy, games=500):
    """The policy begins at a pile that can be won, and the script punishes any slip."""
    rng = np.random.default_rng(0)
    piles = rng.choice([pile for pile in range(5, 16) if pile % 4], games)
    wins = 0
    while len(piles):
        obs = torch.eye(15)[piles - 1]
        actions, _ = policy.act([obs], torch.from_numpy(np.arange(1, 4) > piles[:, None]))
        piles = piles - actions.discrete[:, 0].numpy() - 1
        wins += (piles == 0).sum()
        piles = piles[piles > 0]
        piles -= np.where(piles % 4, piles % 4, rng.integers(1, 4, len(piles)))
        piles = piles[piles > 0]
    return wins / games


@pytest.mark.parametrize("kind", [Sacrifice, Nim])
def test_the_scripted_experts_reach_the_targets(kind):
    assert rehearse(kind()) > 0.99


def test_poca_learns_a_sacrifice_that_ppo_does_not(live_trainer, caplog):
    trainer, summaries = live_trainer(config_for(Sacrifice(), summary_freq=500)), []
    trainer.run.on_summary(summaries.append)
    report = play(Sacrifice(), trainer.port, steps=12_000, target=Sacrifice.target)
    trainer.stop()
    assert report.reached, report
    # The survivors' 1.55 each, without the nothing of those who left.
    assert float(re.search(r"Mean Group Reward: (\S+)\. Training", summaries[-1].line())[1]) > 1.2
    assert "Environment/Group Cumulative Reward_hist" in summaries[-1].histograms
    assert "group rewards" not in caplog.text

    control = live_trainer(config_for(Sacrifice(), {"run_id": "control"}, trainer_type="ppo"))
    assert play(Sacrifice(), control.port, steps=report.steps).score < 0.5
    assert caplog.text.count("gets group rewards") == 1


def test_self_play_beats_a_master_whom_it_never_met(live_trainer):
    trainer, summaries = live_trainer(config_for(Nim())), []
    trainer.run.on_summary(summaries.append)
    report = play(Nim(), trainer.port, steps=35_000, target=Nim.target)
    (status,) = trainer.stop().behaviors
    assert report.reached, report
    assert status.step == pytest.approx(report.steps / 2, rel=0.05)
    assert report.resets == status.step // 2500
    assert re.search(r"\. Training\. ELO: 1\d{3}\.\d{3}\.$", summaries[-1].line())
    assert training_status(trainer.folder)["Nim"]["elo"] == status.elo > 1250

    checkpoint = only_checkpoints(trainer.folder).load()
    trained = policy_from(checkpoint.info.blueprint, checkpoint.part("policy"))
    assert wins_against_master(trained) > 0.7
    assert wins_against_master(type(trained).from_blueprint(trained.blueprint())) < 0.2


class Pairs(CameraScene, MemoryScene):
    """Pairs who see the cue on a camera, once, and shoot a step later."""

    config = config_for("memory")["behaviors"]["Memory"]

    def groups(self):
        return np.arange(self.agents) // 2 + 1

    def observe(self):
        return [super().observe()[0] * (self.shots == 0)[:, None, None, None]]


class OtherPairs(Pairs):
    team = 1


class TwoSides(Pairs):
    def __init__(self):
        super().__init__(encoder="fully_connected")
        self._other = OtherPairs(encoder="fully_connected")

    def parts(self):
        return self, self._other


def test_poca_and_self_play_learn_with_a_camera_memory_hybrid_actions_and_masks(live_trainer):
    scene = TwoSides()
    self_play = {"save_steps": 250, "swap_steps": 100, "team_change": 1500, "window": 2}
    config = config_for(
        scene, trainer_type="poca", hyperparameters={"learning_rate": 0.005}, self_play=self_play
    )
    trainer = live_trainer(config)
    report = play(scene, trainer.port, steps=40_000, target=scene.target)
    trainer.stop()
    assert report.reached and report.resets, report
    assert trainer.model(scene.behavior).exists()


def test_the_league_survives_a_kill_and_force_removes_it(train, live_trainer):
    # A checkpoint at step 500, in the second team's turn, and then more snapshots but no other.
    config = config_for(Nim(), self_play=BRISK, checkpoint_interval=500)
    killed = train(config)
    with MockGame(Nim(), killed.port) as game:
        game.run(steps=1200)
        wait_until((killed.results / "run_logs/training_status.json").exists)
        game.run(steps=1800)
        killed.close()
    state, files = league_state(killed.results), snapshot_files(killed.results)
    before = state["behaviors"]["Nim"]
    assert state["learning_team"] == 1
    assert before["elo"] != 1200 and len(before["window"]) == 3

    resumed = live_trainer(config | {"checkpoint_settings": {"resume": True}})
    play(Nim(), resumed.port, steps=1)
    assert resumed.stop().behaviors[0].elo == before["elo"]
    assert league_state(resumed.folder) == state
    assert snapshot_files(resumed.folder) == files

    forced = live_trainer(config | {"checkpoint_settings": {"force": True}})
    with MockGame(Nim(), forced.port) as game:  # the old run stays until the new one has trained
        while not any(behavior.updates for behavior in forced.status().behaviors):
            game.run(steps=game.steps + 100)
    forced.stop()
    assert snapshot_files(forced.folder)
    assert not snapshot_files(forced.folder).keys() & files.keys()


@pytest.mark.parametrize("sync", [True, False])
def test_unlike_teams_with_unlike_trainers_each_reach_their_max_steps(live_trainer, sync):
    def settings(trainer_type, max_steps, **network):
        return {
            "trainer_type": trainer_type,
            "hyperparameters": {"batch_size": 16, "buffer_size": 64}
            | ({"steps_per_update": 2} if trainer_type == "sac" else {}),
            "network_settings": {"hidden_units": 8, "num_layers": 1, **network},
            "self_play": {"save_steps": 50, "swap_steps": 20, "team_change": 150},
            "max_steps": max_steps,
        }

    memory = {"memory": {"memory_size": 4, "sequence_length": 2}}
    behaviors = {"Striker": settings("poca", 700, **memory), "Goalie": settings("sac", 200)}
    trainer = live_trainer({"behaviors": behaviors}, sync=sync)
    with Game(trainer.port) as game:
        sensors = [Sensor.vector(2)]
        strikers = game.add_behavior("Striker", sensors, continuous=1, branches=[2], team=1)
        goalies = game.add_behavior("Goalie", sensors, branches=[3], team=0)
        with pytest.raises(TrainingFinished):
            for tick in range(100_000):
                for side, count, result in ((strikers, 4, 1), (goalies, 2, -1)):
                    obs, ids = [np.ones((count, 2))], np.arange(count)
                    if tick % 4 == 0:
                        side.end(obs, ids=ids, group=1, group_reward=result)
                    side.request(obs, ids=ids, group=1)
                with suppress(ResetRequested):
                    game.step()
    goalie, striker = trainer.wait().behaviors
    assert 700 < striker.step < 750 and striker.updates
    assert 200 < goalie.step < 250 and goalie.updates
    # The strikers win whoever plays them, which is no sign of skill.
    assert (striker.elo, goalie.elo) == pytest.approx((1200, 1200), abs=100)
