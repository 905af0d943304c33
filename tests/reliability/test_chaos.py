"""What games do every day: come, go, freeze, crash, and end episodes at odd moments."""

import subprocess
import sys
import threading

import psutil
import pytest

from envbridge_server import GameState, games
from tests.reliability.support import AGENTS, Player, checkpoints_of, tiny
from tests.support import wait_until

GAME = """
import sys, time
import numpy as np
from envbridge_client import Game, Sensor

games = [Game(int(sys.argv[1]), stream=stream) for stream in (False, True)]
sensors = [Sensor.vector(3, name="joints")]
both = [game.add_behavior("Walker", sensors, continuous=2, branches=[3]) for game in games]
while True:
    for agents in both:
        agents.decide(np.zeros((2, 3)))
    time.sleep(0.02)
"""


def test_stop_and_play_any_number_of_times(live_trainer):
    trainer = live_trainer(tiny(limits={"games": 2}))
    threads = []
    for visit in range(40):
        with Player(trainer.port, stream=bool(visit % 2)) as player:
            player.play(3)
        threads.append(sum(t.name.startswith("game") for t in threading.enumerate()))
    status = trainer.stop()
    assert (status.behaviors[0].step, status.behaviors[0].dropped_steps) == (40 * 2 * AGENTS, 0)
    assert len(status.games) == 20
    assert max(threads) - threads[0] < 10


def test_games_that_freeze_play_on_and_killed_ones_are_let_go(live_trainer, monkeypatch, request):
    monkeypatch.setattr(games, "PAUSED_AFTER_SECONDS", 1.0)
    trainer = live_trainer(tiny(time_horizon=10_000))
    child = subprocess.Popen([sys.executable, "-c", GAME, str(trainer.port)])
    request.addfinalizer(child.wait)
    request.addfinalizer(child.kill)
    process = psutil.Process(child.pid)

    def both(condition):
        wait_until(lambda: sum(condition(g) for g in trainer.status().games if g.id <= 2) == 2)
        return sum(g.exchanges for g in trainer.status().games if g.id <= 2)

    both(lambda game: game.exchanges > 3)
    process.suspend()
    both(lambda game: game.state is GameState.PAUSED)
    with Player(trainer.port) as bystander:
        bystander.play(3)
    frozen_at = both(lambda game: game.state is GameState.PAUSED)
    process.resume()
    both(lambda game: game.exchanges > frozen_at)
    child.kill()
    exchanges = both(lambda game: game.state is GameState.LEFT)

    (status,) = trainer.stop().behaviors
    expected = 2 * (exchanges - 2) + 2 * AGENTS
    assert expected - 2 <= status.step <= expected  # one message may have been in flight


def test_colliding_ids_and_odd_episodes_are_counted_exactly(live_trainer):
    trainer = live_trainer(tiny())
    with Player(trainer.port, stream=False) as one, Player(trainer.port) as two:
        for _ in range(10):  # one-step episodes, under the same ids in both games
            for player in (one, two):
                player.step()
            for player, reward in [(one, 1), (two, 3)]:
                player.agents.end(player.noise(), ids=range(AGENTS), reward=reward)
                player.game.step()  # a message with only endings
        one.agents.end(one.noise(1), ids=[77], reward=1000)  # it never decided
        for _ in range(3):
            one.agents.decide(one.noise(1), ids=[99])  # and this one vanishes
        one.step()
    (status,) = trainer.stop().behaviors
    assert (status.episodes, status.dropped_steps) == (20 * AGENTS, 0)
    assert checkpoints_of(trainer.folder).load().info.step == 20 * AGENTS + 2
    assert status.mean_reward == pytest.approx(2, abs=0.1)
