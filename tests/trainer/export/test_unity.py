import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from pytest import approx
from torch.testing import assert_close

from envbridge_client import ModelError, OnnxPolicy
from envbridge_trainer.export import ExportError, unity
from envbridge_trainer.graphs.operators import OPERATORS
from envbridge_trainer.networks import Policy
from tests.trainer.policies import (
    EVERY_SENSOR,
    VARIETIES,
    behavior,
    network,
    observations,
    sensor,
    used_policy,
    variety,
)

# Unity's model: (the behavior that it was trained on, its memory, its version)
UNITY_MODELS = {
    "unity_3DBall_v3_continuous": (behavior(sensor(8), branches=()), 0, 3),
    "unity_Basic_v3_discrete": (behavior(sensor(20), continuous=0, branches=[3]), 0, 3),
    "unity_GridWorldColab_v3_visual": (
        behavior(sensor(3, 64, 84), continuous=0, branches=[5]),
        0,
        3,
    ),
    "unity_Hallway_v3_lstm": (behavior(sensor(105), sensor(3), continuous=0, branches=[5]), 128, 3),
    "unity_Sorter_v3_buffer": (
        behavior(sensor(20, 23), sensor(10), sensor(8), continuous=0, branches=[3, 3, 3]),
        0,
        3,
    ),
    "unity_test_v2_continuous_2visual": (
        behavior(sensor(3, 20, 21), sensor(5), sensor(3, 22, 20), sensor(3), branches=()),
        0,
        2,
    ),
    "unity_test_v2_discrete_visual_lstm": (
        behavior(sensor(3, 20, 21), continuous=0, branches=[2, 3]),
        128,
        2,
    ),
    "unity_test_v2_hybrid": (behavior(sensor(53), continuous=3, branches=[2]), 0, 2),
    "unity_test_v3_hybrid_lstm": (behavior(sensor(8), branches=[2, 3]), 128, 3),
    "user_robot_v3_hybrid_visual": (behavior(sensor(3, 32, 32), sensor(8), branches=[3]), 0, 3),
}


def interface(values):
    """Name to type and shape. The first axis is left out: Unity's files often misstate it."""
    types = {value.name: value.type.tensor_type for value in values}
    return {k: (t.elem_type, [d.dim_value for d in t.shape.dim[1:]]) for k, t in types.items()}


def operators(model):
    return {node.op_type for node in model.graph.node}


def exported(policy, version=3):
    return onnx.load_from_string(unity.export(policy, version))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", VARIETIES)
@pytest.mark.slow
def test_the_model_acts_as_the_policy(name, version):
    policy = variety(name)
    model = OnnxPolicy(unity.export(policy, version))
    model.check(policy.spec)
    assert model.version == (3 if policy.memory_size else version)
    memory = played_memory = None
    for rows in (5, 5) if policy.memory_size else (1, 5):
        obs = observations(policy.spec, rows)
        forbidden = torch.rand(rows, sum(policy.spec.action_spec.discrete_branches)) < 0.4
        actions, memory = policy.act(obs, forbidden, memory, deterministic=True)
        played, played_memory = model.act(
            [x.numpy() for x in obs], forbidden.numpy(), played_memory, deterministic=True
        )
        continuous = policy.action_model.to_game(actions.continuous)
        np.testing.assert_allclose(played.continuous, continuous, atol=1e-4)
        assert played.discrete.tolist() == actions.discrete.tolist()


@pytest.mark.parametrize("version", [2, 3])
def test_the_model_samples_as_the_policy(version):
    policy = used_policy(behavior(sensor(3)))
    model = OnnxPolicy(unity.export(policy, version), seed=0)
    model.check(policy.spec)
    obs, forbidden = torch.ones(8000, 3), torch.tensor([[0, 1, 0, 0, 0]] * 8000).bool()
    actions, _ = policy.act([obs], forbidden)
    played, _ = model.act([obs.numpy()], forbidden.numpy())
    continuous = policy.action_model.to_game(actions.continuous).numpy()
    assert played.continuous.std(0) == approx(continuous.std(0), abs=0.02)
    assert played.discrete.mean(0) == approx(actions.discrete.numpy().mean(0), abs=0.05)
    assert set(played.discrete[:, 0]) == {0, 2}


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(("continuous", "branches"), [(2, ()), (0, (3,)), (2, (3, 2))])
def test_no_two_outputs_are_one_value_which_sentis_cannot_import(continuous, branches, version):
    policy = used_policy(behavior(sensor(3), continuous=continuous, branches=branches))
    model = exported(policy, version)
    sources = [node.input[0] for node in model.graph.node if node.op_type == "Identity"]
    assert len(set(sources)) == len(model.graph.output)
    if version == 2 and not (continuous and branches):
        feed = {"vector_observation": np.ones((9, 3), "f")}
        feed |= {"action_masks": np.float32([[1, 0, 1]] * 9)} if branches else {}
        names = ["action", "discrete_actions" if branches else "continuous_actions"]
        session = onnxruntime.InferenceSession(model.SerializeToString())
        np.testing.assert_array_equal(*session.run(names, feed))


