"""Submits, watches and controls the runs of an `envbridge serve`."""

import argparse
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import yaml
from google.protobuf.message import Message

from envbridge_client import TLS
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_server.ports import is_loopback
from envbridge_trainer.cli.table import table
from envbridge_trainer.metrics.scores import number
from envbridge_trainer.metrics.statistics import ELO_TAG, REWARD_TAG
from envbridge_trainer.metrics.status import describe_rating
from envbridge_trainer.run.network import TOKEN_VARIABLE, read_token
from envbridge_trainer.service.client import CONTROL_PORT, ControlClient
from envbridge_trainer.settings.flags import add_set_flag
from envbridge_trainer.settings.overrides import read_assignment, set_key
from envbridge_trainer.settings.reading import open_document, resolve
from envbridge_trainer.settings.saved_text import read_text
from envbridge_trainer.storage.atomic import write_atomically
from envbridge_trainer.storage.checkpoint_dir import parse_which
from envbridge_trainer.storage.names import file_stem
from envbridge_trainer.util.logs import printable

_ADDRESS_VARIABLE = "ENVBRIDGE_SERVICE"
_CA_VARIABLE = "ENVBRIDGE_TLS_CA"
_GONE = (api.Game.LEFT, api.Game.REFUSED)
_ENDED = (api.Run.FINISHED, api.Run.STOPPED, api.Run.FAILED)

Action = Callable[[ControlClient, argparse.Namespace], None]
_SHIPPED = "default: the best under auto, and otherwise the last"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, action: Action, summary: str, of_run: bool = True) -> Any:
        own = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        own.set_defaults(action=action)
        if of_run:
            own.add_argument("run_id", metavar="RUN")
        _add_connection_flags(own)
        return own.add_argument

    add = command("submit", _submit, "start a run", of_run=False)
    add("config", metavar="CONFIG", help="a YAML file here; the paths in it are the server's")
    add_set_flag(add)
    add("--run-id", help="its name (default: the config's)")
    add("--port", type=_port, help="where games join (default: the next free port)")
    add("--initialize-from", metavar="RUN", help="start from that run's weights, or serve them")
    add("--resume", action="store_true", help="go on from the run's last checkpoint")
    add("--force", action="store_true", help="overwrite the run")
    add("--inference", action="store_true", help="answer games from a checkpoint; learn nothing")
    add("--realtime", action="store_true", help="drop experience rather than hold a game")
    command("list", _list, "show all runs", of_run=False)
    command("status", _calling("GetRun"), "show a run and its games")
    command("watch", _watch, "print each summary until the run ends")
    command("pause", _calling("PauseRun"), "hold the games")
    command("resume", _calling("ResumeRun"), "go on after a pause, a stop or a failure")
    add = command("stop", _calling("StopRun", "quit_games"), "save and close the run's port")
    add("--quit-games", action="store_true", help="tell the games to quit, not to wait")
    command("checkpoint", _calling("SaveCheckpoint"), "save now")
    add = command("switch", _switch, "serve another checkpoint, in inference mode")
    add("checkpoint", nargs="?", metavar="STEP|best|last", help=_SHIPPED)
    add = command("set", _calling("SetParameter", "name", "value"), "pin an environment parameter")
    add("name", metavar="NAME")
    add("value", type=float, metavar="VALUE")
    add = command("download", _download, "fetch a model, and say which one it is")
    add("behavior", nargs="?", metavar="BEHAVIOR", help="needed if there are several")
    add("--checkpoint", metavar="STEP|best|last", help=_SHIPPED)
    add("--save", action="store_true", help="save a checkpoint first, and fetch that")
    add("-o", "--output", default=".", metavar="PATH", help="a file or a folder (default: here)")


def run(args: argparse.Namespace) -> int:
    match = re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(?::([0-9]{1,5}))?", args.service)
    if not match:
        raise EnvbridgeError(f"{args.service!r} is not HOST:PORT. Write it as example.com:5003.")
    local = is_loopback(match[1])
    encrypted = not args.insecure and (args.tls_ca or not local)
    credentials = TLS(args.tls_ca).credentials() if encrypted else None
    address = f"{match[1]}:{match[2] or CONTROL_PORT}"
    token = read_token(args.token_file)
    with closing(ControlClient(address, credentials, token, use_proxy=not local)) as client:
        try:
            args.action(client, args)
        except UnicodeEncodeError:
            raise EnvbridgeError("An argument is not valid text. Type it again.") from None
    return 0


