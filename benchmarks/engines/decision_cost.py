"""Times one sampled decision of an exported 2x128 policy, in each language.

    python -m benchmarks.engines.decision_cost

The policy has 32 observations, two continuous actions and two branches. Each figure is the best of
many short rounds, so a JIT has warmed up. A language whose tools are not on the PATH is left out.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from benchmarks.engines.dotnet import Dotnet
from envbridge_client import Sensor
from envbridge_client.godot.project import find_godot
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.specs import ActionSpec, BehaviorSpec
from envbridge_trainer.algorithms.dsac import DSACPolicy
from envbridge_trainer.export.formats import write_source
from envbridge_trainer.networks import Policy
from envbridge_trainer.settings import NetworkSettings

_C = """
#include <stdio.h>
#include <time.h>
#include "policy.h"

int main(void) {
  static float seen[32], work[P_WORK], continuous[2];
  const float *observations[] = {seen};
  int discrete[2];
  uint32_t random = 1;
  double best = 1e9;
  for (int i = 0; i < 32; ++i) seen[i] = sinf(i);
  for (int round = 0; round < 100; ++round) {
    const clock_t start = clock();
    for (int i = 0; i < 1000; ++i) {
      P_act(observations, NULL, NULL, &random, work, continuous, discrete);
      seen[i % 32] = continuous[i % 2] + discrete[i % 2];
    }
    best = fmin(best, (clock() - start) * 1e6 / CLOCKS_PER_SEC / 1000);
  }
  printf("%f", best);
}
"""

_GDSCRIPT = """
extends SceneTree

func _init():
	var policy = load("res://policy.gd").new()
	var seen = {"obs": range(32).map(func(i): return sin(i))}
	var best = INF
	for round in 20:
		var start = Time.get_ticks_usec()
		for i in 50:
			if policy.decide(seen).is_empty():
				quit(1)
		best = minf(best, (Time.get_ticks_usec() - start) / 50.0)
	print(best)
	policy.free()
	quit()
"""

_CSHARP = """
using System;
using System.Diagnostics;

var policy = new Envbridge.PPolicy(1);
var seen = new float[32];
double best = 1e9;
for (int i = 0; i < 32; ++i) seen[i] = MathF.Sin(i);
for (int round = 0; round < 100; ++round) {
  var watch = Stopwatch.StartNew();
  for (int i = 0; i < 1000; ++i) {
    policy.Act(seen);
    seen[i % 32] = policy.Continuous[i % 2] + policy.Discrete[i % 2];
  }
  best = Math.Min(best, watch.Elapsed.TotalMilliseconds);
}
Console.Write(best);
"""

_JAVASCRIPT = """
import { Policy } from "./policy.mjs";

const policy = new Policy({ seed: 1 });
const seen = Array.from({ length: 32 }, (_, i) => Math.sin(i));
let best = Infinity;
for (let round = 0; round < 100; ++round) {
  const start = performance.now();
  for (let i = 0; i < 1000; ++i) {
    const { continuous, discrete } = policy.act([seen]);
    seen[i % 32] = continuous[i % 2] + discrete[i % 2];
  }
  best = Math.min(best, performance.now() - start);
}
console.log(best);
"""

# Each prints the microseconds of one decision.
_PROGRAMS = {
    "c": ("main.c", "policy.h", _C),
    "csharp": ("main.cs", "policy.cs", _CSHARP),
    "js": ("main.mjs", "policy.mjs", _JAVASCRIPT),
    "gdscript": ("main.gd", "policy.gd", _GDSCRIPT),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--godot", metavar="FILE")
    parser.add_argument("--cc", default="gcc", help="a compiler that takes GCC's flags")
    args = parser.parse_args()
    spec = BehaviorSpec([Sensor.vector(32, name="obs").spec], ActionSpec(2, (3, 2)))
    network = NetworkSettings(hidden_units=128, num_layers=2, normalize=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        for method, policy in ("ppo", Policy(spec, network)), ("dsac", DSACPolicy(spec, network)):
            for language, (program, export, text) in _PROGRAMS.items():
                (folder / export).write_bytes(write_source(policy, "P", {}, language))
                (folder / program).write_text(text, encoding="utf-8")
            for title, measure in (
                ("C", lambda: _in_c(folder, args.cc)),
                ("C#, .NET", lambda: _in_dotnet(folder)),
                ("C#, Mono", lambda: _in_mono(folder)),
                ("JavaScript, Node", lambda: _run(folder, "node", "main.mjs")),
                ("GDScript", lambda: _in_godot(folder, args.godot)),
            ):
                try:
                    figure = f"{float(measure().split()[-1]):.1f} us"
                except (FileNotFoundError, EnvbridgeError) as error:
                    figure = f"left out: {error}"
                print(f"{method:5} {title:17} {figure}")


def _in_c(folder: Path, compiler: str) -> str:
    _run(folder, compiler, "-std=c99", "-O2", "main.c", "-o", "main.exe", "-lm")
    return _run(folder, str(folder / "main.exe"))


def _in_dotnet(folder: Path) -> str:
    dotnet = Dotnet()
    dotnet.compile(folder / "main.dll", [folder / "main.cs", folder / "policy.cs"])
    return dotnet.run(folder / "main.dll")


def _in_mono(folder: Path) -> str:
    """Runs what `_in_dotnet` compiled. Unity's editor runs on a fork of Mono."""
    (folder / "main.dll").stat()
    return _run(folder, "mono", "main.dll")


def _in_godot(folder: Path, given: str | None) -> str:
    (folder / "project.godot").touch()
    return _run(folder, find_godot(given), "--headless", "--path", ".", "--script", "main.gd")


def _run(folder: Path, *command: str) -> str:
    return subprocess.check_output(command, cwd=folder, encoding="utf-8", timeout=300)


if __name__ == "__main__":
    main()
