"""The small encoders, traces, and statistics that ignore outliers."""

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch.testing import assert_close

from envbridge_client import OnnxPolicy
from envbridge_trainer.algorithms.cloning import Examples
from envbridge_trainer.algorithms.descent import flat_gradient
from envbridge_trainer.data import reduced_sensors
from envbridge_trainer.export import unity
from envbridge_trainer.graphs.tape.replay import Tape, taped
from envbridge_trainer.networks import Policy
from envbridge_trainer.networks.growth import Growth
from envbridge_trainer.networks.normalizer import RobustMoments, RunningMoments
from envbridge_trainer.networks.reduction import reduce
from tests.trainer.algorithms.segments import make_segments
from tests.trainer.policies import (
    COMPACT_SENSORS,
    behavior,
    network,
    observations,
    sensor,
    used_policy,
    variety,
)


def encoding(policy, obs, memory=None):
    return policy.forward(obs, None, memory)[0].encoding


@pytest.mark.parametrize("sides", [(84, 84), (64, 64), (25, 97), (480, 640), (1, 50)])
def test_a_shrunk_image_is_small_and_every_pixel_counts(sides):
    spec = sensor(1, *sides)
    image = torch.zeros(2, 1, *sides)
    image[0, 0, 0, 0] = image[1, 0, -1, -1] = 1
    small, keypoints = reduced = reduce([spec], [image])
    assert [x.shape[1:] for x in reduced] == [each.shape for each in reduced_sensors([spec])]
    assert max(small.shape) <= 24
    assert small[0, 0, 0, 0] == small[1, 0, -1, -1] == small.sum() / 2 > 0
    assert_close(reduce([spec], reduced), [small, keypoints])


def test_grids_and_other_sensors_are_not_shrunk():
    spec = behavior(sensor(5, 20, 24), sensor(100), sensor(50, 30), sensor(40, 2, 2))
    obs = observations(spec, 2)
    reduced, sensors = reduce(spec.observation_specs, obs), reduced_sensors(spec.observation_specs)
    assert_close(reduced[:4], obs, rtol=0, atol=0)
    assert [x.shape[1:] for x in reduced] == [each.shape for each in sensors]


def test_keypoints_tell_where_a_thing_is_and_what_is_next_to_it():
    grid = torch.zeros(1, 3, 5, 9)
    grid[0, 0, 4, 2] = grid[0, 1, 3, 3] = 1  # the second is above the first, and to its right
    player, _, absent = reduce([sensor(3, 5, 9)], [grid])[1].view(3, -1)
    expected = torch.zeros(3, 3, 3)
    expected[0, 1, 1] = expected[1, 0, 2] = 1
    assert player.tolist() == approx([*expected.flatten().tolist(), 1, -0.5], abs=2e-3)
    assert not absent.any()


def test_markers_in_an_image_give_finite_actions():
    policy = used_policy(behavior(sensor(2, 30, 30)), compact=True)
    image = torch.rand(2, 2, 30, 30)
    image[0, 0, :9], image[1, 1, 4, 4] = 3e38, -3e38
    assert encoding(policy, [image]).isfinite().all()


def test_a_policy_acts_alike_on_a_camera_and_on_the_bytes_that_replay_keeps():
    policy = used_policy(behavior(sensor(3, 64, 84)), compact=True)
    pixels = torch.randint(256, (4, 3, 8, 12), dtype=torch.uint8)
    pixels = pixels.repeat_interleave(8, 2).repeat_interleave(7, 3)
    reduced = policy.normalizer.reduce([pixels])
    assert reduced[0].dtype == torch.uint8
    assert_close(encoding(policy, reduced), encoding(policy, [pixels / 255]), atol=0.02, rtol=0)


def test_entities_count_whatever_their_order_their_size_and_the_padding():
    policy = used_policy(behavior(sensor(4, 2)), compact=True)
    a, b, padding = [0.02, -0.01], [3.0, 1.0], [0.0, 0.0]
    lists = [[a, b, padding, padding], [padding, b, padding, a], [b, *[padding] * 3], [padding] * 4]
    first, shuffled, without_a, empty = encoding(policy, [torch.tensor(lists)])
    assert_close(first, shuffled)
    assert_close(first, encoding(policy, [torch.tensor([[a, b]])])[0])
    assert not torch.allclose(first, without_a, atol=1e-3) and empty.isfinite().all()


