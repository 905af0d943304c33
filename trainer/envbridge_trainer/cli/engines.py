"""The engines that `train` starts something for: Gymnasium's player and Godot's adapter."""

import argparse
import sys

from envbridge_protos.errors import EnvbridgeError
from envbridge_server.builds import BuildOptions
from envbridge_trainer.run.engine import Engine
from envbridge_trainer.settings import EnvSettings, RunSettings, from_flags


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group("other engines")
    add = flags.add_mutually_exclusive_group().add_argument
    add("--gym", metavar="ID", help="train a Gymnasium or PettingZoo environment")
    flags.add_argument(
        "--gym-envs",
        type=int,
        metavar="N",
        help="copies of it in each of the --num-envs processes (default: 1)",
    )


def settings_and_engine(args: argparse.Namespace) -> tuple[RunSettings, Engine]:
    if args.gym is not None:
        return _for_gym(args)
    if args.gym_envs is not None:
        raise EnvbridgeError("--gym-envs counts the copies of an environment. Name it with --gym.")
    return from_flags(args), Engine()


class GymEngine(Engine):
    output_is_log = True

    def __init__(self, env_id: str, copies: int) -> None:
        self._id, self._copies = env_id, copies

    def program(self, env: EnvSettings) -> str:
        return sys.executable

    def title(self, env: EnvSettings) -> str:
        return self._id

    def arguments(self, options: BuildOptions, worker: int, port: int) -> list[str]:
        player = ["-u", "-m", "envbridge_client.gym", self._id]
        return [*player, f"--envs={self._copies}", f"--port={port}", *options.arguments]


def _for_gym(args: argparse.Namespace) -> tuple[RunSettings, Engine]:
    from envbridge_client.gym import check

    copies = 1 if args.gym_envs is None else args.gym_envs
    if copies < 1:
        raise EnvbridgeError(f"--gym-envs must be 1 or more, not {copies}.")
    if args.env_path is not None:
        raise EnvbridgeError("--gym and --env each name the game to launch. Give one of them.")
    # A build for --num-envs to count, though not one to write into the run's configuration.
    settings = from_flags(argparse.Namespace(**vars(args) | {"env_path": sys.executable}))
    check(args.gym)
    return _on_free_ports(settings, env_path=None), GymEngine(args.gym, copies)


def _on_free_ports(settings: RunSettings, **changes: object) -> RunSettings:
    """Only Unity's users expect 5005, and free ports let several runs share a machine."""
    env = settings.env_settings
    if "base_port" not in env.model_fields_set:
        changes["base_port"] = 0
    return settings.model_copy(update={"env_settings": env.model_copy(update=changes)})
