"""Prints a program as one class of C# 9 for .NET Standard 2.1, which is what Unity compiles."""

from textwrap import indent

import numpy as np

from envbridge_client.layout import Layout
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.export.source.listing import (
    Calls,
    Listing,
    describe_actions,
    describe_sensor,
    float_literal,
    identifier,
    table,
    utf16_literal,
)
from envbridge_trainer.export.source.program import Program, Syntax, fill_template

_SYNTAX = Syntax(
    functions={name: f"MathF.{name.title()}" for name in ("exp", "floor", "sqrt", "tanh")}
    | {name: name.title() for name in ("float", "max", "min", "sigmoid")},
    number=float_literal,
    header="for (int {i} = 0; {i} < {count}; ++{i})",
    indent="    ",
    ending=";",
)
_CALLS = Calls(
    read="Read(observation{index}, {index}, {at}, {size})",
    linear="Linear(w, k, {result}, {x}, {weights}, {rows}, {inputs}, {outputs})",
    choose="Discrete[{index}] = Choose({at}, {size}){first}",
    block=8,
)
_MEMBER = " " * 8


def write(program: Program, behavior: str, spec: BehaviorSpec, layout: Layout | None) -> bytes:
    listing = Listing(program, layout, _SYNTAX, _CALLS)
    sensors, branches = spec.observation_specs, spec.action_spec.discrete_branches
    names = [f"observation{i}" for i in range(len(sensors))]
    pairs = np.pad(listing.constants, (0, len(listing.constants) % 2)).astype("<f4").view("<u8")
    parts = listing.parts()
    calls = [f"    Part{i}(w, k);" for i in range(len(parts))]
    methods = (
        f"private static void Part{i}(float[] w, float[] k)\n{{\n{part}\n}}"
        for i, part in enumerate(parts)
    )
    return fill_template(
        "class.template",
        name=f"{identifier(behavior)}Policy",  # the game may have a class of the behavior's name
        behavior=utf16_literal(behavior),
        arguments=", ".join(names),
        parameters="".join(f"ReadOnlySpan<float> {name},\n{_MEMBER}    " for name in names),
        sensor_list="\n".join(
            f'{_MEMBER}/// <param name="{name}">{describe_sensor(sensor, utf16_literal)}</param>'
            for name, sensor in zip(names, sensors, strict=True)
        ),
        sensor_names=", ".join(utf16_literal(sensor.name) for sensor in sensors),
        branch_list=list(branches),
        branch_count=len(branches),
        action_list="".join(
            f"\n//   policy.{line[0].upper()}{line[1:]}"
            for line in describe_actions(layout, utf16_literal)
        ),
        body=indent("\n".join([*listing.reads, *calls, *listing.choices]), _MEMBER),
        parts=indent("\n\n".join(methods), _MEMBER),
        constants=table([f"0x{pair:016x}" for pair in pairs.tolist()]),
        **program.places(),
    )
