import json

import pytest
import torch
from pytest import approx
from torch.testing import assert_close

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.specs import DimensionProperty
from envbridge_trainer.networks import Body, Critic, Normalizer, Policy
from tests.trainer.policies import (
    EVERY_SENSOR,
    VARIETIES,
    behavior,
    network,
    observations,
    sensor,
    variety,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", VARIETIES)
def test_blueprint_and_state_rebuild_a_policy(name):
    policy = variety(name)
    twin = Policy.from_blueprint(json.loads(json.dumps(policy.blueprint())))
    twin.load_state_dict(policy.state_dict())
    obs = observations(policy.spec, 5)
    actions, memory = policy.act(obs, deterministic=True)
    assert twin.spec == policy.spec
    assert actions.continuous.shape == (5, policy.spec.action_spec.continuous_size)
    assert actions.discrete.shape == (5, len(policy.spec.action_spec.discrete_branches))
    assert_close(twin.act(obs, deterministic=True), (actions, memory), rtol=0, atol=0)
    assert all(tensor.is_contiguous() for tensor in policy.state_dict().values())


def test_every_parameter_gets_a_gradient():
    critic = Critic(EVERY_SENSOR.observation_specs, network(memory=8), ["extrinsic", "rnd"])
    values, memory = critic(observations(EVERY_SENSOR, 12), None, 4)
    assert (values.shape, memory.shape) == ((12, 2), (3, 8))
    values.square().sum().backward()
    assert [name for name, p in critic.named_parameters() if not p.grad.abs().sum() > 0] == []


def test_nothing_is_left_on_the_cpu_or_in_float64_after_a_move():
    policy = variety("everything")
    assert torch.float64 not in {tensor.dtype for tensor in policy.buffers()}
    obs = [each.to("meta") for each in observations(policy.spec, 3)]
    forbidden = torch.zeros(3, 5, dtype=torch.bool, device="meta")
    policy.to("meta")
    encoding, _ = policy.body.sensors(policy.normalizer(obs))
    actions = policy.action_model(encoding[:, : policy.body.output_size], forbidden).sample()
    assert actions.continuous.is_meta and actions.discrete.is_meta


def test_a_sequence_equals_its_steps_one_by_one():
    body = variety("memory").body
    obs, start = torch.randn(3, 4, 5), torch.randn(3, 12)
    together, end = body([obs.flatten(0, 1)], start, 4)
    memory = start
    for t in range(4):
        step, memory = body([obs[:, t]], memory)
        assert_close(step, together.view(3, 4, -1)[:, t])
    assert_close(memory, end)
    assert_close(memory[:, :6], step)


def test_bytes_and_floats_are_the_same_picture():
    body = variety("simple").body
    pixels = torch.randint(256, (2, 3, 20, 29), dtype=torch.uint8)
    assert_close(body([pixels]), body([pixels / 255]))


def test_attention_ignores_order_and_padding():
    body = variety("buffer alone").body
    nothing, rows = torch.zeros(2, 0), torch.randn(2, 4, 3)
    rows[:, 2:] = 0
    shuffled = rows[:, [3, 1, 2, 0]] + 0.01 * (rows[:, [3, 1, 2, 0]] == 0)
    assert_close(body([nothing, shuffled]), body([nothing, rows]))
    assert not torch.allclose(body([nothing, 2 * rows])[0], body([nothing, rows])[0])
    assert body([nothing, 0 * rows])[0].isfinite().all()


def test_initialisation_follows_ml_agents():
    spec = behavior(sensor(400), sensor(4, 8), sensor(1, 36, 36), continuous=50, branches=(50,))
    state = Policy(spec, network(hidden_units=100, memory=200)).state_dict()
    for key, deviation in {
        "body.layers.1.weight": 0.1,
        "body.sensors.images.2.dense.weight": 1.41 / 288**0.5,
        "body.sensors.entities.context.weight": (0.125 / 128) ** 0.5,
        "body.sensors.entities.attention.key.weight": (0.125 / 128) ** 0.5,
        "body.memory.weight_hh_l0": 0.1,
        "action_model.gaussian.mean.weight": 0.02,
        "action_model.branches.linear.weight": 0.01,
    }.items():
        assert state[key].std().item() == approx(deviation, rel=0.05), key
    assert state["body.memory.bias_ih_l0"].view(4, -1).mean(1).tolist() == [0, 1, 0, 0]
    assert not state["body.layers.0.bias"].any()


@pytest.mark.parametrize(
    ("kind", "side"), [("simple", 19), ("nature_cnn", 35), ("resnet", 14), ("match3", 4)]
)
def test_a_small_image_is_refused_with_the_types_that_fit(kind, side):
    with pytest.raises(EnvbridgeError, match=f"'Grid'.*{kind}.*fits: .*fully_connected") as error:
        Body([sensor(3, 40, side, name="Grid")], network(vis_encode_type=kind))
    assert kind not in str(error.value).split("fits:")[1]


def test_sensors_that_cannot_be_encoded_are_refused():
    table = sensor(3, 3, name="Table")._replace(dimension_property=(DimensionProperty.NONE,) * 2)
    with pytest.raises(EnvbridgeError, match=r"'Table' has shape \(3, 3\)"):
        Body([table], network())
    with pytest.raises(EnvbridgeError, match="no sensors"):
        Body([], network())


def test_normalizer_meets_hand_worked_numbers():
    normalizer = Normalizer([sensor(1), sensor(1, 2, 2)], enabled=True)
    image = torch.ones(2, 1, 2, 2, dtype=torch.uint8)
    normalizer.update([torch.tensor([[2.0], [4.0]]), image])
    # With the starting sample at 0 and S = 1: n = 3, mean 2, S = 1 + 4 + 0 + 4.
    vector, same = normalizer([torch.tensor([[5.0], [-100.0]]), image])
    assert vector.flatten().tolist() == approx([3 / 3**0.5, -5])
    assert same is image


def test_normalizer_does_not_depend_on_batching():
    whole, pieces = (Normalizer([sensor(3)], enabled=True) for _ in range(2))
    data = 1000 + 5 * torch.randn(600, 3)
    whole.update([data])
    for piece in [*data.split(7), data[:0]]:
        pieces.update([piece])
    assert_close(pieces.state_dict(), whole.state_dict(), rtol=1e-5, atol=0)


@pytest.mark.parametrize("outlier", [1e30, -3.4e38, float("inf")])
def test_one_huge_value_does_not_flatten_an_input(outlier):
    normalizer = Normalizer([sensor(2)], enabled=True)
    data = torch.randn(1000, 2)
    data[500, 0] = outlier
    normalizer.update([data])
    (normalized,) = normalizer([data])
    assert normalized[500, 0].abs() == 5
    assert normalized.std(0).tolist() == approx([1, 1], abs=0.05)


def test_normalizer_counts_exactly_and_survives_a_constant_input():
    normalizer = Normalizer([sensor(1)], enabled=True)
    state = normalizer.state_dict()
    state["0.count"].fill_(2**40)
    state["0.scale"].fill_(1e30)
    normalizer.update([torch.zeros(3, 1)])
    assert state["0.count"].item() == 2**40 + 3
    assert normalizer([torch.tensor([[0.0], [1.0]])])[0].flatten().tolist() == [0, 5]
