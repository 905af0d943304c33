"""Agents that fall silent are learned from soon, and what is kept of them is bounded in bytes."""

import gc
import itertools
import tracemalloc

import numpy as np
import pytest

from envbridge_protos import Limits
from envbridge_protos.steps import BehaviorSteps, DecisionSteps, TerminalSteps
from envbridge_server.episodes import LEAST_PATIENCE, SWEEP_EVERY
from envbridge_trainer.acting.agent_tracker import AgentTracker, TeamSteps
from envbridge_trainer.acting.segment_builder import SegmentBuilder
from tests.trainer.acting.harness import Echo, Harness
from tests.trainer.acting.test_groups import GroupHarness
from tests.trainer.policies import behavior, sensor

LONG = LEAST_PATIENCE + SWEEP_EVERY


@pytest.fixture
def harness(request):
    harness = Harness(**getattr(request, "param", {}))
    yield harness
    harness.close()


def wait(agents, messages):
    for _ in range(messages):
        agents.decide(np.array([[0]]), ids=[0])


def steps_of_others(harness):
    return [step for step in harness.transitions() if step[0]]


def test_a_silent_agent_is_learned_from_soon_and_may_still_come_back(harness):
    game, agents = harness.join()
    agents.decide(np.array([[1]]), ids=[5])
    agents.decide(np.array([[2]]), ids=[5], reward=1)
    wait(agents, LONG)
    assert steps_of_others(harness) == [(1, 1, 2, False)]
    agents.decide(np.array([[3]]), ids=[5], reward=2)
    wait(agents, LONG)  # no longer unusual in this game, so nothing is cut
    agents.end(np.array([[4]]), ids=[5], reward=4)
    game.step()
    assert steps_of_others(harness)[1:] == [(2, 2, 3, False), (3, 4, 4, True)]
    segments = harness.segments()
    assert (segments.lengths.tolist(), segments.memory[:, 0].tolist()) == ([1, 2], [0, 1, 2])
    assert [(o.reward, o.transitions) for o in harness.outcomes] == [(7, 3)]


def test_groupmates_that_were_all_absent_still_share_their_rewards():
    harness = GroupHarness()
    try:
        harness.step(ask=[1, 2])
        for _ in range(LONG):
            harness.step(ask=[9], group=0)
        harness.step(ask=[1], rewards={1: 1})
        harness.step(ask=[1], rewards={1: 2})
        harness.step(end=[1, 2])
        assert [outcome.groupmates_reward for outcome in harness.outcomes] == [0, 3]
    finally:
        harness.close()


class Direct:
    """A tracker that is given steps as the actor gives them, with no messages to take up memory."""

    def __init__(self, size, absent_bytes, memory=1, recorded=True, grouped=False):
        self.spec = behavior(sensor(size), continuous=1, branches=())
        policy = Echo()
        policy.memory_size = memory
        self.builder = SegmentBuilder(self.spec, memory, 64, grouped) if recorded else None
        limits = Limits(absent_bytes=absent_bytes)
        self.tracker = AgentTracker("Echo", self.spec, policy, self.builder, limits=limits)
        self.size, self.exchanges, self.lengths = size, itertools.count(1), []

    def step(self, ids, end=()):
        def columns(ids):
            zeros = np.zeros(len(ids), "f")
            return [np.ones((len(ids), self.size), "f")], zeros + 1, np.array(ids, np.int32), zeros

        obs, reward, ids, zeros = columns(ids)
        decisions = DecisionSteps(obs, reward, ids, None, 1 + ids // 2, zeros)
        obs, reward, ids, zeros = columns(end)
        terminals = TerminalSteps(obs, reward, zeros > 0, ids, 1 + ids // 2, zeros)
        exchange = next(self.exchanges)
        self.tracker.decide(
            [TeamSteps(1, 0, exchange, BehaviorSteps(decisions, terminals))]
        ).record()
        if exchange % SWEEP_EVERY == 0:
            self.tracker.sweep(1, exchange)
        if self.builder and self.builder.closed_steps:
            self.lengths += self.builder.take().lengths.tolist()


@pytest.mark.parametrize(
    "how",
    [
        {"size": 20_000},
        {"size": 20_000, "grouped": True},
        {"size": 1, "memory": 20_000},
        {"size": 1, "memory": 20_000, "recorded": False},
    ],
    ids=["observations", "groups", "memory", "opponents"],
)
@pytest.mark.slow
def test_memory_does_not_grow_with_the_agents_that_vanish(how, caplog):
    direct = Direct(absent_bytes=4 * 2**20, **how)
    held = []
    tracemalloc.start()
    try:
        for first in range(0, 1200, 4):  # 80 kB each, three times: 288 MB in all
            for _ in range(3):
                direct.step(range(first, first + 4))
            if first in (596, 1196):
                gc.collect()
                held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] < 40 * 2**20  # the builder keeps up to 256 entries before it writes them
    assert held[1] - held[0] < 16 * 2**20
    assert caplog.text.count("`absent_bytes` under `limits`") == 1
    if direct.builder:
        assert sum(direct.lengths) >= 2 * (1200 - 24)


def test_large_agents_that_take_turns_are_not_cut_short():
    direct = Direct(size=1000, absent_bytes=2**20)  # their open segments come to 5 MB
    for turn in range(5 * 65):
        direct.step(range(turn % 5, 20, 5))
    assert (direct.lengths, direct.builder.dropped_steps) == ([64] * 20, 0)


def test_an_agent_whose_last_decision_was_given_up_loses_one_step_and_keeps_its_return():
    direct = Direct(size=10_000, absent_bytes=100_000)
    for _ in range(3):
        direct.step([1])
    for _ in range(LONG):
        direct.step([])
    direct.step([1])
    direct.step([], end=[1])
    assert (direct.lengths, direct.builder.dropped_steps) == ([2, 1], 1)
    assert [outcome.reward for outcome in direct.tracker.outcomes] == [4]
