"""Whatever games do, each transition reaches the learner once, or is counted as dropped."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from envbridge_client import ResetRequested
from tests.support import wait_until
from tests.trainer.acting.harness import Harness

ENTRY = st.sampled_from(["ask", "ask", "ask", "end", "interrupt", "end and ask", "ask with NaN"])


class Player:
    def __init__(self, harness, stream):
        self.game, self.agents = harness.join(stream=stream)
        self.pending = {}  # id: the observation that awaits its reward
        self.must_reset = False


class Games(RuleBasedStateMachine):
    harness = None

    @initialize(horizon=st.integers(1, 5))
    def open(self, horizon):
        self.harness = Harness(horizon)
        self.players = [Player(self.harness, stream=False)]
        self.numbers = itertools.count(1)
        self.happened = []
        self.any_faults = False

    @precondition(lambda self: len(self.players) < 3)
    @rule(stream=st.booleans())
    def join(self, stream):
        self.players.append(Player(self.harness, stream))

    @precondition(lambda self: len(self.players) > 1)
    @rule(which=st.integers(0, 2))
    def leave(self, which):
        self.players.pop(which % len(self.players)).game.close()

    @rule()
    def reset(self):
        with self.harness.lock:
            self.harness.actor.broadcast(b"", reset=True)
        for player in self.players:
            player.must_reset = True

    @rule(
        which=st.integers(0, 2),
        messages=st.lists(st.dictionaries(st.integers(0, 2), ENTRY, min_size=1), max_size=6),
    )
    def play(self, which, messages):
        """All games use the same three ids."""
        player = self.players[which % len(self.players)]
        for entries in messages:
            asked = [self.queue(player, agent, entry) for agent, entry in entries.items()]
            if player.must_reset:
                with pytest.raises(ResetRequested):
                    player.game.step()
                player.pending, player.must_reset = {}, False
            else:
                player.game.step()
                if expected := [[0 if math.isnan(seen) else seen] for seen in asked if seen]:
                    assert player.agents.actions.continuous.tolist() == expected

    def queue(self, player, agent, entry):
        if entry[:3] != "ask":
            seen, reward = self.entry(player, agent, terminated=entry != "interrupt")
            player.agents.end(
                np.array([[seen]]), ids=[agent], reward=reward, interrupted=entry == "interrupt"
            )
        if "ask" not in entry:
            return None
        self.any_faults |= "NaN" in entry
        seen, reward = self.entry(player, agent, terminated=False, faulty="NaN" in entry)
        player.agents.request(np.array([[seen]]), ids=[agent], reward=reward)
        player.pending[agent] = seen
        return seen

    def entry(self, player, agent, terminated, faulty=False):
        seen, reward = math.nan if faulty else next(self.numbers), next(self.numbers)
        if agent in player.pending:
            self.happened.append((player.pending.pop(agent), reward, seen, terminated))
        return seen, reward

    def teardown(self):
        if self.harness is None:
            return
        self.harness.close()
        wait_until(lambda: not self.harness.actor._games)
        received = Counter(self.harness.transitions())
        dropped = self.harness.behavior_actor.dropped_steps if self.harness.actor.behaviors else 0
        assert received <= Counter(self.happened)
        assert received.total() + dropped == len(self.happened)
        assert received.total() == self.harness.steps
        assert self.any_faults or not dropped


TestGames = Games.TestCase
TestGames.settings = settings(
    max_examples=60,
    stateful_step_count=20,
    deadline=None,
    derandomize=True,
    suppress_health_check=list(HealthCheck),
)
