"""Play a mock game against a trainer. On the wire it behaves as a Unity game does.

Exits with 1 if the trainer vanished or --target was missed.
"""

import argparse
import dataclasses
import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from envbridge_client.mock import SCENES, MockGame, Report, make_scene, play
from envbridge_client.mock.replay import replay
from envbridge_protos.errors import EnvbridgeError

_FRAME_SECONDS = 1 / 20
_ENDINGS = {
    "trainer": "the trainer finished",
    "disconnected": "the connection was lost",
    "recording": "the recording ended",
    "target": "it reached the target",
    "steps": "it met --steps",
    "seconds": "it met --seconds",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "scenes:\n" + "\n".join(
        f"  {name:<14} {(scene.__doc__ or name).splitlines()[0]}" for name, scene in SCENES.items()
    )
    add = parser.add_argument
    add("scene", nargs="?", metavar="SCENE", help="one of those below")
    add("--replay", metavar="FILE", help="in place of a scene, a game that `doctor --record` saved")
    add("--port", "--mlagents-port", type=int, default=5004, help="the trainer's (default: 5004)")
    add("--agents", type=int, metavar="N", help="how many play at once (default: the scene's)")
    add("--seed", type=int, help="(default: the trainer's)")
    add("--stream", action="store_true", help="use the streaming call, not Unity's unary one")
    add("--wait", type=_amount, metavar="S", help="give up if no trainer is there after S seconds")
    add("--sleep", type=_amount, default=0.0, metavar="S", help="pause S seconds after each step")
    add("--watch", action="store_true", help="draw the scene; --sleep 0.05 slows it for the eye")
    add("--json", action="store_true", help="print the report as JSON")
    add = parser.add_argument_group(
        "limits (default: play until the trainer finishes)"
    ).add_argument
    add("--steps", type=int, metavar="N", help="stop after N decisions")
    add("--seconds", type=_amount, metavar="S", help="stop after S seconds")
    add(
        "--target",
        type=float,
        nargs="?",
        const=True,
        metavar="SCORE",
        help="stop at this mean reward; without SCORE, at the scene's own target",
    )
    add = parser.add_argument_group("a Unity player's arguments, for use as a build").add_argument
    add("-nographics", action="store_true", help="turns --watch off")
    add("-batchmode", action="store_true", help="likewise")
    add("-logFile", "-logfile", dest="log_file", metavar="FILE", help="write the report here too")


def run(args: argparse.Namespace) -> int:
    if (args.scene is None) == (args.replay is None):
        raise EnvbridgeError("Give either a SCENE, of those that --help lists, or --replay FILE.")
    return _play(args) if args.replay is None else _replay(args)


def _replay(args: argparse.Namespace) -> int:
    for flag in ("agents", "seed", "steps", "seconds", "target", "watch"):
        if getattr(args, flag) is not None and getattr(args, flag) is not False:
            raise EnvbridgeError(
                f"--replay sends the whole recording as it is. Leave out --{flag}."
            )
    with _player_log(args.log_file) as log:
        report = replay(
            args.replay,
            args.port,
            stream=args.stream,
            wait=args.wait,
            on_exchange=lambda _: time.sleep(args.sleep),
        )
        text = (
            f"{report.exchanges:,} of {report.recorded:,} exchanges and {report.steps:,} steps, "
            f"until {_ENDINGS[report.ended]}. Unity would have taken every reply."
        )
        text = json.dumps(dataclasses.asdict(report)) if args.json else text
        log(text)
    print(text)
    return int(report.ended == "disconnected")


def _play(args: argparse.Namespace) -> int:
    scene = make_scene(args.scene, args.agents)
    target = scene.target if args.target is True else args.target
    with (
        _player_log(args.log_file) as log,
        _screen(args.watch and not args.nographics and not args.batchmode) as show,
    ):

        def on_step(game: MockGame) -> None:
            show(game)
            if args.sleep:
                time.sleep(args.sleep)

        log(f"Playing {scene.name} on port {args.port}.")
        report = play(
            scene,
            args.port,
            seed=args.seed,
            steps=args.steps,
            seconds=args.seconds,
            target=target,
            stream=args.stream,
            wait=args.wait,
            on_step=on_step,
        )
        text = json.dumps(dataclasses.asdict(report)) if args.json else _describe(report)
        log(text)
    print(text)
    return int(report.ended == "disconnected" or (target is not None and not report.reached))


def _amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"takes a number of seconds, not {text!r}")


def _describe(report: Report) -> str:
    lines = [
        f"{report.scene}: {report.steps:,} steps and {report.episodes:,} episodes in "
        f"{report.seconds:.1f} s, until {_ENDINGS[str(report.ended)]}."
    ]
    if report.score is not None:
        lines.append(f"Score {report.score:.3f}, {'at' if report.reached else 'short of'} target.")
    if report.wait_p50_ms is not None:
        lines.append(
            f"Replies took {report.wait_p50_ms:.2f} ms (median), {report.wait_p99_ms:.2f} ms (p99)."
        )
    return "\n".join(lines)


@contextmanager
def _player_log(name: str | None) -> Iterator[Callable[[str], None]]:
    """A launched build's output is discarded, so its errors go into its log too."""
    if name is None or name == "-":
        yield lambda line: None
        return
    try:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        file = Path(name).open("w", encoding="utf-8")  # noqa: SIM115
    except OSError as error:
        raise EnvbridgeError(f"Cannot write the log {name}: {error.strerror}.") from None
    with file:
        try:
            yield lambda line: print(line, file=file, flush=True)
        except EnvbridgeError as error:
            print(f"error: {error}", file=file)
            raise


@contextmanager
def _screen(watch: bool) -> Iterator[Callable[[MockGame], None]]:
    if not watch:
        yield lambda game: None
        return
    from rich.live import Live  # only here, so that a launched build starts sooner
    from rich.text import Text

    drawn = -math.inf
    with Live(auto_refresh=False) as live:

        def show(game: MockGame) -> None:
            nonlocal drawn
            if time.monotonic() - drawn >= _FRAME_SECONDS:
                drawn = time.monotonic()
                score = "none yet" if game.score is None else f"{game.score:.2f}"
                status = f"{game.steps:,} steps, score {score}, target {game.scene.target}"
                live.update(Text(f"{game.scene.draw()}\n{status}"), refresh=True)

        yield show
