"""Which policy plays each episode in self-play, and what is recorded of it."""

import numpy as np
import pytest

from envbridge_protos import ActionBuffers
from envbridge_protos.specs import ActionSpec
from envbridge_trainer.acting.groups import Groups
from envbridge_trainer.acting.policy import PolicyOutput, RandomPolicy
from envbridge_trainer.acting.teams import Teams
from envbridge_trainer.data import Seating, TeamPolicies
from tests.trainer.acting.harness import NAME, Harness

OWN = 0.5  # what every agent sees, and so what the current policy answers


class Constant:
    memory_size, version = 1, 0

    def __init__(self, value):
        self._value = value

    def choose(self, obs, forbidden, memory):
        actions = np.full((len(memory), 1), self._value, np.float32)
        none = np.zeros((len(memory), 0))
        return PolicyOutput(ActionBuffers(actions, none), actions, memory, actions[:, 0])


@pytest.fixture
def table():
    """Plays one message of four agents, whose even ids are side 0. An opponent acts its serial."""
    harness = Harness()
    game, agents = harness.join()

    def step(end=(), lineup=None, block=1, groups=(0, 0, 0, 0)):
        if lineup:
            with harness.lock:
                tracker = harness.behavior_actor.tracker
                policies = TeamPolicies(NAME, Seating(block), *lineup, weights=lineup[1])
                tracker.teams = tracker.teams or Teams(policies, Constant)
                tracker.teams.follow(policies)
        if end:
            agents.end([np.full((len(end), 1), OWN)], ids=np.array(end))
        agents.request([np.full((4, 1), OWN)], ids=np.arange(4), group=np.array(groups))
        game.step()
        return agents.actions.continuous[:, 0].tolist()

    step()
    yield step, harness
    harness.close()


def test_opponents_change_only_between_episodes_and_are_not_recorded(table):
    step, harness = table
    assert step(lineup=(0, 3)) == [OWN] * 4
    assert step(end=[0, 1]) == [OWN, 3, OWN, OWN]
    assert step(end=[2, 3], lineup=(0, 4)) == [OWN, 3, OWN, 4]
    assert step(lineup=(None, 0)) == [OWN, 3, OWN, 4]
    assert step(end=[0, 1, 2, 3]) == [OWN] * 4
    assert len(harness.transitions()) == 5 + 2 + 5 + 3 == harness.behavior_actor.tracker.transitions
    assert len(harness.outcomes) == 6 and not harness.behavior_actor.dropped_steps


def test_an_agent_that_rejoins_its_group_has_that_groups_policy(table):
    step, harness = table
    harness.behavior_actor.tracker._groups = Groups(keeps_observations=False)
    pairs = {"block": 2, "groups": (1, 1, 2, 2)}
    assert step(end=[0, 1, 2, 3], lineup=(0, 3), **pairs) == [OWN, OWN, 3, 3]
    assert step(end=[2], lineup=(0, 4), **pairs) == [OWN, OWN, 3, 3]
    assert step(end=[2, 3], **pairs) == [OWN, OWN, 4, 4]


def test_random_play_takes_every_allowed_choice_and_no_other():
    policy = RandomPolicy(ActionSpec(1, (3, 2)), np.random.default_rng(0))
    forbidden = np.tile([False, True, False, True, False], (1000, 1))
    actions = policy.choose([np.zeros((1000, 1))], forbidden, None).for_game
    assert np.bincount(actions.discrete[:, 0]) == pytest.approx([500, 0, 500], abs=50)
    assert (actions.discrete[:, 1] == 1).all()
    assert np.percentile(actions.continuous, [0, 25, 100]) == pytest.approx([-1, -0.5, 1], abs=0.1)
