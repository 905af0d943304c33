"""What dsac reads from the rewards: their scale, their rarity, and who gets them."""

import numpy as np
import pytest
import torch
from pytest import approx

from envbridge_trainer.algorithms.events import RewardEvents, novelty
from envbridge_trainer.algorithms.replay import ReplayBuffer
from envbridge_trainer.algorithms.returns import ReturnScale
from envbridge_trainer.algorithms.teamwork import (
    JointSteps,
    PosthumousCredit,
    group_means,
    joint_steps,
)
from tests.trainer.algorithms.segments import make_segments
from tests.trainer.policies import behavior, sensor

SPEC = behavior(sensor(3))
COINS = np.tile([0.0, 1.0], 15_000)


def scale_after(rewards, scale=None):
    """They are those of one endless episode."""
    scale, goes_on = scale or ReturnScale(0.99), np.zeros(1, bool)
    for part in np.asarray(rewards, "f").reshape(-1, 100):
        scale.update(
            make_segments(SPEC, [100], reward=part, terminated=goes_on, episode_over=goes_on)
        )
    return scale


@pytest.mark.parametrize("step", [500, 29_500])
def test_one_rare_reward_still_fits_the_critics_bins(step):
    assert ReturnScale(0.99).value == 1
    assert scale_after(800 * (np.arange(30_000) == step)).value == 200


@pytest.mark.parametrize("glitch", [-1000, 1e5, -3e38])
@pytest.mark.parametrize("steps", [[150], [8000], range(8000, 8040), [5000, 25_000], [29_999]])
def test_the_scale_ignores_glitches(glitch, steps):
    rewards = COINS.copy()
    rewards[list(steps)] = glitch
    assert scale_after(rewards).value == approx(scale_after(COINS).value)


def test_the_scale_ignores_a_glitch_right_after_a_resume():
    first, resumed = scale_after(COINS), ReturnScale(0.99)
    resumed.load_state_dict(first.state_dict())
    assert scale_after([*COINS[:99], 1e5], resumed).value == approx(first.value)


@pytest.mark.parametrize(("factor", "repeats"), [(1000, 1), (0.001, 2)])
def test_the_scale_follows_a_real_change(factor, repeats):
    scale = scale_after(COINS)
    before = scale.value
    after = scale_after(np.tile(COINS * factor, repeats), scale).value
    assert 0.99 < after / before / factor < 4


def events_of(reward, lengths):
    replay = ReplayBuffer(SPEC, 50_000)
    cut = np.zeros(len(lengths), bool)
    replay.add(make_segments(SPEC, lengths, reward=np.asarray(reward, "f"), terminated=cut))
    events = RewardEvents(replay)
    events.refresh()
    return events


@pytest.mark.parametrize(("every", "scarcity"), [(10**6, 1), (1200, 0.5), (400, 0)])
def test_novelty_ends_as_rewards_are_found(every, scarcity):
    reward = (np.arange(1, 6001) % every == 0) - 0.001
    assert events_of(reward, [6000]).scarcity == approx(scarcity)


def test_novelty_ends_in_a_game_that_has_only_losses():
    reward = -1.0 * (np.arange(50_000) < 50)
    assert events_of(reward[:10_000], [10_000]).scarcity > 0.5
    assert events_of(reward, [50_000]).scarcity == 0


def test_the_steps_before_a_rare_reward_are_favored_within_its_episode():
    torch.manual_seed(0)
    rows = events_of(np.arange(2000) == 1019, [1000, 1000]).draw(20_000)
    assert np.mean((rows >= 1000) & (rows < 1020)) == approx(0.25 + 0.75 * 0.01, abs=0.01)
    dense = events_of(np.random.default_rng(0).normal(size=2000) ** 9, [2000]).draw(20_000)
    assert np.bincount(dense).max() < 30


def test_a_state_far_from_all_others_is_novel():
    states = torch.zeros(200, 2)
    states[150:] = torch.tensor([3, 4])
    assert novelty([states])[[0, -1]].tolist() == approx([-1, 3], abs=0.05)


def member(episode, exchanges, group_reward, terminated, group=1):
    columns = {
        "exchange": np.array(exchanges),
        "reward": np.zeros(len(exchanges), "f"),
        "group_reward": np.array(group_reward, "f"),
        "group": np.full(len(exchanges), group),
        "episode": np.array([episode]),
    }
    ends = np.array([terminated])
    return make_segments(SPEC, [len(exchanges)], terminated=ends, episode_over=ends, **columns)


def test_an_agent_that_ends_early_gets_its_groups_later_rewards_once():
    replay = ReplayBuffer(SPEC, 100)
    credit = PosthumousCredit(replay)
    for segments in (
        member(0, [1, 2], [0, 1], True),
        member(1, [1, 2, 3], [0, 1, 8], False),
        member(2, [1, 2, 3, 4], [0, 1, 8, 16], True),
        member(1, [4], [16], True),
        member(3, [1, 2, 3, 4, 5], [9] * 5, True, group=2),
        member(4, [5, 6], [9, 9], True),  # the group's next round
    ):
        replay.add(segments)
        credit.add(segments, gamma=0.5)
    assert replay.columns["reward"][:10].tolist() == [0, 1 + 4 + 4, 0, 1, 8, 0, 1, 8, 16, 16]


def test_a_drawn_step_comes_with_those_of_its_groupmates():
    replay = ReplayBuffer(SPEC, 100)
    for episode, group in enumerate([1, 1, 2, 0, 0]):
        segments = member(episode, [1, 2], [0, 0], True, group)
        replay.add(segments, joint_steps(segments, salt=1))
    rows, joint = JointSteps(replay).complete(np.array([3, 4, 6, 0, 9, 9]))
    assert [sorted(rows[joint == i]) for i in range(4)] == [[1, 3], [4], [6], [0, 2]]
    means = group_means(joint, torch.ones(6)) @ torch.from_numpy(rows).float()
    assert means.tolist() == [2, 2, 4, 6, 1, 1]


def test_losses_are_forgiven_for_a_while_once_the_agent_stops_trying():
    tried = np.tile([0, 0, 0, -1, 0, 0, 0, -1, 0, 1], 100)
    events = events_of([*tried, *np.zeros(1000)], [2000])
    assert events.rewards()[[3, 9]].tolist() == approx([-0.03, 1], abs=1e-6)
    for loss in -0.15, -1:
        events._replay.add(make_segments(SPEC, [10_000], reward=np.zeros(10_000, "f")))
        events.refresh()
        assert events.rewards()[[3, 9]].tolist() == approx([loss, 1], abs=0.01)
    assert events_of([*tried, *tried], [2000]).rewards()[3] == -1


def test_self_play_draws_new_steps_more_often_and_looks_only_a_game_ahead():
    events = events_of(np.tile([0] * 9 + [1], 2000), [10] * 2000)
    assert np.mean(events.draw(10_000) >= 15_000) == approx(0.25, abs=0.02)
    events.competes = True
    events.look_again()
    events.refresh()
    rows = events.draw(10_000)
    assert np.mean(rows >= 15_000) > 0.5 and rows.min() < 1000
    assert np.mean(rows % 10 == 9) == approx(0.25 + 0.75 * 0.1, abs=0.03)
    assert events.horizon == 10


def test_an_agent_that_loses_every_episode_goes_on_searching():
    reward = np.where(np.arange(20_000) % 20 == 19, -1.0, 0.0)
    assert events_of(reward, [20] * 1000).scarcity > 0.5
