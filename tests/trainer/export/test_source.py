"""Policies as C, C#, JavaScript and GDScript, compared with torch."""

import json
import re
from functools import cache

import numpy as np
import pytest
import torch

from envbridge_client.layout import ONE_HOT, Layout, Leaf, stretch
from envbridge_trainer.algorithms.dsac import DSACPolicy
from envbridge_trainer.export import ExportError
from envbridge_trainer.export.formats import write_source
from envbridge_trainer.networks import Policy
from tests.support import require_tool
from tests.trainer.export.source_runners import (
    STRICT,
    InC,
    InCSharp,
    InJavaScript,
    episode,
    played_by_torch,
    replay_in_godot,
    run,
)
from tests.trainer.policies import (
    VARIETIES,
    behavior,
    disturbed,
    network,
    observations,
    sensor,
    used_policy,
    variety,
)

pytestmark = pytest.mark.slow

UNITY = {"engine": "unity", "version": 3}
AWKWARD = 'a */ "b" \\ ??/ $c\n%d é😀 \u2028\x85 </script> &{x} `${y}`'
NAMED = (
    Leaf(("turn",), "box", (1,)),
    Leaf(("jump",), "discrete", (2,)),
    Leaf(("aim",), "box", (2,)),
    Leaf(("gear",), "discrete", (4,)),
)
BOUNDS = {"low": [-2.0, 0.0], "high": [6.0, 3.0], "integer": [False, True], "start": [5, 0]}
DRAWS = 3000
# nature_cnn and match3 only have more weights, which would take seconds to compile.
FOR_C = [name for name in VARIETIES if name not in ("nature_cnn", "match3")] + ["dsac"]
FOR_GDSCRIPT = [
    "continuous",
    "discrete",
    "sac",
    "memory",
    "goal, one layer",
    "blind",
    "dsac",
    "traces",
]


def make(name):
    if name != "dsac":
        return variety(name)
    torch.manual_seed(0)
    spec = behavior(sensor(5), sensor(2))
    policy = disturbed(DSACPolicy(spec, network(hidden_units=21, normalize=True)))
    policy.normalizer.update([2 * obs + 1 for obs in observations(spec, 20)])
    return policy


def repeated(policy):
    """One observation and one mask, many times."""
    obs, _ = episode(policy.spec, 1)
    forbidden = torch.tensor([[False, True, False, False, False]])
    return [x.expand(DRAWS, -1) for x in obs], forbidden.expand(DRAWS, -1)


def assert_same_distribution(played, policy):
    expected = played_by_torch(policy, *repeated(policy), sampled=True)
    assert set(played[:, 2]) == {0, 2}
    assert expected.std(0).min() > 0.1
    np.testing.assert_allclose(played.mean(0), expected.mean(0), atol=0.08)
    np.testing.assert_allclose(played.std(0), expected.std(0), atol=0.03)
    assert np.abs(np.corrcoef(played.T) - np.eye(4)).max() < 0.08


@pytest.fixture(scope="module")
def policies():
    return {name: make(name) for name in FOR_C}


@pytest.fixture(scope="module")
def build(policies, tmp_path_factory):
    """Gives a language's runner, which has all policies and is compiled once."""
    plain = used_policy(behavior(sensor(5, name=AWKWARD)))
    jobs = {name: (policy, UNITY) for name, policy in policies.items()}
    jobs["bounded"] = policies["sac"], {"engine": "gym", "action_bounds": BOUNDS}
    actions = Leaf((AWKWARD,), "box", (2,)), Leaf(("b",), "multi_discrete", (3, 2))
    named = {"engine": "godot", "layout": Layout("godot", (), actions).to_json()}
    jobs |= dict.fromkeys([AWKWARD, "class", "x" * 1024], (plain, named))

    @cache
    def build(runner):
        sources = {
            name: write_source(policy, name, form, runner.language)
            for name, (policy, form) in jobs.items()
        }
        return runner(tmp_path_factory.mktemp(runner.language), sources)

    return build


@pytest.mark.parametrize("runner", [InC, InCSharp, InJavaScript])
def test_source_acts_as_torch_does(runner, build, policies):
    compiled = build(runner)
    for name, policy in policies.items():
        recorded = episode(policy.spec, 12)
        expected = played_by_torch(policy, *recorded)
        np.testing.assert_allclose(
            compiled.play(name, *recorded), expected, atol=2e-4, err_msg=name
        )

    for name in "sac", "dsac":
        played = compiled.play(name, *repeated(policies[name]), sampled=True)
        assert_same_distribution(played, policies[name])

    plain = used_policy(behavior(sensor(5)))
    assert_same_distribution(compiled.play(AWKWARD, *repeated(plain), sampled=True), plain)

    recorded = episode(policies["sac"].spec, 12)
    unscaled = played_by_torch(policies["sac"], *recorded)
    *ranges, start = BOUNDS.values()
    expected = np.hstack([stretch(unscaled[:, :2], *ranges), unscaled[:, 2:] + start])
    np.testing.assert_allclose(compiled.play("bounded", *recorded), expected, atol=1e-4)


