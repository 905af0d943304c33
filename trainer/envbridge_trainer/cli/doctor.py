"""Stands in for the trainer, plays a game with random actions, and reports what it sends.

Each mistake comes with its fix. Exits with 1 if there is an error, or with --strict a warning.
"""

import argparse
import json
from contextlib import ExitStack, closing
from pathlib import Path

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.recording import RecordingWriter
from envbridge_server import Welcome
from envbridge_server.doctor import Examination, TappedBridge, describe, make_report
from envbridge_trainer.cli.game_source import add_game_flags, count, host, positive
from envbridge_trainer.run.channels import Channels
from envbridge_trainer.settings import EngineSettings
from envbridge_trainer.util.logs import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--steps", type=count, default=10_000, metavar="N", help="decisions (default: 10000)")
    add("--seconds", type=positive, default=60, metavar="S", help="at most (default: 60)")
    add("--seed", type=int, default=0, metavar="N", help="for the actions and the game")
    add("--record", type=Path, metavar="FILE", help="save it all for `envbridge mock --replay`")
    add("--strict", action="store_true", help="exit with 1 for warnings too")
    add("--json", action="store_true", help="print the report as JSON")
    add_game_flags(parser)


def run(args: argparse.Namespace) -> int:
    engine = EngineSettings(time_scale=args.time_scale) if args.time_scale else EngineSettings()
    welcome = Welcome(args.seed, side_channel=Channels(engine, ()).opening)
    with ExitStack() as cleanup:
        recording = args.record and cleanup.enter_context(closing(RecordingWriter(args.record)))
        examination = Examination(welcome, args.steps, args.seconds, recording)
        bridge = TappedBridge(examination, examination.tap, args.image_order)
        host(bridge, args, examination.over, examination.close)
    if examination.game is None and examination.refusal is None:
        raise EnvbridgeError("No game came. Start it once the doctor is listening.")
    report = make_report(examination)
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        print(*map(printable, describe(report)), sep="\n")
    if examination.recording_error:
        raise EnvbridgeError(f"{examination.recording_error} The recording stops there.")
    return int(any(args.strict or each["severity"] == "error" for each in report["findings"]))
