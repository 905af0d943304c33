"""What C, C# and JavaScript print alike: a decision's statements, its weights and the names."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from envbridge_client.layout import Layout
from envbridge_protos.specs import ObservationSpec
from envbridge_trainer.export import ExportError
from envbridge_trainer.export.source.program import Floats, Loop, Program, Syntax, pack, write_loop

_KINDS = {1: "a vector", 2: "entities, values; unused rows are 0", 3: "channels, height, width"}
_PER_LINE = 6
_PER_PART = 24
_LONGEST_NAME = 1000  # .NET takes 1,023 characters
_LARGEST_CHOICE = 2**31 - 1


class Calls(NamedTuple):
    """The statements that call a template's own functions. Places are indices of its arrays."""

    read: str  # with {at}, {size} and the sensor's {index}
    linear: str  # with {result}, {x}, {weights}, {rows}, {inputs} and {outputs}
    choose: str  # with {at}, {size}, the branch's {index} and its {first} choice
    block: int  # how many outputs `linear` sums side by side


class Listing:
    """A decision is the `reads`, the `steps` and then the `choices`, indented by one level."""

    def __init__(
        self, program: Program, layout: Layout | None, syntax: Syntax, calls: Calls
    ) -> None:
        def statement(call: str, **values: object) -> str:
            return syntax.indent + call.format(**values) + syntax.ending

        self.reads = [
            statement(calls.read, index=i, at=view.start, size=view.size)
            for i, view in enumerate(program.observations)
        ]
        self.steps: list[str] = []
        constants = [program.constants]
        for step in program.steps:
            if isinstance(step, Loop):
                self.steps.append("\n".join(write_loop(step, syntax)))
                continue
            weight, bias = pack(step, calls.block)
            outputs, inputs = step.weight.shape
            sizes = {"rows": step.x.size // inputs, "inputs": inputs, "outputs": outputs}
            places = {"result": step.result.start, "x": step.x.start}
            places["weights"] = sum(map(len, constants))
            self.steps.append(statement(calls.linear, **places, **sizes))
            constants.append(np.concatenate([bias[:, None], weight], 1).ravel())
        self.steps = list(filter(None, self.steps))
        self.constants: Floats = np.concatenate(constants)
        self.choices = []
        firsts = layout.bounds["start"] if layout else [0] * len(program.logits)
        for i, (view, first) in enumerate(zip(program.logits, firsts, strict=True)):
            if abs(first) + view.size > _LARGEST_CHOICE:
                raise ExportError(
                    f"The policy has choices that count from {first}, which is too far for an "
                    "int. Use --format onnx."
                )
            plus = f" + {first}" if first else ""
            self.choices.append(
                statement(calls.choose, index=i, at=view.start, size=view.size, first=plus)
            )

    def parts(self) -> list[str]:
        """The steps as bodies of short functions, since a JIT does not optimize a long one."""
        starts = range(0, len(self.steps), _PER_PART)
        return ["\n".join(self.steps[i : i + _PER_PART]) for i in starts]


def describe_sensor(sensor: ObservationSpec, quote: Callable[[str], str]) -> str:
    return f"{quote(sensor.name)} {list(sensor.shape)}: {_KINDS[len(sensor.shape)]}"


def describe_actions(layout: Layout | None, quote: Callable[[str], str]) -> Iterator[str]:
    """Where each action is, if the engine names them."""
    if layout is None or layout.engine == "gym":
        return
    for name, leaf, place in zip(layout.output_names, layout.actions, layout.columns, strict=True):
        span = place.start if leaf.width == 1 else f"{place.start}..{place.stop - 1}"
        where = f"{'discrete' if leaf.is_choice else 'continuous'}[{span}]"
        yield f"{where:16} is the action {quote(name)}"


def identifier(behavior: str) -> str:
    """The behavior's name if C allows it. Any other gets a checksum, which keeps it distinct."""
    plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", behavior) and behavior != "envbridge"
    if plain and len(behavior) <= _LONGEST_NAME:
        return behavior
    words = re.findall(r"[A-Za-z][A-Za-z0-9]*", behavior) or ["policy"]
    return f"{'_'.join(words)[:_LONGEST_NAME]}_{zlib.crc32(behavior.encode()) & 0xFFFF:04x}"


def utf16_literal(text: str) -> str:
    """A string of C# or JavaScript that is also safe in a comment, in XML and in a script tag."""

    def escape(match: re.Match[str]) -> str:
        return "\\u" + match[0].encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")

    return '"' + re.sub(r"[^\w .()-]+", escape, text, flags=re.ASCII) + '"'


def float_literal(value: float) -> str:
    """The shortest literal of C or C# that gives the same float."""
    return f"{np.float32(value)!s}f"


def table(numbers: Sequence[str]) -> str:
    rows = (numbers[i : i + _PER_LINE] for i in range(0, len(numbers), _PER_LINE))
    return ",\n".join("  " + ", ".join(row) for row in rows)