def test_export_leaves_the_policy_and_the_random_state_alone():
    policy = variety("everything")
    state, rng = {k: v.clone() for k, v in policy.state_dict().items()}, torch.get_rng_state()
    assert unity.export(policy) == unity.export(policy)
    assert_close(policy.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), rng)
    assert all(parameter.requires_grad for parameter in policy.parameters())


@pytest.mark.parametrize("factor", [0, 3, 30, 1000])
@pytest.mark.parametrize("name", ["everything", "sac", "goal, one layer"])
@pytest.mark.slow
def test_large_weights_and_ties_raise_no_false_alarm(name, factor):
    policy = variety(name)
    with torch.no_grad():
        for parameter in policy.body.parameters():
            parameter.mul_(factor)
        logits = policy.action_model.branches.linear
        logits.weight[1], logits.bias[1] = logits.weight[0] * (1 + 2e-7), logits.bias[0]
    assert OnnxPolicy(unity.export(policy)).version == 3


WRONG_OPERATORS = {
    "silu": lambda op, x, inplace: op("Relu", x),
    "clamp": lambda op, x, low, high: x.name,
    "masked_fill": lambda op, x, mask, fill: x.name,
    "addcmul": lambda op, x, noise, sigma: op("Add", x, op("Mul", noise, sigma * 1.01)),
    "leaky_relu": lambda op, x, **_: op("LeakyRelu", x, alpha=0.2),
    "softmax": lambda op, x, axis: op("Softmax", x, axis=1),
    "lt": lambda op, a, b: op("Mul", a, 0.0),
    "cat": lambda op, parts, axis: op("Concat", *reversed(parts), axis=axis),
    "matmul": lambda op, a, b: op("NoSuchOperator", a, b),
}


@pytest.mark.parametrize("operation", WRONG_OPERATORS)
def test_a_wrong_graph_is_caught_even_before_training(operation, monkeypatch):
    torch.manual_seed(0)
    policy = Policy(EVERY_SENSOR, network(normalize=True))
    monkeypatch.setitem(OPERATORS, operation, WRONG_OPERATORS[operation])
    with pytest.raises(ExportError, match="The exported model does not"):
        unity.export(policy)


def test_a_wrong_deterministic_choice_is_caught(monkeypatch):
    make_node = onnx.helper.make_node
    monkeypatch.setattr(
        onnx.helper, "make_node", lambda op, *a, **k: make_node(op.replace("gMax", "gMin"), *a, **k)
    )
    with pytest.raises(ExportError, match="discrete_actions differs"):
        unity.export(variety("discrete"))


def test_what_cannot_be_exported_is_refused():
    policy = variety("discrete")
    with pytest.raises(ExportError, match="not 4"):
        unity.export(policy, 4)
    for layer in policy.body.layers:
        layer.weight.detach().mul_(1e30)
    with pytest.raises(ExportError, match=r"gives NaN.*diverged"):
        unity.export(policy)
    policy.state_dict()["body.layers.0.bias"][0] = torch.nan
    with pytest.raises(ExportError, match=r"NaN.*body\.layers\.0\.bias"):
        unity.export(policy)
    with pytest.raises(ExportError, match="no actions"):
        unity.export(used_policy(behavior(sensor(1), continuous=0, branches=())))


def test_the_file_has_the_form_that_unity_imports():
    model = exported(variety("everything"))
    assert (model.ir_version, [x.version for x in model.opset_import]) == (4, [9])
    inputs = [f"obs_{i}" for i in range(6)] + ["action_masks", "recurrent_in"]
    assert [x.name for x in model.graph.input] == inputs
    stored = {tensor.name for tensor in model.graph.initializer}
    for node in model.graph.node:
        attributes = {attribute.name for attribute in node.attribute}
        assert "seed" not in attributes
        assert node.op_type != "Softmax" or "axis" in attributes
        assert node.op_type != "Gemm" or stored.issuperset(node.input[1:])
        if node.output[0].endswith(("_shape", "version_number", "memory_size")):
            assert node.op_type == "Identity" and node.input[0] in stored


