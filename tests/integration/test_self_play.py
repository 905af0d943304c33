"""With no config, rivals are noticed and trained by self-play, and partners are left alone."""

from contextlib import closing

import numpy as np
import pytest

from envbridge_client import Game, Sensor
from envbridge_client.mock import MockGame, play
from envbridge_client.mock.scenes.teams import Nim
from envbridge_trainer.algorithms import auto, dsac
from envbridge_trainer.cli.main import main
from envbridge_trainer.networks.loading import policy_from
from envbridge_trainer.results.opponents import kept_opponents
from envbridge_trainer.settings import read_config
from tests.client.godot import plugin as godot
from tests.integration.support import only_checkpoints
from tests.integration.test_teams import wins_against_master

NOTICED = "trains by self-play from now on"
QUICK = {"trainer_type": "auto", "network_settings": {"hidden_units": 16}, "summary_freq": 500}


@pytest.fixture(autouse=True)
def few_updates(monkeypatch):
    """These games need far fewer than the gradient step for each step that --sync takes."""
    recipe_for = auto._replay

    def quicker(*arguments):
        recipe = recipe_for(*arguments)
        recipe["hyperparameters"]["steps_per_update"] = 16
        return recipe

    monkeypatch.setattr(auto, "_replay", quicker)


@pytest.fixture
def told_to_compete(monkeypatch):
    calls = []

    class Told(dsac.DSAC):
        def compete(self):
            calls.append(self)

    monkeypatch.setattr(dsac, "DSAC", Told)
    return calls


class Bids:
    """Eight tables, at which each side bids 0 or 1 with every agent, twice.

    Between rivals the higher sum wins. Partners are both paid for high bids.
    """

    def __init__(self, port, names="AA", teams=(0, 1), size=1, rivals=True):
        self.game, self._size, self._rivals = Game(port), size, rivals
        self._seats, self._behaviors = list(zip(names, teams, strict=True)), {}

    def play(self, games, sides=(0, 1)):
        for _ in range(games):
            sums = np.zeros((2, 8))
            for turn in range(2):
                for side in sides:
                    self._send(side, "request", turn)
                self.game.step()
                for side in sides:
                    bids = self._behavior(side).actions.discrete[:, 0]
                    sums[side] += (
                        np.split(bids, 2 if self._is_shared else 1)[side * self._is_shared]
                        .reshape(8, -1)
                        .sum(1)
                    )
            for side in sides:
                paid = np.sign(sums[side] - sums[1 - side]) if self._rivals else sums.mean(0)
                kind = "group_reward" if self._size > 1 else "reward"
                self._send(side, "end", 2, **{kind: paid.repeat(self._size)})

    @property
    def _is_shared(self):
        return self._seats[0] == self._seats[1]

    def _behavior(self, side):
        if (seat := self._seats[side]) not in self._behaviors:
            sensors = [Sensor.vector(1)]
            new = self.game.add_behavior(seat[0], sensors, branches=[2], team=seat[1])
            self._behaviors[seat] = new
        return self._behaviors[seat]

    def _send(self, side, what, turn, **rewards):
        table, place = np.divmod(np.arange(8 * self._size), self._size)
        ids, group = (2 * table + side) * self._size + place, (table + 1) * (self._size > 1)
        obs = [np.full((len(ids), 1), turn)]
        getattr(self._behavior(side), what)(obs, ids=ids, group=group, **rewards)


