import argparse
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch.testing import assert_close

from envbridge_client.models.sessions import Session, fix_draws
from envbridge_client.models.unity import make_feed
from envbridge_trainer.networks import Critic, Policy
from envbridge_trainer.networks.growth import TransferError
from envbridge_trainer.networks.mlagents_checkpoint import read_mlagents_checkpoint
from tests.trainer.policies import (
    behavior,
    network,
    observations,
    sensor,
)

FOLDER = Path(__file__).parent.with_name("mlagents_checkpoints")
CHECKPOINTS = {
    "hybrid": (
        behavior(sensor(3), sensor(0), sensor(2), sensor(2, goal=True)),
        network(hidden_units=8, normalize=True, memory=8),
    ),
    "shared": (
        behavior(sensor(1, 5, 6), sensor(3), continuous=0, branches=[4]),
        network(hidden_units=8, normalize=True, vis_encode_type="fully_connected"),
    ),
    "sac": (behavior(sensor(4), branches=[3]), network(hidden_units=8, normalize=True)),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def imported(path, spec, settings, sac=False):
    policy = Policy(spec, settings, conditional_sigma=sac, squash=sac)
    policy.load_state_dict(read_mlagents_checkpoint(path, spec, settings)[0])
    return policy


@torch.no_grad()
def assert_acts_as(policy, onnx_path):
    """On the means, the spread, each choice's probability and the memory."""
    model = onnx.load(onnx_path)
    draws = [node.input[0] for node in model.graph.node if node.op_type == "Multinomial"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in draws)
    obs, memory = observations(policy.spec, 8), torch.randn(8, policy.memory_size)
    allowed = np.ones((8, sum(policy.spec.action_spec.discrete_branches)))
    feed = make_feed([x.numpy() for x in obs], allowed, memory.numpy(), version=3)
    theirs = Session(fix_draws(model, 0.5)).run(feed)
    encoding, memory = policy.body(policy.normalizer(obs), memory)
    distribution = policy.action_model(encoding, None)
    pairs = list(zip(distribution.branch_probs(), [np.exp(theirs[x]) for x in draws], strict=True))
    if gaussian := distribution.gaussian:
        drawn = gaussian.mean + 0.5 * gaussian.log_sigma.exp()
        drawn = drawn.tanh() if gaussian.squash else policy.action_model.to_game(drawn)
        pairs.append((drawn, theirs["continuous_actions"]))
    if memory is not None:
        pairs.append((memory, theirs["recurrent_out"][:, 0]))
    assert pairs
    for ours, expected in pairs:
        np.testing.assert_allclose(ours, expected, atol=2e-5)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_acts_as_the_model_that_ml_agents_exported(name):
    policy = imported(FOLDER / f"{name}.pt", *CHECKPOINTS[name], sac=name == "sac")
    assert_acts_as(policy, FOLDER / f"{name}.onnx")


@pytest.mark.parametrize(
    ("name", "spec", "settings"),
    [
        (
            "unity_Sorter_v3_buffer",
            behavior(sensor(20, 23), sensor(10), sensor(8), continuous=0, branches=[3, 3, 3]),
            network(hidden_units=128),
        ),
        (
            "user_robot_v3_hybrid_visual",
            behavior(sensor(3, 32, 32), sensor(8), branches=[3]),
            network(hidden_units=128, normalize=True),
        ),
    ],
)
def test_attention_and_convolutions_carry_over_from_trained_models(
    shared, tmp_path, name, spec, settings
):
    """These are too large to keep here, so the checkpoint is put together from a real model."""
    path = shared / "real" / "onnx" / f"{name}.onnx"
    graph = onnx.load(path).graph
    weights = {x.name: torch.tensor(numpy_helper.to_array(x)) for x in graph.initializer}
    source = {node.output[0]: node for node in graph.node}
    for node in graph.node:  # The export folded some weights into constants without names.
        if node.op_type == "Add" and node.input[0].endswith(".bias"):
            matrix = weights[source[node.input[1]].input[1]]
            weights[node.input[0].replace(".bias", ".weight")] = matrix.T
        if node.op_type == "Div" and (mean := source[node.input[0]].input[-1]).endswith("_mean"):
            weights[mean.replace("_mean", "_variance")] = weights[node.input[1]] ** 2
            weights[mean.replace("running_mean", "normalization_steps")] = torch.tensor(1)
    torch.save({"Policy": weights}, tmp_path / "checkpoint.pt")
    assert_acts_as(imported(tmp_path / "checkpoint.pt", spec, settings), path)


def test_the_critic_gets_each_signals_own_head():
    spec, settings = CHECKPOINTS["hybrid"]
    signals = ["extrinsic", "rnd", "curiosity"]
    _, state = read_mlagents_checkpoint(FOLDER / "hybrid.pt", spec, settings, signals)
    Critic(spec.observation_specs, settings, signals).load_state_dict(state)
    theirs = torch.load(FOLDER / "hybrid.pt", weights_only=True)["Optimizer:critic"]
    assert_close(state["heads.weight"][:1], theirs["value_heads.value_heads.extrinsic.weight"])
    assert_close(state["heads.bias"][2:], theirs["value_heads.value_heads.curiosity.bias"])
    assert not state["heads.weight"][1].any()
    assert_close(state["body.memory.weight_hh_l0"], theirs["network_body.lstm.lstm.weight_hh_l0"])


def test_a_shared_critic_has_the_policys_body_and_sac_has_none():
    policy, critic = read_mlagents_checkpoint(FOLDER / "shared.pt", *CHECKPOINTS["shared"])
    assert critic.pop("heads.weight").any() and critic.pop("heads.bias").any()
    assert_close(critic, {key: x for key, x in policy.items() if key.startswith("body.")})
    assert read_mlagents_checkpoint(FOLDER / "sac.pt", *CHECKPOINTS["sac"])[1] is None


@pytest.mark.parametrize("normalize", [True, False])
def test_a_checkpoint_grows_as_it_is_read(tmp_path, normalize):
    spec, settings = CHECKPOINTS["shared"]
    settings = settings.model_copy(update={"normalize": normalize})
    weights = torch.load(FOLDER / "shared.pt", weights_only=True)["Policy"]
    kept = {key: x for key, x in weights.items() if normalize or "normalizer" not in key}
    torch.save({"Policy": kept}, path := tmp_path / "checkpoint.pt")
    grown = behavior(sensor(1, 5, 6), sensor(5), continuous=0, branches=[6])
    old, new = imported(path, spec, settings), imported(path, grown, settings)
    image, vector = observations(grown, 20)
    assert_close(
        new.body(new.normalizer([image, vector])), old.body(old.normalizer([image, vector[:, :3]]))
    )


def test_a_checkpoint_that_does_not_fit_shows_both_shapes():
    spec, settings = CHECKPOINTS["sac"]
    with pytest.raises(TransferError, match=r"sac\.pt: .*was \[8, 4\] and is now \[16, 4\]"):
        read_mlagents_checkpoint(FOLDER / "sac.pt", spec, network(normalize=True))
    with pytest.raises(TransferError, match=r"normalizer\.0\.mean was \[4\] and is now absent"):
        read_mlagents_checkpoint(FOLDER / "sac.pt", spec, network(hidden_units=8))
    with pytest.raises(TransferError, match=r"observations \(4\).* has observations \(3\)"):
        read_mlagents_checkpoint(FOLDER / "sac.pt", behavior(sensor(3), branches=[3]), settings)


def renamed(name, path, old, new):
    checkpoint = torch.load(FOLDER / f"{name}.pt", weights_only=True)
    parts = {n: {k.replace(old, new): x for k, x in s.items()} for n, s in checkpoint.items()}
    torch.save(parts, path)
    return path


def test_the_layer_names_of_version_025_load(tmp_path):
    path = renamed("shared", tmp_path / "old.pt", "_body_endoder", "linear_encoder")
    old = read_mlagents_checkpoint(path, *CHECKPOINTS["shared"])
    assert_close(old, read_mlagents_checkpoint(FOLDER / "shared.pt", *CHECKPOINTS["shared"]))
    spec, settings = CHECKPOINTS["shared"]
    with_goal = behavior(sensor(1, 5, 6), sensor(3, goal=True), continuous=0, branches=[4])
    with pytest.raises(TransferError, match=r"0\.25.*goal_conditioning_type: none"):
        read_mlagents_checkpoint(path, with_goal, settings)
    path = renamed("shared", tmp_path / "older.pt", "observation_encoder.", "")
    with pytest.raises(TransferError, match=r"before 0\.25"):
        read_mlagents_checkpoint(path, spec, settings)


def test_other_files_are_refused(tmp_path):
    whole = (FOLDER / "sac.pt").read_bytes()
    (tmp_path / "empty.pt").write_bytes(b"")
    (tmp_path / "cut.pt").write_bytes(whole[: len(whole) // 2])
    torch.save({"Policy": argparse.Namespace()}, tmp_path / "objects.pt")
    torch.save([torch.zeros(1)], tmp_path / "tensors.pt")
    for path in [*tmp_path.iterdir(), FOLDER / "sac.onnx"]:
        with pytest.raises(TransferError, match="not a checkpoint of ML-Agents"):
            read_mlagents_checkpoint(path, *CHECKPOINTS["sac"])
    with pytest.raises(TransferError, match="cannot be read"):
        read_mlagents_checkpoint(tmp_path / "none.pt", *CHECKPOINTS["sac"])
