"""Prints the settings that a config resolves to, or says where it is wrong and exits with 2.

It takes the same overrides as `envbridge train`. Warnings go to standard error.
"""

import argparse
import json
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

from envbridge_trainer.settings import (
    ConfigError,
    GAILSettings,
    RunSettings,
    add_flags,
    dump_config,
    read_settings,
)
from envbridge_trainer.settings.dumping import as_plain
from envbridge_trainer.settings.review import all_behaviors

logger = logging.getLogger(__name__)

_BUILD_SUFFIXES = ("", ".exe", ".app", ".x86_64", ".x86")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of YAML")


def run(args: argparse.Namespace) -> int:
    if args.config is None:
        raise ConfigError("Name the file to check: envbridge check CONFIG")
    settings = read_settings(args.config, vars(args))
    for key, path in _missing_files(settings):
        logger.warning("%s: '%s' was not found.", key, path)
    text = json.dumps(as_plain(settings), indent=2) + "\n" if args.json else dump_config(settings)
    sys.stdout.write(text)
    return 0


def _missing_files(settings: RunSettings) -> Iterator[tuple[str, str]]:
    """Only a warning, since the config may be meant for another machine."""
    if build := settings.env_settings.env_path:
        stem = (
            build.removesuffix(Path(build).suffix) if build.endswith(_BUILD_SUFFIXES[1:]) else build
        )
        if not any(_exists(stem + suffix) for suffix in _BUILD_SUFFIXES):
            yield "env_settings.env_path", build
    for section, behavior in all_behaviors(settings):
        paths = {}
        if isinstance(gail := behavior.reward_signals.get("gail"), GAILSettings):
            paths["reward_signals.gail.demo_path"] = gail.demo_path
        if behavior.behavioral_cloning is not None:
            paths["behavioral_cloning.demo_path"] = behavior.behavioral_cloning.demo_path
        if behavior.demo_path:
            paths["demo_path"] = behavior.demo_path
        # With initialize_from, init_path may name a file inside that run.
        if behavior.init_path and not settings.checkpoint_settings.initialize_from:
            paths["init_path"] = behavior.init_path
        for key, path in paths.items():
            if not _exists(path):
                yield ".".join((*section, key)), path


def _exists(path: str) -> bool:
    try:
        return Path(path).exists()
    except OSError:  # Too long, or in a folder that we may not read.
        return False
