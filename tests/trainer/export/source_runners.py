"""Runs exported source on recorded observations, with a real compiler and in the real engine."""

import json
import subprocess

import numpy as np
import torch

from benchmarks.engines.dotnet import Dotnet
from envbridge_trainer.export.source.listing import identifier
from tests.support import require, require_tool
from tests.trainer.policies import observations

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]

# Reads each decision's inputs as floats, and writes its actions and memory as floats.
_MAIN = """
#include <stdio.h>
#include <stdlib.h>

static float *floats(FILE *from, int count) {
  float *values = (float *)calloc((size_t)count + 1, sizeof(float));
  if (from && fread(values, sizeof(float), (size_t)count, from) != (size_t)count) exit(0);
  return values;
}

int main(int count, char **words) {
  const envbridge_model *model = models[atoi(words[1])];
  FILE *in = fopen(words[2], "rb"), *out = fopen(words[3], "wb");
  float *memory = floats(NULL, model->memory_size), *work = floats(NULL, model->work_size);
  float *continuous = floats(NULL, model->continuous_size);
  uint32_t random = 0;
  for (int i = 0; i < model->work_size; ++i) work[i] = NAN;
  for (;;) {
    const float *seen[16];
    unsigned char forbidden[64];
    int discrete[16], choices = 0;
    for (int i = 0; i < model->sensor_count; ++i) {
      const int *shape = model->shapes + 3 * i;
      seen[i] = floats(in, shape[0] * (shape[1] ? shape[1] : 1) * (shape[2] ? shape[2] : 1));
    }
    for (int i = 0; i < model->branch_count; ++i) choices += model->branches[i];
    for (int i = 0; i < choices; ++i) forbidden[i] = *floats(in, 1) != 0;
    uint32_t *sampler = count > 4 && atoi(words[4]) ? &random : NULL;
    model->act(seen, forbidden, memory, sampler, work, continuous, discrete);
    fwrite(continuous, sizeof(float), (size_t)model->continuous_size, out);
    for (int i = 0; i < model->branch_count; ++i) {
      const float choice = (float)discrete[i];
      fwrite(&choice, sizeof choice, 1, out);
    }
    fwrite(memory, sizeof(float), (size_t)model->memory_size, out);
  }
}
"""

# The next two do the same. Unless they sample, they play twice, which shows that a reset forgets.
_PROGRAM = """
using System.IO;
using System.Linq;

IPlayer policy = int.Parse(args[0]) switch { CASES _ => throw new InvalidDataException() };
policy.Deterministic = args[3] == "0";
var buffers = args.Skip(4).Select(size => new float[int.Parse(size)]).ToArray();
for (int round = policy.Deterministic ? 2 : 1; round > 0; --round) {
  using var from = new BinaryReader(new MemoryStream(File.ReadAllBytes(args[1])));
  using var to = new BinaryWriter(File.Create(args[2]));
  policy.Reset();
  while (from.BaseStream.Position < from.BaseStream.Length) {
    foreach (var each in buffers) for (int i = 0; i < each.Length; ++i) each[i] = from.ReadSingle();
    var mask = buffers.Last().Select(x => x != 0).ToArray();
    long before = System.GC.GetAllocatedBytesForCurrentThread();
    policy.Play(buffers, mask);
    if (System.GC.GetAllocatedBytesForCurrentThread() != before) throw new IOException("allocated");
    var choices = policy.Discrete.Select(x => (float)x);
    foreach (float x in policy.Continuous.Concat(choices).Concat(policy.Memory)) to.Write(x);
  }
}

interface IPlayer {
  bool Deterministic { get; set; }
  float[] Continuous { get; }
  int[] Discrete { get; }
  float[] Memory { get; }
  void Reset();
  void Play(float[][] seen, bool[] mask);
}

// A game's own classes, which the policies must not take for System's.
class Array {}
class MathF {}
"""

_MODULE = """
import { readFileSync, writeFileSync } from "node:fs";

const [index, from, to, sampled, ...sizes] = process.argv.slice(2);
const { Policy } = await import(`./${index}.mjs`);
const policy = new Policy({ seed: 0, deterministic: sampled === "0" });
const values = new Float32Array(new Uint8Array(readFileSync(from)).buffer);
for (let round = policy.deterministic ? 2 : 1; round > 0; --round) {
  const results = [];
  policy.reset();
  for (let at = 0; at < values.length; ) {
    const seen = sizes.map((size) => values.subarray(at, (at += Number(size))));
    const { continuous, discrete } = policy.act(seen.slice(0, -1), seen.at(-1));
    results.push(...continuous, ...discrete, ...policy.memory);
  }
  writeFileSync(to, new Float32Array(results));
}
"""

_REPLAY = """
extends SceneTree

func _init():
	var results = []
	for job in JSON.parse_string(FileAccess.get_file_as_string("res://jobs.json")):
		var policy = load(job["script"]).new()
		policy.deterministic = not job.get("sampled", false)
		policy.random.seed = 1
		var memory = []
		var played = []
		for step in job["steps"]:
			var seen = str_to_var(step["obs"]) if step["obs"] is String else step["obs"]
			var action = policy.decide(seen, memory, step.get("forbidden", {}))
			played.append({"action": action, "memory": memory.duplicate()})
		results.append(played)
		policy.free()
	FileAccess.open("res://results.json", FileAccess.WRITE).store_string(JSON.stringify(results))
	quit()
"""