def assert_survives_bad_values(compiled, policy):
    (obs,), forbidden = episode(policy.spec, 4)
    obs[0, 0], obs[1, 1], obs[2, 2] = float("nan"), -float("inf"), 3e38
    expected = played_by_torch(policy, [obs.nan_to_num(0, 0, 0)], forbidden)
    np.testing.assert_allclose(compiled.play("memory", [obs], forbidden), expected, atol=2e-4)


def test_c_survives_bad_values_in_an_optimized_build_and_is_also_cpp(tmp_path):
    policy = make("memory")
    program = InC(tmp_path, {"memory": write_source(policy, "memory", UNITY, "c")})
    program.compile("-O2", "-ffast-math")
    assert_survives_bad_values(program, policy)
    run(require_tool("g++"), "-std=c++11", *STRICT, "-fsyntax-only", "-x", "c++", program.source)


@pytest.mark.parametrize("runner", [InCSharp, InJavaScript])
def test_source_survives_bad_values_and_names_an_array_of_the_wrong_length(runner, build, policies):
    compiled = build(runner)
    assert_survives_bad_values(compiled, policies["memory"])
    (obs,), forbidden = episode(policies["sac"].spec, 2)
    with pytest.raises(RuntimeError, match=r"takes 5 values in forbidden, but got 4"):
        compiled.play("sac", [obs], forbidden[:, 1:])
    with pytest.raises(RuntimeError, match=r"(?s)5 values in observation.*but got 4") as error:
        compiled.play(AWKWARD, [obs[:, 1:]], forbidden)
    assert f"The policy {AWKWARD} takes" in str(error.value) and f"({AWKWARD})" in str(error.value)
    unmasked = compiled.play("sac", [obs], forbidden[:, :0])
    np.testing.assert_array_equal(unmasked, compiled.play("sac", [obs], forbidden & False))


@pytest.mark.parametrize("runner", [InCSharp, InJavaScript])
def test_a_seed_gives_the_draws_that_it_gives_in_c(runner, build, policies):
    recorded = episode(policies["dsac"].spec, 50)
    own, in_c = (build(each).play("dsac", *recorded, sampled=True) for each in (runner, InC))
    np.testing.assert_allclose(own, in_c, atol=1e-4)


def test_choices_that_an_int_cannot_hold_are_refused(policies):
    form = {"engine": "gym", "action_bounds": BOUNDS | {"start": [0, 2**31 - 1]}}
    with pytest.raises(ExportError, match=r"count from 2147483647.*--format onnx"):
        write_source(policies["sac"], "B", form, "csharp")


def job(policy, obs, forbidden, **options):
    """For a policy from another engine, whose actions get default names."""
    names = [f"obs_{i}" for i in range(len(obs))] if len(obs) > 1 else ["sensor"]
    masks = forbidden.split(list(policy.spec.action_spec.discrete_branches) or 1, 1)
    steps = [
        {
            "obs": {name: x[t].tolist() for name, x in zip(names, obs, strict=True)},
            "forbidden": {
                f"branch_{i}": np.flatnonzero(x[t]).tolist() for i, x in enumerate(masks)
            },
        }
        for t in range(len(forbidden))
    ]
    return {"script": write_source(policy, AWKWARD, UNITY, "gdscript"), "steps": steps} | options


def as_rows(decisions):
    return np.array(
        [
            [
                *each["action"].pop("continuous", []),
                *(each["action"][name] for name in sorted(each["action"])),
                *each["memory"],
            ]
            for each in decisions
        ]
    )


def test_gdscript_acts_as_torch_does(policies, tmp_path):
    require_tool("godot")
    chosen = [policies[name] for name in FOR_GDSCRIPT]
    jobs = [job(policy, *episode(policy.spec, 12)) for policy in chosen]
    jobs.append(job(policies["dsac"], *repeated(policies["dsac"]), sampled=True))
    (*results, sampled), output = replay_in_godot(tmp_path, jobs)
    assert "ERROR" not in output
    for name, policy, decisions in zip(FOR_GDSCRIPT, chosen, results, strict=True):
        expected = played_by_torch(policy, *episode(policy.spec, 12))
        np.testing.assert_allclose(as_rows(decisions), expected, atol=2e-4, err_msg=name)
    assert_same_distribution(as_rows(sampled), policies["dsac"])


