import numpy as np
import pytest
import torch

from envbridge_protos.godot import ONE_HOT, NamedAction, action_spec, describe, read_descriptions
from envbridge_protos.specs import ActionSpec, BehaviorSpec
from envbridge_trainer.evaluation.inspection import describe_file
from envbridge_trainer.export import ExportError, godot
from envbridge_trainer.export.formats import export_model
from envbridge_trainer.export.operators import OPERATORS
from envbridge_trainer.export.runtime import ModelError, OnnxPolicy
from tests.client.godot.plugin import InEngine, continuous, discrete
from tests.trainer.policies import sensor, used_policy

# Declared against the alphabet, which is the policy's order.
CONTINUOUS = {"steer": continuous(1), "aim": continuous(2)}
DISCRETE = {"horn": discrete(2), "gear": discrete(5)}
HYBRID = {"steer": continuous(1), **DISCRETE, "aim": continuous(2)}


def named(space):
    return [NamedAction(k, v["action_type"] == "discrete", v["size"]) for k, v in space.items()]


def exported(space, **settings):
    sensors = [sensor(3, name=f"mode{ONE_HOT}"), sensor(4, name="obs"), sensor(0, name="unused")]
    policy = used_policy(BehaviorSpec(sensors, action_spec(named(space))), **settings)
    model_format = {"engine": "godot", "actions": [each._asdict() for each in named(space)]}
    return policy, export_model(policy, model_format)


@pytest.mark.parametrize("sac", [False, True])
@pytest.mark.parametrize("space", [CONTINUOUS, DISCRETE, HYBRID])
def test_the_plugin_reads_the_policys_actions(space, sac):
    policy, model = exported(space, sac=sac, normalize=True)
    plugin = InEngine(model, space)
    for trial in range(12):
        obs, mode = 3 * torch.randn(1, 4), trial % 3
        raw = [torch.eye(3)[mode][None], obs, torch.empty(1, 0)]
        actions, _ = policy.act(raw, deterministic=True)
        action = plugin.act({"obs": obs.tolist(), "mode": mode, "unused": []})
        if "aim" in space:
            expected = policy.action_model.to_game(actions.continuous)[0]
            np.testing.assert_allclose(action["aim"] + action["steer"], expected, atol=1e-5)
        if "gear" in space:
            assert [action["gear"], action["horn"]] == actions.discrete[0].tolist()


def test_a_wrong_graph_is_caught(monkeypatch):
    monkeypatch.setitem(OPERATORS, "truediv", OPERATORS["mul"])
    with pytest.raises(ExportError, match="does not act as the policy"):
        exported(HYBRID)


def test_a_wrong_order_is_caught(monkeypatch):
    build = godot.build
    monkeypatch.setattr(godot, "build", lambda policy, actions: build(policy, sorted(actions)))
    with pytest.raises(ExportError, match="does not act as the policy"):
        exported(CONTINUOUS)


def test_only_descriptions_that_fit_the_actions_count():
    actions, spec = named(HYBRID), ActionSpec(3, (5, 2))
    assert read_descriptions(describe(actions), spec) == actions
    assert read_descriptions(describe(actions), ActionSpec(3, (2, 5))) is None
    assert read_descriptions([*describe(actions), "Jump"], spec) is None
    assert read_descriptions(["godot continuous 1 a"] * 2, ActionSpec(2, ())) is None
    assert read_descriptions([], spec) is None


def test_the_plugin_takes_the_likeliest_choice_when_all_logits_are_negative(monkeypatch):
    policy, _ = exported(DISCRETE)
    with torch.no_grad():
        policy.action_model.branches.linear.bias.copy_(-torch.tensor([90, 90, 90, 50, 90, 90, 50]))
    plugin = InEngine(godot.export(policy, named(DISCRETE)), DISCRETE)
    assert plugin.act({"obs": [0] * 4, "mode": 1, "unused": []}) == {"gear": 3, "horn": 1}
    monkeypatch.setattr(godot, "_largest_positive", lambda logits: logits)
    with pytest.raises(ExportError, match="choices differs"):
        godot.export(policy, named(DISCRETE))


@pytest.mark.parametrize("space", [CONTINUOUS, DISCRETE, HYBRID])
def test_onnx_policy_plays_the_model_as_the_policy_acts(space):
    policy, data = exported(space, normalize=True)
    model = OnnxPolicy(data, seed=0)
    model.check(policy.spec)
    obs = [torch.eye(3).repeat(4, 1), 3 * torch.randn(12, 4), torch.empty(12, 0)]
    expected, _ = policy.act(obs, deterministic=True)
    means = policy.action_model.to_game(expected.continuous)
    actions, _ = model.act([x.numpy() for x in obs], deterministic=True)
    np.testing.assert_allclose(actions.continuous, means, atol=1e-5)
    np.testing.assert_array_equal(actions.discrete, expected.discrete)
    if "gear" in space:
        rows = [x[:1].repeat(4000, 1) for x in obs]
        sampled, drawn = model.act([x.numpy() for x in rows])[0], policy.act(rows)[0]
        shares = [np.bincount(x.discrete[:, 0], minlength=5) / 4000 for x in (sampled, drawn)]
        np.testing.assert_allclose(*shares, atol=0.05)


def test_a_model_that_does_not_fit_the_game_is_explained(tmp_path):
    policy, data = exported(HYBRID)
    (tmp_path / "a.onnx").write_bytes(data)
    found = describe_file(tmp_path / "a.onnx")
    assert (found["engine"], [each["name"] for each in found["actions"]]) == ("Godot", [*HYBRID])
    with pytest.raises(ModelError, match=r"mode \[1\], obs \[4\].*sends obs \[5\]"):
        OnnxPolicy(data).check(policy.spec._replace(observation_specs=[sensor(5, name="obs")]))
    with pytest.raises(ModelError, match=r"branches \[5, 2\].*takes 3 and \[2, 5\]"):
        OnnxPolicy(data).check(policy.spec._replace(action_spec=ActionSpec(3, (2, 5))))
    with pytest.raises(ModelError, match="envbridge export"):
        OnnxPolicy(data.replace(b"envbridge.godot_actions", b"somebody.elses_metadata"))
