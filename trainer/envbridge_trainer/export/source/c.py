"""Prints a program as one C99 header, which also compiles as C++."""

import re
from collections.abc import Iterable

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
)
from envbridge_trainer.export.source.program import Program, Syntax, fill_template

_SYNTAX = Syntax(
    functions={name: f"{name}f" for name in ("exp", "floor", "sqrt", "tanh")}
    | {name: f"envbridge_{name}" for name in ("max", "min", "sigmoid")}
    | {"float": "(float)"},
    number=float_literal,
    header="for (int {i} = 0; {i} < {count}; ++{i})",
    indent="  ",
    ending=";",
)
_CALLS = Calls(
    read="envbridge_read(w + {at}, observations[{index}], {size})",
    linear="envbridge_linear(w + {result}, w + {x}, k + {weights}, {rows}, {inputs}, {outputs})",
    choose="discrete[{index}] = envbridge_choose(w + {at}, {size}, random){first}",
    block=16,
)


def write(program: Program, behavior: str, spec: BehaviorSpec, layout: Layout | None) -> bytes:
    listing = Listing(program, layout, _SYNTAX, _CALLS)
    sensors, branches = spec.observation_specs, spec.action_spec.discrete_branches
    return fill_template(
        "header.template",
        name=identifier(behavior),
        behavior=_string(behavior),
        sensor_list="\n".join(
            f" *   observations[{i}]  {describe_sensor(s, _string)}" for i, s in enumerate(sensors)
        ),
        sensor_count=len(sensors),
        shapes=_integers(size for sensor in sensors for size in (*sensor.shape, 0, 0)[:3]),
        branch_list=list(branches),
        action_list="".join(f"\n *   {line}" for line in describe_actions(layout, _string)),
        branch_count=len(branches),
        branches=_integers(branches),
        constants=table(list(map(float_literal, listing.constants))),
        body="\n".join([*listing.reads, *listing.steps, *listing.choices]),
        **program.places(),
    )


def _string(text: str) -> str:
    """A literal that is also safe inside a comment."""
    escaped = re.sub(rb"[^\w .()-]", lambda match: b"\\%03o" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'


def _integers(values: Iterable[int]) -> str:
    return ", ".join(map(str, values)) or "0"  # C has no empty arrays