def test_entity_columns_are_standardized_without_the_padding():
    policy = Policy(behavior(sensor(6, 2)), network(), compact=True)
    torch.manual_seed(0)
    rows = torch.randn(4000, 6, 2) * torch.tensor([0.1, 30.0]) + torch.tensor([1.0, 0.0])
    rows[:, 2:] = 0
    policy.normalizer.update([rows])
    (seen,) = policy.normalizer([rows])
    assert seen[:, :2].mean((0, 1)).tolist() == approx([0, 0, 1], abs=0.02)
    assert seen[:, :2, :2].std((0, 1)).tolist() == approx([1, 1], abs=0.05)
    assert not seen[:, 2:].any()


def test_with_only_vectors_it_has_the_weights_of_any_other_policy():
    states = []
    for compact in False, True:
        torch.manual_seed(0)
        spec = behavior(sensor(3), sensor(0), sensor(2))
        states.append(Policy(spec, network(normalize=True), compact=compact).state_dict())
    assert_close(*states, rtol=0, atol=0)


def assert_replayed(module, forward, draw):
    def work(given):
        return [flat_gradient(forward(given).tanh().sum(), list(module.parameters()))]

    tape = Tape(work)
    tape(draw())
    assert tape._replay is not None
    given = draw()
    assert_close(tape(given), work(given), atol=1e-3, rtol=1e-3)


def test_a_policy_with_every_part_can_be_cloned():
    policy = Policy(COMPACT_SENSORS, network(traces=True), compact=True)
    segments = make_segments(COMPACT_SENSORS, [6])
    ((cloned, _),) = Examples(segments, policy, torch.device("cpu")).in_order()
    assert_close(cloned.encoding, encoding(policy, [torch.from_numpy(x) for x in segments.obs]))


def test_large_work_is_replayed_on_several_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    layers = nn.Sequential(nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10))

    def work(x):
        return [flat_gradient(layers(x).tanh().mean(), list(layers.parameters()))]

    small, large = (taped(work, [layers], rows) for rows in (32, 256))
    assert (small._threads, large._threads) == (1, 3)
    large(torch.rand(256, 200))
    assert large._replay is not None
    assert_close(large(given := torch.rand(256, 200)), work(given))


def test_the_encoders_gradients_are_replayed_from_a_tape():
    policy = variety("compact")

    def draw():
        obs = observations(COMPACT_SENSORS, 6)
        obs[2] = (255 * obs[2]).to(torch.uint8)
        return policy.inputs(obs)[0]

    assert_replayed(policy.body, lambda inputs: policy.body(inputs)[0], draw)


def test_traces_are_the_last_frame_and_a_moving_average_less_the_present():
    policy, memory, seen = used_policy(behavior(sensor(1)), compact=True, traces=True), None, []
    for value in 2.0, 1.0, 1.0, 1.0:
        (_, features), memory = policy.inputs([torch.tensor([[value]])], memory)
        seen += features.tolist()
    np.testing.assert_allclose(seen, [[0, 0], [1, 1], [0, 0.85], [0, 0.85**2]], atol=1e-6)
    assert memory.tolist() == [approx([1, 1 + 0.85**3, 1])]


def test_a_marker_does_not_stay_in_the_traces():
    policy = used_policy(behavior(sensor(1)), compact=True, traces=True, normalize=True)
    _, memory = policy.inputs([torch.tensor([[3e38]])])
    for _ in range(40):
        (_, features), memory = policy.inputs([torch.zeros(1, 1)], memory)
    assert features.abs().max() < 0.05


def test_opening_the_gate_changes_nothing_until_the_traces_are_learned():
    policy = Policy(COMPACT_SENSORS, network(traces=True), compact=True)
    obs, memory = observations(COMPACT_SENSORS, 3), torch.rand(3, policy.memory_size)
    shut = encoding(policy, obs, memory)
    policy.traces.gate.fill_(1)
    assert policy.inputs(obs, memory)[0][-1].all()
    assert_close(encoding(policy, obs, memory), shut)


@pytest.mark.parametrize("version", [2, 3])
def test_a_model_whose_gate_is_shut_has_no_memory_and_acts_the_same(version):
    policy = variety("compact")
    policy.traces.gate.zero_()
    state = torch.get_rng_state()
    model = OnnxPolicy(unity.export(policy, version))
    assert (model.memory_size, model.version) == (0, version)
    assert torch.equal(torch.get_rng_state(), state)
    model.check(policy.spec)
    obs = observations(policy.spec, 5)
    actions, memory = policy.act(obs, None, torch.rand(5, policy.memory_size), deterministic=True)
    played, _ = model.act([x.numpy() for x in obs], deterministic=True)
    assert memory.any()  # actors keep them, for a learner that may yet open the gate
    expected = policy.action_model.to_game(actions.continuous)
    np.testing.assert_allclose(played.continuous, expected, atol=1e-4)