def _add_connection_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, one value a line")
    add = parser.add_argument_group("connection").add_argument
    add(
        "--service",
        default=os.environ.get(_ADDRESS_VARIABLE) or "localhost",
        metavar="HOST[:PORT]",
        help=f"the control API (default: ${_ADDRESS_VARIABLE}, or localhost:{CONTROL_PORT})",
    )
    add(
        "--tls-ca",
        default=os.environ.get(_CA_VARIABLE) or None,
        metavar="FILE",
        help=f"trust this PEM certificate, not the public authorities (default: ${_CA_VARIABLE})",
    )
    add("--token-file", metavar="FILE", help=f"holds the token (default: ${TOKEN_VARIABLE})")
    add("--insecure", action="store_true", help="no TLS: the network can read the token")


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) <= 65535):
        raise argparse.ArgumentTypeError(f"needs a number up to 65535, not {text!r}")
    return int(text)


def _calling(method: str, *fields: str) -> Action:
    def action(client: ControlClient, args: argparse.Namespace) -> None:
        given = {name: getattr(args, name) for name in ("run_id", *fields)}
        _show_run(client.call(method, **given), args)

    return action


def _submit(client: ControlClient, args: argparse.Namespace) -> None:
    document = open_document(args.config)
    for assignment in args.set or ():
        set_key(document, *read_assignment(assignment))
    resolve(document)  # here, so that its warnings reach the user and name the file
    text = yaml.safe_dump(document.data) if args.set else read_text(Path(args.config))
    names = ("run_id", "port", "initialize_from", "resume", "force", "inference", "realtime")
    given = {name: getattr(args, name) for name in names}
    _show_run(client.call("SubmitRun", config=text, **given), args)


def _list(client: ControlClient, args: argparse.Namespace) -> None:
    runs = client.call("ListRuns").runs
    _show(runs, _runs_table(runs) if runs else ["No runs. Start one with `submit`."], args)


def _watch(client: ControlClient, args: argparse.Namespace) -> None:
    for metrics in client.stream("WatchMetrics", run_id=args.run_id):
        reward = metrics.scalars.get(REWARD_TAG)
        outcome = "No episode was completed" if reward is None else f"Mean Reward: {reward:0.3f}"
        if ELO_TAG in metrics.scalars:
            outcome += f". ELO: {metrics.scalars[ELO_TAG]:0.3f}"
        _show(metrics, [f"{metrics.behavior}. Step: {metrics.step}. {outcome}."], args)


def _switch(client: ControlClient, args: argparse.Namespace) -> None:
    # The service takes the last checkpoint up to a step.
    choice = {"step": 2**63} if args.checkpoint == "last" else _checkpoint_fields(args.checkpoint)
    _show_run(client.call("SwitchCheckpoint", run_id=args.run_id, **choice), args)


def _checkpoint_fields(checkpoint: str | None) -> dict[str, object]:
    if checkpoint is None or checkpoint == "last":
        return {}
    which = parse_which(checkpoint)
    return {"best": True} if which == "best" else {"step": which}


def _download(client: ControlClient, args: argparse.Namespace) -> None:
    choice = _checkpoint_fields(args.checkpoint)
    if args.save and choice:
        raise EnvbridgeError("--save fetches the checkpoint that it saves. Leave out --checkpoint.")
    if args.save and client.call("GetRun", run_id=args.run_id).state not in _ENDED:
        client.call("SaveCheckpoint", run_id=args.run_id)
    fetch = partial(client.stream, "DownloadModel", run_id=args.run_id, behavior=args.behavior)
    chunks = list(fetch(**choice))
    if not chunks[0].HasField("info"):  # an older service, which ignores --checkpoint
        raise EnvbridgeError("The service does not say which model it gave. Upgrade its envbridge.")
    name = chunks[0].file_name
    if not (args.checkpoint or args.save or chunks[0].info.shipped):
        chunks = list(fetch(best=True))
    path, data = Path(args.output), b"".join(chunk.data for chunk in chunks)
    if path.is_dir() or args.output.endswith(("/", os.sep)):
        # The server chose the name, so it is made safe again here.
        path /= f"{file_stem(unquote(name.removesuffix('.onnx')))}.onnx"
    try:
        write_atomically(path, data)
    except OSError as error:
        raise EnvbridgeError(f"Cannot write {path}: {error.strerror}. Give another -o.") from None
    info = chunks[0].info
    lines = [f"Saved {path}, {len(data):,} bytes.", *_model_lines(info, args.save)]
    _show({"path": str(path), "bytes": len(data), **_plain(info)}, lines, args)


