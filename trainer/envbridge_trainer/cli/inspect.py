"""Describes a recording (.demo or .json), a checkpoint (.safetensors or .pt) or an .onnx model.

What is wrong in the file is listed under `problems`.
"""

import argparse
import json
from pathlib import Path

from envbridge_trainer.results.inspection import describe_file
from envbridge_trainer.util.logs import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path)
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def run(args: argparse.Namespace) -> int:
    description = describe_file(args.file)
    if args.json:
        print(json.dumps(description, indent=2))
        return 0
    width = max(map(len, description)) + 2
    for key, value in description.items():
        is_table = isinstance(value, list) and value and isinstance(value[0], dict)
        is_table = is_table or key == "problems"
        for index, row in enumerate(value if is_table else [value]):
            print(printable(("" if index else key).ljust(width) + _text(row)))
    return 0


def _text(value: object) -> str:
    match value:
        case dict():
            return ", ".join(f"{key} {_text(item)}" for key, item in value.items())
        case list():
            return f"({', '.join(map(_text, value))})"
        case float():
            return f"{value:.6g}"
        case None | "":
            return "-"
    return str(value)
