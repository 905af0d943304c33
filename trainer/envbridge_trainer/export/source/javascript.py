"""Prints a program as one ES module, for browsers and Node."""

from textwrap import indent

from envbridge_client.layout import Layout
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.export.source.listing import (
    Calls,
    Listing,
    describe_actions,
    describe_sensor,
    utf16_literal,
)
from envbridge_trainer.export.source.program import (
    Program,
    Syntax,
    as_base64,
    double_literal,
    fill_template,
)

_SYNTAX = Syntax(
    functions={name: f"Math.{name}" for name in ("exp", "floor", "sqrt", "tanh")}
    | {name: name for name in ("max", "min", "sigmoid")}
    | {"float": "Number"},
    number=double_literal,
    header="for (let {i} = 0; {i} < {count}; ++{i})",
    indent="  ",
    ending=";",
)
_CALLS = Calls(
    read="read(observations, {index}, {at}, {size})",
    linear="linear({result}, {x}, {weights}, {rows}, {inputs}, {outputs})",
    choose="discrete[{index}] = this.#choose({at}, {size}){first}",
    block=8,
)


def write(program: Program, behavior: str, spec: BehaviorSpec, layout: Layout | None) -> bytes:
    listing = Listing(program, layout, _SYNTAX, _CALLS)
    sensors, parts = spec.observation_specs, listing.parts()
    calls = [f"  part{i}();" for i in range(len(parts))]
    described = [
        *(f"observations[{i}]  {describe_sensor(s, utf16_literal)}" for i, s in enumerate(sensors)),
        *describe_actions(layout, utf16_literal),
    ]
    return fill_template(
        "module.template",
        behavior=utf16_literal(behavior),
        described=indent("\n".join(described), "//   "),
        sensors="\n".join(
            f"  {{ name: {utf16_literal(s.name)}, shape: {list(s.shape)} }}," for s in sensors
        ),
        branches=list(spec.action_spec.discrete_branches),
        body=indent("\n".join([*listing.reads, *calls, *listing.choices]), "  "),
        parts="\n\n".join(f"function part{i}() {{\n{part}\n}}" for i, part in enumerate(parts)),
        constants=as_base64(listing.constants),
        **program.places(),
    )


def declarations() -> bytes:
    """The same for every policy, so that TypeScript lets one level stand in for another."""
    return fill_template("declarations.template")
