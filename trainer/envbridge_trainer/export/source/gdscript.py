"""Prints a program as a GDScript node, which plays the agents of Godot RL Agents."""

import json

import numpy as np

from envbridge_client.layout import ONE_HOT, Layout, Leaf
from envbridge_protos.demos.godot import COLUMN
from envbridge_protos.specs import ActionSpec, BehaviorSpec
from envbridge_trainer.export import ExportError
from envbridge_trainer.export.source.program import (
    Floats,
    Loop,
    Program,
    Syntax,
    as_base64,
    double_literal,
    fill_template,
    pack,
    write_loop,
)

_BLOCK = 4  # a Projection is a matrix of 4 by 4
_ALTERNATIVES = "Use --format csharp with Godot .NET, or --format c in a GDExtension"

_SYNTAX = Syntax(
    functions={name: name for name in ("exp", "float", "sqrt", "tanh")}
    | {name: f"{name}f" for name in ("floor", "max", "min")}
    | {"sigmoid": "_sigmoid"},
    number=double_literal,
    header="for {i} in {count}:",
    indent="\t",
    ending="",
)


def check(behavior: str, spec: BehaviorSpec, layout: Layout | None) -> None:
    if layout and any(layout.bounds["start"]):
        raise ExportError(
            f"{behavior} has choices that do not count from 0, as Godot's do. {_ALTERNATIVES}."
        )
    for sensor in spec.observation_specs:
        if len(sensor.shape) > 1 and all(sensor.shape):
            kind = "a camera" if len(sensor.shape) == 3 else "an entity list"
            raise ExportError(
                f"{behavior} has {kind}, {sensor.name!r}, and GDScript is too slow for those. "
                f"{_ALTERNATIVES}, or train with vectors such as ray casts."
            )


def write(program: Program, behavior: str, spec: BehaviorSpec, layout: Layout | None) -> bytes:
    """Another engine's actions are called continuous, branch_0, branch_1..."""
    if layout is None or layout.engine != "godot":
        layout = _default_layout(spec.action_spec)
    matrices: list[Floats] = []
    body: list[str] = []
    for step in program.steps:
        if isinstance(step, Loop):
            body += write_loop(step, _SYNTAX)
            continue
        if step.x.size != step.weight.shape[1]:
            raise ExportError(
                f"{behavior} applies one layer to several rows, which its GDScript cannot. "
                f"{_ALTERNATIVES}."
            )
        weight, bias = pack(step, _BLOCK, _BLOCK)
        first = sum(map(len, matrices)) // _BLOCK**2
        sizes = f"{weight.shape[1] // _BLOCK}, {len(bias)}"
        body.append(f"\t_linear(w, {step.result.start}, {step.x.start}, {first}, {sizes})")
        biases = np.pad(bias[:, None], [(0, 0), (0, _BLOCK - 1), (0, 0)])
        matrices.append(np.concatenate([biases, weight], 1).ravel())
    return fill_template(
        "script.template",
        behavior=json.dumps(behavior),
        observations=_observations(program, spec),
        actions=_actions(program, layout),
        unnamed=json.dumps(layout.actions[0].name.startswith(COLUMN)),
        body="\n".join(body),
        constants=as_base64(program.constants),
        matrices=as_base64(np.concatenate(matrices)),
        **program.places(),
    )


def _observations(program: Program, spec: BehaviorSpec) -> str:
    names = [sensor.name for sensor in spec.observation_specs]
    if len({name.removesuffix(ONE_HOT) for name in names}) < len(names):
        names = [f"obs_{i}" for i in range(len(names))]
    return _dictionary(
        {
            name.removesuffix(ONE_HOT): {"size": x.size, "discrete": name.endswith(ONE_HOT)}
            | {"at": x.start}
            for name, x in zip(names, program.observations, strict=True)
            if x.size
        }
    )


def _actions(program: Program, layout: Layout) -> str:
    entries, branches = {}, layout.action_spec.discrete_branches
    for leaf, place in zip(layout.actions, layout.columns, strict=True):
        entry = entries[leaf.name] = {"size": leaf.sizes[0], "discrete": leaf.is_choice}
        if leaf.is_choice:
            entry |= {
                "at": program.logits[place.start].start,
                "mask_at": sum(branches[: place.start]),
            }
        else:
            entry |= {"at": program.places()["continuous_at"] + place.start}
    return _dictionary(entries)


def _default_layout(spec: ActionSpec) -> Layout:
    digits = len(str(spec.discrete_size - 1))  # so that the names sort in the branches' order
    actions = [Leaf(("continuous",), "box", (spec.continuous_size,))] * (spec.continuous_size > 0)
    for i, size in enumerate(spec.discrete_branches):
        actions.append(Leaf((f"branch_{i:0{digits}}",), "discrete", (size,)))
    return Layout("godot", (), tuple(actions))


def _dictionary(entries: dict[str, dict[str, int]]) -> str:
    """JSON is valid GDScript."""
    return "\n".join(f"\t{json.dumps(name)}: {json.dumps(x)}," for name, x in entries.items())
