"""The `envbridge` command. Each subcommand is a module with `add_arguments` and `run`."""

from envbridge_trainer.cli.main import main

__all__ = ["main"]