def test_traces_of_large_values_raise_no_false_alarm_in_export():
    policy = used_policy(behavior(sensor(9)), compact=True, traces=True, normalize=True)
    policy.normalizer.state_dict()["0.mean"].add_(5e4)
    policy.normalizer.state_dict()["0.scale"].fill_(1e-4)
    assert OnnxPolicy(unity.export(policy)).memory_size == 19


@pytest.mark.parametrize("scale", [30, 1000, 10_000])
@pytest.mark.parametrize("shape", [(3, 84, 84), (4, 10, 10)])
def test_keypoints_that_hardly_vary_raise_no_false_alarm_in_export(shape, scale):
    policy = used_policy(behavior(sensor(*shape)), compact=True, hidden_units=128)
    images, keypoints = policy.normalizer.reduce(observations(policy.spec, 50))
    policy.normalizer.state_dict()["1.mean"].copy_(keypoints.mean(0))
    policy.normalizer.state_dict()["1.scale"].fill_(scale)
    policy.normalizer.state_dict()["1.count"].fill_(10**12)  # as late in a very long run
    policy.normalizer.update([images, keypoints])
    assert OnnxPolicy(unity.export(policy)).version == 3


def test_a_policy_with_traces_carries_over_to_longer_vectors():
    before, after = (behavior(sensor(a), sensor(2, 4, 4), sensor(b)) for a, b in ((2, 1), (3, 4)))
    old, new = (used_policy(x, compact=True, traces=True, normalize=True) for x in (before, after))
    Growth(old, new).load(old.state_dict(), new)
    old_memory = new_memory = None
    for _ in range(3):
        first, grid, second = obs = observations(after, 2)
        expected, old_memory = old.forward([first[:, :2], grid, second[:, :1]], None, old_memory)
        actual, new_memory = new.forward(obs, None, new_memory)
        assert_close(actual.encoding, expected.encoding)


def fed(*stretches, kind=RobustMoments, batch=32):
    """The mean and the deviation after these values of one input."""
    moments = kind(1)
    for piece in torch.cat(stretches).unsqueeze(1).split(batch):
        moments.update(piece)
    return moments.mean.item(), 1 / moments.scale.item()


def normal(count, deviation=1.0, mean=0.0):
    return mean + deviation * torch.randn(count, generator=torch.Generator().manual_seed(count))


@pytest.mark.parametrize("batch", [32, 4096])
@pytest.mark.parametrize(("before", "length"), [(3, 1), (500, 1), (3000, 1000), (9000, 1500)])
def test_a_glitch_leaves_no_mark(before, length, batch):
    values = normal(before, 3), normal(length, 1e6, 1e7), normal(4000, 3)
    assert fed(*values, batch=batch) == approx((0, 3), abs=0.2)
    assert fed(*values, batch=batch, kind=RunningMoments)[1] > 1000


def test_glitches_that_recur_are_left_out_too():
    values = normal(20_000)
    values[::100] = -1e5
    assert fed(values) == approx((0, 1), abs=0.05)


@pytest.mark.parametrize(("deviation", "mean"), [(0.1, 0), (1, 5), (300, 0), (2, 4e4)])
def test_any_scale_is_found_at_the_start(deviation, mean):
    values = normal(2000, deviation, mean)
    assert fed(values) == approx(fed(values, kind=RunningMoments), rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(
    ("old", "deviation", "mean"), [(1, 1000, 0), (1, 1, 500), (1e5, 1, 0)], ids=str
)
def test_a_lasting_change_of_scale_is_followed(old, deviation, mean):
    values = normal(20_000, old), normal(8000, deviation, mean)
    found_mean, found_deviation = fed(*values, batch=128)
    assert found_mean == approx(mean, abs=0.2 * deviation)
    assert found_deviation == approx(deviation, rel=0.2)


@pytest.mark.parametrize("later", [0.02, 1e-7, 0])
def test_states_that_become_narrow_are_not_stretched(later):
    values = normal(20_000, 50), normal(10_000, 50 * later)
    assert fed(*values, batch=128) == approx(fed(*values, batch=128, kind=RunningMoments), rel=1e-3)


def test_a_rare_flag_counts():
    values = torch.zeros(10_000)
    values[5000::200] = 1
    assert fed(values) == approx(fed(values, kind=RunningMoments), rel=1e-4)


def test_only_the_setting_or_compact_encoders_ignore_outliers():
    for options, compact, wide in (
        ({}, False, True),
        ({"ignore_outliers": True}, False, False),
        ({}, True, False),
    ):
        policy = Policy(behavior(sensor(1)), network(normalize=True, **options), compact=compact)
        policy.normalizer.update([torch.cat([normal(500), torch.tensor([1e6])]).unsqueeze(1)])
        assert (policy.normalizer.state_dict()["0.scale"] < 0.01) == wide
