"""Plays a Gymnasium or PettingZoo environment against a trainer."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from envbridge_client import Game
from envbridge_client.gym import check, play
from envbridge_client.transport import tls_unless_local, token_from_environment
from envbridge_protos.errors import EnvbridgeError

logger = logging.getLogger("envbridge_client.gym")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    args, unknown = parser.parse_known_args(arguments)
    # A Unity player's arguments have one dash. With two, it is one of ours, misspelled.
    if misspelled := [word for word in unknown if word.startswith("--")]:
        parser.error(f"unrecognized arguments: {' '.join(misspelled)}")
    logging.basicConfig(format="%(message)s")
    try:
        _log_to(args.log_file)
        check(args.id)  # before waiting for a trainer
        game = Game(
            args.port,
            host=args.host,
            tls=tls_unless_local(args.host, args.tls_ca, args.insecure),
            token=token_from_environment(),
            wait=args.wait,
        )
        play(args.id, game, envs=args.envs)
    except EnvbridgeError as error:
        logger.error("error: %s", error)
        return 2
    except Exception:
        logger.exception("%s failed.", args.id)  # its author needs the traceback
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m envbridge_client.gym",
        description=__doc__,
        epilog="A token is read from ENVBRIDGE_GAME_TOKEN, or else ENVBRIDGE_TOKEN.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("id", metavar="ID", help="a registered id, MODULE:ID, a PettingZoo MODULE, MODULE:FACTORY")
    add("--envs", type=int, metavar="N", help="copies in this game (default: for 16 agents)")
    add("--port", "--mlagents-port", type=int, default=5004, help="the trainer's (default: 5004)")
    add("--host", default="localhost", help="the trainer's (default: localhost)")
    add("--tls-ca", metavar="FILE", help="trust this PEM certificate, not the public authorities")
    add("--insecure", action="store_true", help="no TLS, even if the host is not local")
    add("--wait", type=float, metavar="S", help="give up if no trainer is there after S seconds")
    add("-logFile", "-logfile", dest="log_file", metavar="FILE", help="write errors here too")
    return parser


def _log_to(name: str | None) -> None:
    """A launched game's output is discarded, so its log is where errors are looked for."""
    if name is None or name == "-":
        return
    try:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        handler = logging.FileHandler(name, "w", encoding="utf-8")
    except OSError as error:
        raise EnvbridgeError(f"Cannot write the log {name}: {error.strerror}.") from None
    logging.getLogger().addHandler(handler)
