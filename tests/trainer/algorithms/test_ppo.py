import dataclasses
import threading

import numpy as np
import pytest
import torch
from pytest import approx

from envbridge_client.mock import make_scene
from envbridge_client.mock.demonstration import record_expert
from envbridge_protos.demos import read_demo
from envbridge_trainer.algorithms import descent
from envbridge_trainer.algorithms.ppo import PPO
from envbridge_trainer.graphs.tape import replay
from envbridge_trainer.learner.behavior import BehaviorLearner
from envbridge_trainer.settings import BehaviorSettings
from tests.trainer.algorithms.segments import finish, make_segments
from tests.trainer.policies import behavior, sensor

SPEC = behavior(sensor(3))


def ppo(network=None, signal=None, **hyperparameters):
    torch.manual_seed(0)
    settings = {
        "hyperparameters": {"batch_size": 8, "buffer_size": 32} | hyperparameters,
        "network_settings": {"hidden_units": 16} | (network or {}),
        "reward_signals": {"extrinsic": signal or {}},
    }
    return PPO(SPEC, BehaviorSettings.model_validate(settings), torch.device("cpu"))


def learn(algorithm, segments):
    algorithm.add(segments)
    return finish(algorithm.update(step=0))


def test_an_update_is_due_past_buffer_size_and_does_the_work_that_the_config_implies():
    algorithm = ppo(num_epoch=2)
    algorithm.add(make_segments(SPEC, [32]))
    assert algorithm.room == 0
    earned, report = learn(algorithm, make_segments(SPEC, [11]))
    assert (report.gradient_steps, report.samples) == (10, 80)
    assert sum(earned) == approx(32)  # the lag that it allows: one buffer
    assert algorithm.room == 32


def test_overfull_buffers_add_up_to_the_work_of_as_many_exact_ones():
    algorithm = ppo(num_epoch=3)
    steps = [learn(algorithm, make_segments(SPEC, [38]))[1].gradient_steps for _ in range(16)]
    assert set(steps) == {14, 15}  # where three epochs of whole minibatches would be 12
    assert sum(steps) == 16 * 38 // 32 * 3 * 4


def test_a_batch_larger_than_the_buffer_sees_each_row_only_num_epoch_times():
    _, report = learn(ppo(num_epoch=3, batch_size=64, buffer_size=16), make_segments(SPEC, [128]))
    assert report.samples == 3 * 128


@pytest.mark.parametrize("network", [{}, {"memory": {"memory_size": 8, "sequence_length": 4}}])
def test_two_threads_learn_what_one_does(network, monkeypatch):
    monkeypatch.setattr(replay, "_SMALL", 0)  # as for any minibatch that is worth a second thread
    monkeypatch.setattr(replay, "_LARGEST", 0)
    outcomes, threads = [], set()
    for two in False, True:
        monkeypatch.setattr(descent, "has_spare_core", lambda _, two=two: two)
        algorithm = ppo(network)
        layer = algorithm.networks["critic"].heads
        layer.bias.register_hook(lambda _: threads.add(threading.current_thread()))
        earned, report = learn(algorithm, make_segments(SPEC, [20, 15], 8 if network else 0))
        outcomes.append((earned, report.metrics, algorithm.descent.optimizer.weights.tolist()))
    for one, two in zip(*outcomes, strict=True):
        assert two == pytest.approx(one, 1e-5, 1e-6)  # Adam rounds a vector's parts differently
    assert len(threads) == 2