def run(*command):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, encoding="utf-8", check=False, timeout=240
    )
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout + done.stderr


class Runner:
    """Several exported policies, by their behaviors' names, in one program."""

    def __init__(self, folder, sources):
        self.folder, self._names = folder, list(sources)
        self.files = [folder / f"{i}{self.suffix}" for i in range(len(sources))]
        for file, source in zip(self.files, sources.values(), strict=True):
            file.write_bytes(source)

    def play(self, name, obs, forbidden, sampled=False):
        """One agent's episode. Each row has the continuous actions, the choices and the memory."""
        parts = [np.asarray(x).reshape(len(x), x[0].numel()) for x in (*obs, forbidden)]
        files = self.folder / "in", self.folder / "out"
        np.hstack(parts).astype(np.float32).tofile(files[0])
        sizes = [part.shape[1] for part in parts]
        self._start(self._names.index(name), *files, int(sampled), *sizes)
        return np.fromfile(files[1], np.float32).reshape(len(forbidden), -1)


class InC(Runner):
    language, suffix = "c", ".h"

    def __init__(self, folder, sources):
        super().__init__(folder, sources)
        lines = [f'#include "{file.name}"' for file in self.files]
        models = ", ".join(f"&{identifier(name)}_model" for name in sources)
        lines += [f"static const envbridge_model *models[] = {{{models}}};", _MAIN]
        self.source = folder / "main.c"
        self.source.write_text("\n".join(lines), encoding="utf-8")
        self.compile()

    def compile(self, *flags):
        flags = "-std=c99", *STRICT, *flags, "-o", self.folder / "main.exe"
        run(require_tool("gcc"), *flags, self.source, "-lm")

    def _start(self, *arguments):
        run(self.folder / "main.exe", *arguments)


class InCSharp(Runner):
    """Fails if a decision allocates, or if the class does not compile with overflow checks."""

    language, suffix = "csharp", ".cs"

    def __init__(self, folder, sources):
        super().__init__(folder, sources)
        self._dotnet = require_dotnet()
        names = [f"{identifier(name)}Policy" for name in sources]
        cases = "".join(f"{i} => new Envbridge.{name}(0), " for i, name in enumerate(names))
        lines = [_PROGRAM.replace("CASES", cases)]
        for name, source in zip(names, sources.values(), strict=True):
            seen = "".join(f"seen[{i}], " for i in range(source.count(b'<param name="obs')))
            play = f"void IPlayer.Play(float[][] seen, bool[] mask) => Act({seen}mask);"
            lines.append(f"namespace Envbridge {{ partial class {name} : IPlayer {{ {play} }} }}")
        (folder / "main.cs").write_text("\n".join(lines), encoding="utf-8")
        flags = "-checked", "-nullable", f"-doc:{folder / 'main.xml'}"
        self._dotnet.compile(folder / "main.dll", [folder / "main.cs", *self.files], *flags)

    def _start(self, *arguments):
        self._dotnet.run(self.folder / "main.dll", *arguments)


class InJavaScript(Runner):
    language, suffix = "js", ".mjs"

    def _start(self, *arguments):
        (self.folder / "main.mjs").write_text(_MODULE, encoding="utf-8")
        run(require_tool("node"), self.folder / "main.mjs", *arguments)


def require_dotnet():
    try:
        return Dotnet()
    except FileNotFoundError as error:
        return require(False, f"needs dotnet on the PATH: {error}")


def replay_in_godot(folder, jobs):
    """Each job has a `script` and its `steps`. Gives each job's decisions, and Godot's output."""
    (folder / "project.godot").write_text("config_version=5\n", encoding="utf-8")
    (folder / "replay.gd").write_text(_REPLAY, encoding="utf-8")
    for i, job in enumerate(jobs):
        (folder / f"{i}.gd").write_bytes(job["script"])
    listed = [job | {"script": f"res://{i}.gd"} for i, job in enumerate(jobs)]
    (folder / "jobs.json").write_text(json.dumps(listed), encoding="utf-8")
    flags = ["--headless", "--quit-after", 1, "--path", folder, "--script", "replay.gd"]
    output = run(require_tool("godot"), *flags)
    assert "SCRIPT ERROR" not in output, output
    return json.loads((folder / "results.json").read_text(encoding="utf-8")), output


def episode(spec, steps):
    """Seeded observations and masks."""
    torch.manual_seed(1)
    draws = [torch.rand(steps, size) for size in spec.action_spec.discrete_branches]
    masks = [(x < 0.4) & (x < x.amax(1, keepdim=True)) for x in draws]
    return observations(spec, steps), torch.cat([torch.zeros(steps, 0).bool(), *masks], 1)


def played_by_torch(policy, obs, forbidden, sampled=False):
    """As `Runner.play`. A policy without memory takes all steps at once."""
    rows, memory = [], None
    size = 1 if policy.memory_size else len(forbidden)
    for start in range(0, len(forbidden), size):
        *seen, mask = (x[start : start + size] for x in (*obs, forbidden))
        actions, memory = policy.act(seen, mask if mask.numel() else None, memory, not sampled)
        parts = [policy.action_model.to_game(actions.continuous), actions.discrete.float()]
        rows.append(torch.cat(parts + ([] if memory is None else [memory]), 1))
    return torch.cat(rows).numpy()