def _model_lines(info: api.ModelInfo, just_saved: bool) -> Iterator[str]:
    kind = "the best" if info.best else "the latest" if info.latest else "an earlier"
    yield f"It is {kind} checkpoint of {info.behavior}, from step {info.step:,}."
    if info.HasField("elo"):
        yield f"It was rated {_score(info)}."
    elif score := _score(info):
        yield f"It scored {score} over {info.score_basis or 'recent episodes'}."
    if info.latest and (info.score_basis or info.elo_margin) and not info.shipped:
        yield "The model to ship is the best one. For that, use --checkpoint best."
    if info.steps_behind and not just_saved:
        advice = " While a run trains, --save fetches its current weights." * info.latest
        yield f"Training went {info.steps_behind:,} steps further.{advice}"
    if info.HasField("served_step") and info.served_step != info.step:
        yield f"The run serves another. For that one, use --checkpoint {info.served_step}."


def _score(scored: api.Behavior | api.ModelInfo) -> str:
    if scored.HasField("elo"):
        return describe_rating(scored.elo, scored.elo_margin)
    if not scored.HasField("mean_reward"):
        return ""
    margin = f" ± {number(scored.score_margin, 2)}" * scored.HasField("score_margin")
    return number(scored.mean_reward) + margin


def _plain(value: Any) -> Any:
    """For JSON. Unlike protobuf's own mapping, it has every field, and steps are numbers."""
    if isinstance(value, Message):
        fields = {}
        for field in value.DESCRIPTOR.fields:
            item = getattr(value, field.name)
            if field.enum_type:
                item = field.enum_type.values_by_number[item].name.lower()
            absent = field.containing_oneof and not value.HasField(field.name)
            fields[field.name] = None if absent else _plain(item)
        return fields
    if isinstance(value, Mapping):
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _show(value: object, lines: Iterable[str], args: argparse.Namespace) -> None:
    text = json.dumps(_plain(value)) if args.json else "\n".join(map(printable, lines))
    print(text, flush=True)


def _show_run(run: api.Run, args: argparse.Namespace) -> None:
    lines = list(_runs_table([run]))
    lines += [f"{name} is in the lesson {lesson}." for name, lesson in run.lessons.items()]
    lines += [f"{name} is pinned to {value:g}." for name, value in run.parameters.items()]
    if run.realtime:
        lines.append(f"Dropped steps: {sum(each.dropped_steps for each in run.behaviors):,}.")
    if run.error:
        lines.append(f"Last error: {run.error}")
    if run.games:
        fields = ("id", "state", "peer", "exchanges", "error")
        rows = [[game[field] for field in fields] for game in _plain(run.games)]
        lines += ["", *table(["GAME", "STATE", "ADDRESS", "EXCHANGES", "ERROR"], rows)]
    _show(run, lines, args)


def _runs_table(runs: Iterable[api.Run]) -> Iterator[str]:
    rows = []
    for run in runs:
        games = sum(game.state not in _GONE for game in run.games)
        start = [run.run_id, api.Run.State.Name(run.state).lower(), str(run.port), games]
        for each in run.behaviors:
            saved = each.checkpoint_step if each.HasField("checkpoint_step") else None
            score = _score(each), each.score_basis
            rows.append([*start, each.name, each.step, *score, each.steps_per_second, saved])
        if not run.behaviors:
            rows.append([*start, *[None] * 6])
    headings = ["RUN", "STATE", "PORT", "GAMES", "BEHAVIOR", "STEP", "SCORE", "OVER", "STEPS/S"]
    return table([*headings, "CHECKPOINT"], rows)
