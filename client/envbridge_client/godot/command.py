"""Carries Godot RL Agents games on this machine to a trainer, which may be on another.

If the trainer restarts or the link drops, the games pause and then carry on.
"""

import argparse
import logging
import time
from collections.abc import Callable, Sequence

from envbridge_client import Game
from envbridge_client.godot import EDITOR_PORT, Adapter
from envbridge_client.transport import Transport, is_local, tls_unless_local, token_from_environment
from envbridge_protos.errors import EnvbridgeError

logger = logging.getLogger("envbridge_client.godot")


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    try:
        with Adapter(_connector(args), args.port) as adapter:
            logger.info("Listening on port %d. Games go to %s.", adapter.port, args.address)
            while True:
                time.sleep(1)
    except EnvbridgeError as error:
        logger.error("error: %s", error)
        return 2
    except KeyboardInterrupt:
        return 0


def _connector(args: argparse.Namespace) -> Callable[[], Game]:
    host, _, digits = args.address.rpartition(":")
    port = int(digits) if digits.isdecimal() and len(digits) <= 5 else 0
    if not host or "/" in host or not 0 < port < 65536:
        raise EnvbridgeError(
            f"{args.address!r} is not HOST:PORT. Write it as trainer.example.com:5004."
        )
    if is_local(host) and port == args.port:
        raise EnvbridgeError(f"The adapter would call itself on {port}. Give the trainer's port.")
    tls, token = tls_unless_local(host, args.tls_ca, args.insecure), token_from_environment()
    Transport(args.address, tls=tls, token=token).close()  # finds a bad file or token, unconnected
    return lambda: Game(port, host=host, tls=tls, token=token, reconnect=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m envbridge_client.godot",
        description=__doc__,
        epilog="A token is read from ENVBRIDGE_GAME_TOKEN, or else ENVBRIDGE_TOKEN.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("address", metavar="HOST:PORT", help="the run's game port; TLS is used unless it is local")
    add("--port", type=int, default=EDITOR_PORT, help=f"where games join (default: {EDITOR_PORT})")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--tls-ca", metavar="FILE", help="trust this PEM certificate, not the public authorities")
    add("--insecure", action="store_true", help="no TLS: the network can read the token")
    return parser
