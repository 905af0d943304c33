"""`envbridge levels`, and the weaker policies that it is made of."""

import subprocess
from functools import partial

import numpy as np
import pytest
import torch

from envbridge_client import Game, Sensor
from envbridge_trainer.cli import main
from envbridge_trainer.export.weakening import SkillRange
from envbridge_trainer.networks.loading import policy_from
from envbridge_trainer.storage.checkpoint import read_checkpoint
from tests.integration.commands import against
from tests.support import require_tool
from tests.trainer.evaluation.games import choosing, episodes, run_of, train

pytestmark = pytest.mark.slow

AGENTS, STEPS = 32, 12


def follow(game, rounds=10**9, duel=False, slips=0.0):
    """Agents aim at a target that drifts, with a stick and with a key for its quarter.

    In a `duel`, the better aim of two wins. `slips` is the share of actions replaced by chance.
    Gives the mean return, and how much the stick and the key change from step to step.
    """
    sensors, rng = [Sensor.vector(2)], np.random.default_rng(game.seed)
    sides = [
        game.add_behavior("Aim", sensors, continuous=1, branches=[4], team=team)
        for team in range(1 + duel)
    ]
    returns, changes = [], []
    with game:
        for _ in range(rounds):
            angle = rng.uniform(0, 2 * np.pi, (len(sides), AGENTS))
            reward, total, last = np.zeros_like(angle), 0, None
            for _ in range(STEPS):
                seen = np.stack([np.cos(angle), np.sin(angle)], 2)
                for side, agents in enumerate(sides):
                    agents.request(seen[side], reward=reward[side] * (not duel))
                game.step()
                stick = np.array([each.actions.continuous[:, 0] for each in sides])
                key = np.array([each.actions.discrete[:, 0] for each in sides])
                slipped = rng.random(key.shape) < slips
                stick = np.where(slipped, rng.uniform(-1, 1, key.shape), stick)
                key = np.where(slipped, rng.integers(4, size=key.shape), key)
                reward = (key == angle // (np.pi / 2) % 4) - np.abs(stick - 0.8 * np.cos(angle))
                if last:
                    changes.append([np.abs(stick - last[0]).mean(), (key != last[1]).mean()])
                total, last, angle = total + reward, (stick, key), angle + 0.05
            returns.append(total.mean())
            for side, agents in enumerate(sides):
                prize = np.sign(total[side] - total[side - 1]) if duel else reward[side]
                agents.end(seen[side], ids=range(AGENTS), reward=prize)
    return np.mean(returns), np.mean(changes, 0)


def served(port, **rules):
    follow(Game(port, wait=120), **rules)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Of the default learner, with no checkpoint but its last."""
    return train(served, tmp_path_factory.mktemp("results"), max_steps=4000)


def alone(model, **rules):
    return follow(Game(model=model, seed=5), rounds=20, **rules)


def test_levels_reach_their_shares_and_do_not_jitter(run, command, tmp_path):
    status, report, log = command(served, "levels", run, "-o", tmp_path)
    assert status == 0 and "WARNING" not in log.partition("Game 1 connected")[2]
    files = [level["files"]["Aim"] for level in report["levels"]]
    assert files == [str(tmp_path / f"Aim_{name}.onnx") for name in ("hard", "medium", "easy")]
    (full, steady), floor = alone(files[0]), alone(files[0], slips=1)[0]
    for file, level, wanted in zip(files[1:], report["levels"][1:], (0.7, 0.4), strict=True):
        score, changes = alone(file)
        assert (score - floor) / (full - floor) == pytest.approx(wanted, abs=0.08)
        assert level["share"] == pytest.approx((score - floor) / (full - floor), abs=0.07)
        as_weak, twitching = alone(files[0], slips=1 - wanted)
        assert as_weak == pytest.approx(score, abs=0.1 * (full - floor))
        assert (changes < 1.5 * steady).all() and (changes < 0.5 * twitching).all()


def test_each_level_beats_the_one_below_and_all_compile_together(run, command, tmp_path):
    duel = partial(served, duel=True)
    status, report, _ = command(duel, "levels", run, "-o", tmp_path, "--format", "c")
    assert status == 0
    assert [level["against"] for level in report["levels"]] == ["medium", "easy", "random"]
    names = "hard", "medium", "easy"
    for name in names:
        for kind in ("onnx", "gdscript"):
            level = str(tmp_path / f"Aim_{name}.safetensors")
            assert main(["export", level, "--format", kind, "-o", str(tmp_path)]) == 0
    assert 'policy_name := "Aim"' in (tmp_path / "Aim_easy.gd").read_text("utf-8")
    models = [tmp_path / f"Aim_{name}.onnx" for name in names]
    pairs = command(duel, "match", *models, "--episodes", 1000, seed=4)[1]["pairs"]
    assert [pairs[0]["share"], pairs[2]["share"]] == pytest.approx([0.7, 0.7], abs=0.09)
    source = "".join(f'#include "Aim_{name}.h"\nfloat {name}[Aim_{name}_WORK];\n' for name in names)
    compiler = [require_tool("g++"), "-fsyntax-only", "-I", tmp_path, "-x", "c++", "-"]
    subprocess.run(compiler, input=source, text=True, check=True)


def test_earlier_skill_comes_first_and_is_no_more_random_than_the_full():
    full = choosing([0.05, 0.05, 0.9])
    earlier = [choosing([0.2, 0.5, 0.3]), choosing([0.5, 0.5]), choosing([0.4, 0.3, 0.3])]
    seen = np.zeros((1, 1), np.float32)

    def chances(weakness):
        level = SkillRange(full, earlier, seed=0).at(weakness, ([seen], None, None))
        policy = policy_from(level.info.blueprint, level.part("policy"))
        return policy.forward([torch.from_numpy(seen)])[0].branches.probs[0, 0].detach().numpy()

    assert chances(0) == pytest.approx([0.05, 0.05, 0.9])
    assert [chances(weakness).argmax() for weakness in (0.1, 0.25, 0.5)] == [2, 1, 0]
    assert min(chances(weakness).max() for weakness in (0.1, 0.25, 0.5)) > 0.87


def test_what_cannot_work_is_said_before_any_game_is_played(run, tmp_path, capsys):
    (tmp_path / "Aim_easy.onnx").write_bytes(b"mine")
    for arguments, words in (
        ([run, "-o", tmp_path], "--force"),
        ([run, "-o", tmp_path / "a.onnx"], "is a folder"),
        ([run, "-o", tmp_path / "Aim_easy.onnx" / "below"], "Cannot write"),
        ([run / "Aim.onnx"], "has only a model"),
        ([run, "--names", "easy", "Easy"], "different names"),
        ([run, "--win-rate", 70], "0.7 for 70%"),
        ([run, "--shares", 0.7, 0.4], "each of easy, medium"),
        ([run, "--episodes", 5], "under 20"),
    ):
        assert main(["levels", *map(str, arguments)]) == 2
        assert words in capsys.readouterr().err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"mine"]


def test_an_agent_with_no_skill_has_no_levels(tmp_path, capsys):
    run, output = run_of(tmp_path / "run", choosing([0.5, 0.5])), tmp_path / "levels"
    game = episodes(lambda *_: ([1], False), agents=50)
    assert against(game, "levels", run, "-o", output, "--shares", 0.2, 0.5)[0] == 2
    assert "not clearly above" in capsys.readouterr().err
    assert not list(output.glob("*"))


def test_the_hardest_level_is_the_agent_itself(run, command, tmp_path):
    command(served, "levels", run, "-o", tmp_path, "--names", "a", "b", "--shares", 0.5)
    assert (tmp_path / "Aim_b.onnx").read_bytes() == (run / "Aim.onnx").read_bytes()
    assert read_checkpoint(tmp_path / "Aim_a.safetensors").info.level == "a"