@pytest.mark.parametrize(("terminated", "target"), [(True, 2 * 1.0), (False, 2 * 1.0 + 0.9 * 10)])
@pytest.mark.parametrize("shared_critic", [False, True])
def test_a_time_limit_keeps_the_future_and_an_ending_does_not(terminated, target, shared_critic):
    algorithm = ppo(
        signal={"gamma": 0.9, "strength": 2}, learning_rate=0, shared_critic=shared_critic
    )
    heads = (
        algorithm.networks["value_heads"] if shared_critic else algorithm.networks["critic"].heads
    )
    heads.weight.data.zero_()
    heads.bias.data.fill_(10)
    columns = {"reward": np.ones(40, "f"), "terminated": np.full(40, terminated)}
    _, report = learn(algorithm, make_segments(SPEC, [1] * 40, **columns))
    assert report.metrics["Policy/Extrinsic Value Estimate"] == 10
    assert report.metrics["Losses/Value Loss"] == approx((10 - target) ** 2, rel=1e-3)


def test_the_critics_memory_follows_each_agent_across_segments_and_updates():
    memory = {"memory": {"memory_size": 8, "sequence_length": 4}}
    algorithm = ppo(memory, learning_rate=0, learning_rate_schedule="constant", buffer_size=8)
    first = make_segments(
        SPEC, [5, 3, 6], 8, episode=np.array([0, 1, 0]), episode_over=np.zeros(3, bool)
    )
    second = make_segments(SPEC, [7, 2], 8, seed=1, episode=np.array([1, 0]))
    a, b = first.obs[0], second.obs[0]
    zero, one = (
        algorithm.networks["critic"]([torch.from_numpy(np.concatenate(whole))], None, length)[0]
        for whole, length in [((a[:5], a[8:], b[7:]), 13), ((a[5:8], b[:7]), 10)]
    )
    for segments, rows in [(first, (zero[:11], one[:3])), (second, (zero[11:], one[3:]))]:
        estimate = learn(algorithm, segments)[1].metrics["Policy/Extrinsic Value Estimate"]
        assert estimate == approx(torch.cat(rows).mean().item(), abs=1e-6)


def test_padding_counts_toward_the_buffer_as_in_ml_agents():
    algorithm = ppo({"memory": {"memory_size": 8, "sequence_length": 4}})
    algorithm.add(make_segments(SPEC, [1, 4, 5], 8))
    assert algorithm.room == 32 - 16


def test_a_buffer_smaller_than_a_batch_is_learned_from():
    _, report = learn(ppo(batch_size=64, buffer_size=8), make_segments(SPEC, [9]))
    assert (report.gradient_steps, report.samples) == (3, 27)


def test_an_update_that_is_not_finite_is_undone_and_the_next_one_works(caplog):
    learner = BehaviorLearner("Walker", ppo({"normalize": True}), step=2**31)
    before, good = learner.last_good, make_segments(SPEC, [40])
    learner.add(dataclasses.replace(good, reward=np.full(40, np.inf, "f")))
    with np.errstate(all="ignore"):
        learner.work(seconds=60)
    assert "was undone" in caplog.text
    assert (learner.version, learner.last_good) == (0, before)
    learner.add(good)
    learner.work(seconds=60)
    assert (learner.version, learner.step) == (1, 2**31 + 80)
    assert all(np.isfinite(array).all() for array in learner.last_good.values())


def test_games_go_on_through_cloning_and_a_signals_rewards(tmp_path):
    demo = str(record_expert(make_scene("hybrid"), tmp_path / "expert.demo", episodes=64))
    spec = read_demo(demo).spec
    settings = {
        "hyperparameters": {"batch_size": 8, "buffer_size": 32, "num_epoch": 1},
        "network_settings": {"hidden_units": 8},
        "reward_signals": {"gail": {"demo_path": demo}},
        "behavioral_cloning": {"demo_path": demo, "num_epoch": 1, "samples_per_update": 48},
    }
    algorithm = PPO(spec, BehaviorSettings.model_validate(settings), torch.device("cpu"))
    earned, _ = learn(algorithm, make_segments(spec, [33]))
    assert sum(earned) == approx(32)
    assert (
        np.count_nonzero(earned) == 2 + 4 + 6
    )  # both networks' pass, rewards, minibatches, cloning