def test_gdscript_takes_and_gives_what_a_godot_game_does(tmp_path):
    sensors = sensor(3, name="mode" + ONE_HOT), sensor(4, name=AWKWARD)
    policy = used_policy(behavior(*sensors, continuous=3, branches=(4, 2)))
    named = {"engine": "godot", "layout": Layout("godot", (), NAMED).to_json()}
    script = write_source(policy, "P", named, "gdscript").replace(b"\n", b"\r\n")  # as Git may
    key = json.dumps(AWKWARD, ensure_ascii=False)
    good = {"mode": 2, AWKWARD: [[True, None], [0, -1.5]]}
    steps = [
        {"obs": good, "forbidden": {"gear": [0, 1, 3], "jump": [0]}},
        {"obs": f'{{"mode": [2], {key}: PackedFloat64Array(1, nan, 1e300, -1.5)}}'},
        {"obs": good | {AWKWARD: [1, 2]}},
        {"obs": good | {"mode": 3}},
        {"obs": {"mode": 0}},
        {"obs": good, "forbidden": {"jump": [2]}},
    ]
    (results,), output = replay_in_godot(tmp_path, [{"script": script, "steps": steps}])
    masked, packed, *refused = (each["action"] for each in results)
    obs = [torch.tensor([[0.0, 0, 1]]), torch.tensor([[1, 0, 0, -1.5]])]
    ((*aim, turn, gear, jump),) = played_by_torch(policy, obs, torch.zeros(1, 6).bool())
    moves = {"aim": pytest.approx(aim, abs=1e-5), "turn": pytest.approx([turn], abs=1e-5)}
    assert masked == moves | {"gear": 2, "jump": 1}
    assert packed == moves | {"gear": gear, "jump": jump}
    assert refused == [{}] * 4
    for cause in "takes 4 values in", "a number below 3", "takes the observation", "cannot forbid":
        assert cause in output


@pytest.mark.parametrize(
    ("name", "cause"), [("simple", "a camera"), ("buffer alone", "entity list")]
)
def test_gdscript_refuses_what_it_cannot_do(name, cause):
    with pytest.raises(ExportError, match=rf"{cause}, 'sensor'.*--format c"):
        write_source(variety(name), "B", UNITY, "gdscript")


class SharedByRays(torch.nn.Module):
    memory_size, output_size = 0, 16

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 4)

    def forward(self, obs, memory=None, length=1):
        return self.layer(obs[0].reshape(-1, 4, 3)).flatten(1), None


def test_gdscript_refuses_a_layer_that_is_applied_to_several_rows():
    policy = Policy(behavior(sensor(12)), network(hidden_units=16))
    policy.body = SharedByRays()
    with pytest.raises(ExportError, match=r"several rows.*--format c"):
        write_source(policy, "B", UNITY, "gdscript")


@pytest.mark.parametrize("language", ["c", "csharp", "js"])
@pytest.mark.parametrize("engine", ["godot", "unreal"])
def test_source_says_where_each_named_action_is(engine, language):
    policy = used_policy(behavior(sensor(4), continuous=3, branches=(4, 2)))
    actions = NAMED if engine == "godot" else tuple(sorted(NAMED))
    named = {"layout": Layout(engine, (), actions).to_json()}
    source = write_source(policy, "P", {"engine": engine} | named, language).decode().lower()
    assert dict(re.findall(r'(\w+\[\S+) +is the action "(\w+)"', source)) == {
        "continuous[0..1]": "aim",
        "continuous[2]": "turn",
        "discrete[0]": "gear",
        "discrete[1]": "jump",
    }


# The least of a plugin's Sync node and agent. The agent says which mode it acts in.
SCENE = """extends SceneTree
class Sync extends Node:
	var action_repeat := 1
	var control_mode := 2
	func connect_to_server(): pass
class Agent extends Node:
	var control_mode := 0
	var policy_name := "P"
	func set_heuristic(_name): pass
	func get_obs(): return {"sensor": [0, 0]}
	func get_reward(): return 0.0
	func zero_reward(): pass
	func get_done(): return false
	func set_action(_action):
		print("acts in mode ", control_mode)
		get_tree().quit()
func _initialize():
	var scene := Node.new()
	var agent := Agent.new()
	agent.add_to_group("AGENT")
	for node in [agent, Sync.new(), load("res://policy.gd").new()]:
		scene.add_child(node)
	root.add_child(scene)
"""


def test_agents_that_gdscript_plays_are_in_inference_mode(tmp_path):
    script = write_source(used_policy(behavior(sensor(2))), "P", UNITY, "gdscript")
    (tmp_path / "policy.gd").write_bytes(script)
    (tmp_path / "project.godot").write_text("config_version=5\n", encoding="utf-8")
    (tmp_path / "scene.gd").write_text(SCENE, encoding="utf-8")
    flags = ["--headless", "--fixed-fps", 60, "--quit-after", 60, "--script", "scene.gd"]
    assert "acts in mode 3" in run(require_tool("godot"), "--path", tmp_path, *flags)