def test_nim_is_noticed_learned_rated_and_resumed(live_trainer, caplog, capsys, told_to_compete):
    caplog.set_level("INFO")
    config = {"default_settings": {"summary_freq": 1000, "target_reward": -1}}
    trainer = live_trainer(config)
    with MockGame(Nim(), trainer.port) as game:
        while game.steps < 40_000:
            game.run(steps=game.steps + 100)
            (status,) = trainer.status().behaviors
            assert status.score is None and not status.early_scores and status.training
            assert status.elo or game.steps < 8000
        assert not game.report().resets
    (status,) = trainer.stop().behaviors
    assert status.trainer_type == "dsac" and len(told_to_compete) == 1
    assert caplog.text.count(NOTICED) == 1 and "Likely fix" not in caplog.text
    assert 0.75 * game.steps < status.step < 0.95 * game.steps, "both sides learn from most games"
    assert status.elo - status.elo_margin > 1400

    folder, directory = trainer.run.folder, only_checkpoints(trainer.folder)
    best = directory.load("best")
    assert best.info.progress["measure"] == "elo" and directory.shipped() == directory.best()
    assert wins_against_master(policy_from(best.info.blueprint, best.part("policy"))) > 0.7
    assert read_config(folder.configuration).behaviors["Nim"].self_play
    weakest, *_, strongest = kept_opponents(folder, "Nim")
    assert weakest.rating.mean < strongest.rating.mean and weakest.path.exists()
    assert main(["compare", str(folder.path)]) == 0
    assert status.rating in capsys.readouterr().out

    resumed = live_trainer({"checkpoint_settings": {"resume": True}})
    play(Nim(), resumed.port, steps=1)
    (again,) = resumed.stop().behaviors
    assert (again.rating, again.score) == (status.rating, None)
    assert len(told_to_compete) == 2 and caplog.text.count(NOTICED) == 1


@pytest.mark.parametrize(
    ("how", "options"),
    [
        ({"names": "AB", "size": 2}, {}),
        ({"teams": (0, 0)}, {}),
        ({"names": "AB", "teams": (0, 0)}, {"sync": False, "actors": 2}),
    ],
    ids=["groups of two behaviors", "no team ids", "two behaviors in another process"],
)
def test_other_kinds_of_rivals_are_noticed_and_rated(live_trainer, how, options):
    trainer = live_trainer({"default_settings": QUICK}, **options)
    bids = Bids(trainer.port, **how)

    def beats_random_play():
        behaviors = trainer.status().behaviors
        return all(each.elo and each.elo - each.elo_margin > 1250 for each in behaviors)

    with bids.game:
        assert any(bids.play(50) or beats_random_play() for _ in range(60))
    assert not any(each.score for each in trainer.stop().behaviors)


def test_a_godot_duel_is_noticed(train):
    command = train({"default_settings": QUICK}, "--engine", "godot")
    info, obs = godot.env_info(4, actions={"bid": godot.discrete(3)}), [{"obs": [0, 0]}] * 4
    with closing(godot.Plugin(command.port)) as plugin:
        reply = plugin.start(info, obs)
        for tick in range(1, 600):
            bids, over = [each["bid"] for each in reply["action"]], tick % 4 == 0
            paid = [over * int(bids[agent] > bids[agent ^ 1]) for agent in range(4)]
            reply = plugin.answer(godot.step(obs, paid, [over] * 4))
    command.wait_for(f"{NOTICED}. Its agents play against each other, 1 against 1")


def test_a_team_that_comes_late_sets_the_best_by_reward_aside(live_trainer):
    trainer = live_trainer({"default_settings": QUICK})
    bids, directory = Bids(trainer.port, size=2), trainer.run.folder.checkpoints("A")
    with bids.game:
        bids.play(20, sides=[0])
        trainer.run.checkpoint()
        assert trainer.status().behaviors[0].score and directory.best()
        bids.play(1)
        assert trainer.status().behaviors[0].score is None
        bids.play(200)
    assert trainer.stop().behaviors[0].elo_margin
    assert directory.best().info.progress["measure"] == "elo"
    assert list(directory.folder.glob("*previous-best*"))


def test_teams_that_cooperate_keep_their_score(live_trainer, told_to_compete):
    trainer = live_trainer({"default_settings": QUICK})
    bids = Bids(trainer.port, rivals=False)
    with bids.game:
        bids.play(80)
    (status,) = trainer.stop().behaviors
    assert status.score.mean > 1 and status.elo is None and not told_to_compete
    assert status.step == pytest.approx(80 * 32, abs=32)
    assert not kept_opponents(trainer.run.folder, "A")


def test_a_config_that_names_its_algorithm_is_only_advised(live_trainer, caplog):
    trainer = live_trainer({"default_settings": {"trainer_type": "ppo"}})
    play(Nim(), trainer.port, steps=8000)
    assert trainer.stop().behaviors[0].elo is None
    assert caplog.text.count("add `self_play: {}`") == 1
