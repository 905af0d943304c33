"""What keeps a clone from getting worse when it trains on."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from envbridge_client import Recorder, Sensor
from envbridge_trainer.algorithms.demonstrations import read_recordings
from envbridge_trainer.algorithms.dsac import DSACPolicy
from envbridge_trainer.algorithms.imitation import CloneGuard, CloneTrial
from envbridge_trainer.algorithms.offline_cloning import clone
from envbridge_trainer.networks import Policy
from envbridge_trainer.settings import NetworkSettings
from tests.trainer.algorithms.segments import make_segments
from tests.trainer.policies import behavior, network, sensor

EPISODES, LENGTH = 10, 100


def weights(guard, scores):
    """The anchor's weight after each 1,000 steps, whose episodes have about that score."""
    rng, found = np.random.default_rng(0), []
    segments = make_segments(behavior(sensor(1)), [LENGTH] * EPISODES)
    for number, score in enumerate(scores):
        reward = rng.normal(score, 0.5, EPISODES).repeat(LENGTH) / LENGTH
        episode, over = EPISODES * number + np.arange(EPISODES), np.ones(EPISODES, bool)
        ended = replace(
            segments, reward=reward, group_reward=0 * reward, episode=episode, episode_over=over
        )
        guard.add(ended)
        found.append(guard.anchor_weight)
    return found


def test_the_anchor_lets_go_while_the_score_keeps_up():
    found = weights(CloneGuard(), [10] * 15)
    assert found == sorted(found, reverse=True)
    assert found[0] > 0.5 and found[-2] > 0 and found[-1] == 0


def test_a_drop_tightens_it_but_not_for_ever():
    found = weights(CloneGuard(), [10] * 8 + [5] * 92)
    assert found[9] > 5 * found[7]
    assert min(found[8:30]) > found[7]
    assert found[-1] == 0


def test_episodes_that_began_before_the_clone_do_not_lower_its_score():
    scores = [-30] + [10] * 7 + [5] * 2
    assert weights(CloneGuard(range(EPISODES)), scores)[-1] > weights(CloneGuard(), scores)[-1]


def test_play_does_not_rescale_a_clones_inputs(tmp_path):
    """Its script steers the value to 0 at once, so most recorded ones are tiny."""
    rng = np.random.default_rng(0)

    def episodes(count):
        return rng.uniform(-40, 40, (count, 1)) * [1, *[0.001] * 9]

    with Recorder(tmp_path / "a.demo", "A", [Sensor.vector(1)], branches=[2]) as recorder:
        for seen in episodes(40).T[..., None]:
            recorder.add(seen, discrete=1 * (abs(seen) > 1))
        recorder.end(seen, ids=np.arange(40))
    torch.manual_seed(0)
    recordings = read_recordings(tmp_path / "a.demo")
    policy = DSACPolicy(recordings[0].spec, network(normalize=True))
    assert clone(recordings, policy, most_epochs=40).is_consistent
    probe = [torch.tensor([[10.0]])]
    before = policy.normalizer(probe)[0].item()
    for _ in range(6):
        policy.normalizer.update([torch.from_numpy(rng.uniform(-40, 40, (1000, 1))).float()])
    assert policy.normalizer(probe)[0].item() == pytest.approx(before, rel=0.2)


@pytest.mark.parametrize(("usual", "gain", "earned"), [(0, 0, False), (0, 1, True), (1, 1, True)])
def test_a_clone_that_only_avoids_losses_stays_but_has_no_skill_to_hold(usual, gain, earned):
    spec = behavior(sensor(2))
    policy = Policy(spec, NetworkSettings(hidden_units=4))
    trial = CloneTrial(policy, policy.state_dict(), episode_steps=10)
    for steps, event, verdict in (1000, -1, None), (2000, gain, True):
        segments = make_segments(spec, [steps])
        segments.reward[:], segments.group_reward[:] = usual, 0
        segments.reward[::10] = event
        trial.add(segments)
        assert trial.verdict() is verdict
    assert trial.has_earned == earned