def test_version_2_has_the_single_output_unless_the_action_is_hybrid():
    single = {"action", "is_continuous_control", "action_output_shape"}
    assert not single & set(interface(exported(variety("sac"), 2).graph.output))
    for name in ("continuous", "discrete"):
        policy = variety(name)
        model, obs = exported(policy, 2), [x.numpy() for x in observations(policy.spec, 9)]
        both = OnnxPolicy(model.SerializeToString())
        for output in [x for x in model.graph.output if x.name.startswith(name)]:
            model.graph.output.remove(output)
        old = OnnxPolicy(model.SerializeToString())
        for each in (both, old):
            each.check(policy.spec)
        a, b = (each.act(obs, deterministic=True)[0] for each in (both, old))
        assert np.array_equal(a.continuous, b.continuous) and np.array_equal(a.discrete, b.discrete)


@pytest.mark.parametrize("name", UNITY_MODELS)
def test_inputs_and_outputs_match_unitys_own_models(shared, name):
    spec, memory, version = UNITY_MODELS[name]
    real = onnx.load(shared / "real" / "onnx" / f"{name}.onnx").graph
    theirs = interface(real.input), interface(real.output)
    if version == 2:  # We write no memory in version 2, nor tensors that no package would read.
        memory, unread = 0, {"recurrent_in", "recurrent_out"}
        if not spec.action_spec.discrete_branches:
            unread |= {"discrete_action_output_shape"}
        elif spec.action_spec.continuous_size:
            unread |= {"action", "is_continuous_control", "action_output_shape"}
        theirs = [{k: v for k, v in each.items() if k not in unread} for each in theirs]
    ours = exported(used_policy(spec, memory=memory), version).graph
    assert interface(ours.input) == theirs[0]
    outputs = interface(ours.output)
    assert {k: outputs.get(k) for k in theirs[1]} == theirs[1]
    assert all(k.startswith("deterministic_") for k in outputs.keys() - theirs[1].keys())


def test_operators_are_those_in_unitys_own_models(shared):
    real = [onnx.load(path) for path in (shared / "real" / "onnx").glob("*.onnx")]
    ours = [
        exported(variety(name)) for name in ("everything", "resnet", "sac", "compact", "boards")
    ]
    ours.append(exported(variety("discrete"), 2))
    extra = set().union(*map(operators, ours)) - set().union(*map(operators, real))
    # ML-Agents writes these for resnet, SAC and goals, which none of those models has.
    assert extra <= {"MaxPool", "Tanh", "Unsqueeze"}


@pytest.mark.parametrize("name", UNITY_MODELS)
def test_unitys_own_models_play(shared, name):
    spec, memory_size, version = UNITY_MODELS[name]
    model = OnnxPolicy(shared / "real" / "onnx" / f"{name}.onnx", seed=0)
    model.check(spec)
    assert (model.memory_size, model.version) == (memory_size, version)
    torch.manual_seed(0)
    obs = [x.numpy() for x in observations(spec, 4)]
    actions, memory = model.act(obs)
    spec.action_spec.validate(actions, 4)
    assert memory is None if not memory_size else memory.shape == (4, memory_size)
    a, b = (model.act(obs, None, memory, deterministic=True)[0] for _ in range(2))
    assert np.array_equal(a.continuous, b.continuous) and np.array_equal(a.discrete, b.discrete)


def test_a_model_that_does_not_fit_shows_both_shapes():
    model = OnnxPolicy(unity.export(used_policy(behavior(sensor(3)))))
    with pytest.raises(ModelError, match=r"takes obs_0 \[3\], but the game sends obs_0 \[4\]"):
        model.check(behavior(sensor(4)))
    with pytest.raises(ModelError, match=r"branches \[3, 2\], but the game takes 2 and \[2, 3\]"):
        model.check(behavior(sensor(3), branches=(2, 3)))


def test_a_file_that_is_no_unity_model_is_refused(tmp_path):
    model = exported(variety("discrete"))
    data = model.SerializeToString()
    for broken in (b"", b"version https://git-lfs", data[: len(data) // 2]):
        with pytest.raises(ModelError, match="not an ONNX model"):
            OnnxPolicy(broken)
    with pytest.raises(ModelError, match=r"none\.onnx cannot be read"):
        OnnxPolicy(tmp_path / "none.onnx")
    del model.graph.output[0]
    with pytest.raises(ModelError, match="no output version_number"):
        OnnxPolicy(model.SerializeToString())


@pytest.mark.slow
def test_playing_needs_no_torch():
    code = "import sys, envbridge_client.models.policy; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
