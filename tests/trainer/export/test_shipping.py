"""From the Node example's training to its page, its types and its levels of difficulty."""

import re
import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest

from envbridge_trainer.cli import main
from envbridge_trainer.export.formats import write_source
from envbridge_trainer.networks.loading import policy_from
from envbridge_trainer.storage.checkpoint import read_checkpoint
from envbridge_trainer.testing import LiveTrainer
from tests.integration.commands import against
from tests.support import ROOT, require, require_tool
from tests.trainer.export.source_runners import InCSharp, InJavaScript, episode, played_by_torch
from tests.trainer.export.source_runners import run as call
from tests.trainer.page import test_browser
from tests.trainer.policies import variety

browser, page = test_browser.browser, test_browser.page

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples/node"

PLAY = """async (steps) => {
  const policy = new (await import("./Other.js")).Policy({ deterministic: true });
  return steps.map((seen) => {
    const { continuous, discrete } = policy.act(seen.slice(0, -1), seen.at(-1));
    return [...continuous, ...discrete, ...policy.memory];
  });
}"""

# It runs too, so the module must have all that its declarations promise.
TYPED = """
import * as easy from "./Easy.js";
import { Policy, behavior, branches, continuousSize, sensors, type Action } from "./Hard.mjs";

const levels: Policy[] = [new easy.Policy(), new Policy({ seed: 1, deterministic: false })];
for (const policy of levels) {
  policy.deterministic = true;
  policy.reset();
  const action: Action = policy.act([new Float32Array(sensors[0].shape[0])], [true, true, false]);
  console.log(JSON.stringify([action, policy.memory.every(Number.isFinite)]));
}
console.log(JSON.stringify([behavior, sensors, continuousSize, branches]));
try {
  // @ts-expect-error: each sensor has an array of its own
  levels[0].act([0, 0, 0, 0]);
} catch (error) {
  console.log(String(error));
}
"""


def game(port):
    return call(require_tool("node"), EXAMPLE / "train.js", port)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    require_tool("node")
    require((EXAMPLE / "node_modules").is_dir(), "needs `npm ci` in examples/node")
    config = {"default_settings": {"max_steps": 15_000}}
    trainer = LiveTrainer(config, tmp_path_factory.mktemp("results"))
    try:
        assert "The run has finished." in game(trainer.port)
    finally:
        trainer.stop()
    return trainer.folder


@contextmanager
def served(folder):
    """Gives the address of the example's page, with the files that a test has put in `folder`."""
    left_out = shutil.ignore_patterns("node_modules", "Paddle.*")
    shutil.copytree(EXAMPLE, folder, ignore=left_out, dirs_exist_ok=True)
    command = [require_tool("node"), folder / "serve.js"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.kill()


def test_the_node_game_trains_and_its_page_plays_the_export(run, page, tmp_path):
    assert main(["export", str(run), "--format", "js", "-o", str(tmp_path)]) == 0
    page.clock.install()
    with served(tmp_path) as address:
        page.goto(address)
        test_browser.expect(page.locator("#status")).to_contain_text("Caught")
        page.clock.run_for(60_000)
        caught, balls = map(int, re.findall(r"\d+", page.inner_text("#status")))
    assert balls >= 60 and caught > 0.8 * balls  # chance catches a fifth


@pytest.mark.parametrize("name", ["everything", "boards"])
def test_a_module_acts_in_a_browser_as_torch_does(name, page, tmp_path):
    policy = variety(name)
    (tmp_path / "Other.js").write_bytes(write_source(policy, name, {}, "js"))
    obs, forbidden = episode(policy.spec, 4)
    steps = [[x[t].flatten().tolist() for x in (*obs, forbidden)] for t in range(4)]
    page.route("**/play.js", lambda route: route.abort())
    with served(tmp_path) as address:
        page.goto(address)
        played = page.evaluate(PLAY, steps)
    np.testing.assert_allclose(played, played_by_torch(policy, obs, forbidden), atol=2e-4)


def test_typescript_finds_the_declarations_and_the_module_keeps_to_them(run, tmp_path):
    for name in "Easy.js", "Hard.mjs":
        assert main(["export", str(run), "-o", str(tmp_path / name)]) == 0
    (tmp_path / "package.json").write_text('{"type": "module"}', encoding="utf-8")
    (tmp_path / "main.ts").write_text(TYPED, encoding="utf-8")
    flags = "--strict", "--module", "nodenext", "--skipDefaultLibCheck"
    call(require_tool("tsc"), *flags, tmp_path / "main.ts")
    *actions, described, refusal = call("node", tmp_path / "main.js").splitlines()
    assert actions == ['[{"continuous":[],"discrete":[2]},true]'] * 2
    assert described == '["Paddle",[{"name":"court","shape":[4]}],0,[3]]'
    assert refusal.startswith("RangeError") and "one for each sensor, but got 4" in refusal


@pytest.mark.parametrize(("runner", "suffix"), [(InCSharp, ".cs"), (InJavaScript, ".js")])
def test_levels_are_written_as_source_and_play_in_one_program(runner, suffix, run, tmp_path):
    folder, names = tmp_path / "levels", ["Paddle_easy", "Paddle_medium", "Paddle_hard"]
    flags = "--format", runner.language, "-o", folder, "--episodes", 32, "--seed", 1
    status, said = against(game, "levels", run, "--shares", 0.4, 0.7, *flags)
    assert status == 0 and "The run has finished." in said
    assert len(list(folder.glob("*.d.ts"))) == 3 * (suffix == ".js")
    program = runner(tmp_path, {name: (folder / (name + suffix)).read_bytes() for name in names})
    played = set()
    for name in names:
        level = read_checkpoint(folder / f"{name}.safetensors")
        policy = policy_from(level.info.blueprint, level.part("policy")).for_export()
        recorded = episode(policy.spec, 100)
        choices = program.play(name, *recorded)
        np.testing.assert_allclose(choices, played_by_torch(policy, *recorded), atol=2e-4)
        played.add(choices.tobytes())
    assert len(played) == 3
