"""Writes a run's checkpoint as an ONNX model for its engine, or as source code with no runtime.

It needs no game and changes nothing in the run, which may still be training.
"""

import argparse
from pathlib import Path

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.evaluation.choosing import Wanted, choose_checkpoints
from envbridge_trainer.export.files import SUFFIXES, choose_format, write_exports
from envbridge_trainer.storage.checkpoint_dir import parse_which
from envbridge_trainer.util.logs import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's id or folder, or a .safetensors checkpoint")
    add_checkpoint_flags(parser)
    add("--behavior", metavar="NAME", help="(default: all of the run's)")
    add(
        "--format",
        choices=SUFFIXES,
        help="gdscript is a node for Godot 4, c one header, csharp one class, and js an ES module "
        "with its types (default: by the extension of --output, or onnx)",
    )
    add(
        "-o",
        "--output",
        type=Path,
        default=Path(),
        metavar="PATH",
        help="a file, or a folder for BEHAVIOR-STEP.onnx or BEHAVIOR.gd/.h/.cs/.js (default: .)",
    )
    add("--force", action="store_true", help="overwrite a file that exists")


def add_checkpoint_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--checkpoint",
        type=parse_wanted,
        metavar="STEP|best|last",
        help="(default: the one in the run's BEHAVIOR.onnx: the best under auto, else the last)",
    )
    add("--results-dir", type=Path, default=Path("results"), metavar="DIR", help="holds the runs")


def run(args: argparse.Namespace) -> int:
    kind = choose_format(args.format, args.output)
    checkpoints = choose_checkpoints(args.run, args.results_dir, args.checkpoint, args.behavior)
    if not checkpoints:
        raise EnvbridgeError(
            f"{args.run} holds no checkpoint of envbridge's. A run of ML-Agents' has its models "
            "beside its checkpoints already."
        )
    for name, path in write_exports(checkpoints, kind, args.output, args.force).items():
        print(printable(f"Exported {name} at step {checkpoints[name].info.step} to {path}"))
    return 0


def parse_wanted(text: str) -> Wanted:
    try:
        return "last" if text == "last" else parse_which(text)
    except EnvbridgeError:
        raise argparse.ArgumentTypeError(f"takes a step, 'best' or 'last', not {text!r}") from None
