"""Finds the subcommand, and turns errors meant for the user into one message."""

import io
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from envbridge_client.interrupts import run_command
from envbridge_trainer.util.dlls import dll_advice

# Everything else is imported inside `run_command`, where Ctrl-C shows no traceback.
if TYPE_CHECKING:
    import argparse

# A command's module is imported only when it is asked for, so that --help stays instant.
COMMANDS = {
    "demo": "train a mock game, to see it all work",
    "train": "train the games that connect; takes mlagents-learn's flags and YAML",
    "check": "print a config's resolved settings, or what is wrong with it",
    "ui": "show the runs of a results folder in the browser",
    "compare": "print the scores of runs and the settings that differ; or list the runs",
    "tune": "search for better settings, and write them to a config",
    "eval": "play a run or an ONNX file against a game, and report its reward",
    "match": "play runs, checkpoints and models against each other in a game",
    "levels": "export an agent as easy, medium and hard, measured in the game",
    "export": "write a run's checkpoint as an ONNX model",
    "clone": "train a policy from recordings, with no training game",
    "inspect": "describe a recording, a checkpoint or an ONNX model",
    "push": "upload a run to the Hugging Face Hub",
    "pull": "download a run from the Hugging Face Hub",
    "serve": "stay up as a service that holds several runs",
    "runs": "submit, watch and control a service's runs",
    "relay": "carry games on this machine to a remote trainer",
    "doctor": "stand in for the trainer, and report what a game sends",
    "mock": "play a mock game against a trainer",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status. Without `argv`, it is the whole program."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        return run_command(partial(_load, arguments, argv is None), owns_process=argv is None)
    except (ImportError, OSError) as error:
        if not (advice := dll_advice(error)):
            raise
        print("error:", advice, file=sys.stderr)
        return 2


def _load(arguments: list[str], owns_process: bool) -> Callable[[], int]:
    import argparse
    import importlib

    if owns_process and arguments[:1] in (["train"], ["demo"]):
        from envbridge_trainer.learner import process
        from envbridge_trainer.util.child import prestart

        prestart(process.__name__, process.environment())

    from envbridge_protos.errors import EnvbridgeError
    from envbridge_trainer.util.logs import printable, show_logs

    for stream in (sys.stdout, sys.stderr):
        # A Windows pipe may lack the characters of a behavior's name.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    overview = _overview()
    if not arguments:
        overview.print_help()
        return lambda: 0
    name = overview.parse_args(arguments[:1]).command
    command = importlib.import_module(f"envbridge_trainer.cli.{name}")
    parser = argparse.ArgumentParser(prog=f"envbridge {name}", description=command.__doc__)
    command.add_arguments(parser)
    parser.set_defaults(typed=arguments[1:])
    show_logs("stderr")

    def run() -> int:
        try:
            return int(command.run(parser.parse_args(arguments[1:])))
        except EnvbridgeError as error:
            lines = map(printable, str(error).split("\n"))
            print("error:", "\n".join(lines), file=sys.stderr)
            return 2
        except BrokenPipeError:  # whoever read the output, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
            return 0 if name == "runs" else 1  # `runs watch` is meant to be ended in this way

    return run


def _overview() -> "argparse.ArgumentParser":
    import argparse
    from importlib.metadata import version

    parser = argparse.ArgumentParser(
        prog="envbridge",
        description="Train game agents over gRPC.",
        epilog="Run `envbridge COMMAND --help` for a command's flags.",
    )
    parser.add_argument("--version", action="version", version=f"envbridge {version('envbridge')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser
