"""Submits, watches and controls the runs of an `envbridge serve`."""

import argparse
import os
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from envbridge_client import TLS
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_server.ports import is_loopback
from envbridge_trainer.cli.runs_output import model_lines, plain, runs_table, show, show_run
from envbridge_trainer.export.files import SUFFIXES, choose_format, write_exports
from envbridge_trainer.metrics.statistics import ELO_TAG, REWARD_TAG
from envbridge_trainer.run.network import TOKEN_VARIABLE, read_token
from envbridge_trainer.service.client import CONTROL_PORT, ControlClient
from envbridge_trainer.service.recordings import (
    KEY,
    chunks_of,
    on_this_machine,
    sections_with_recordings,
)
from envbridge_trainer.service.transfer import receive_run
from envbridge_trainer.settings.flags import (
    START_FLAGS,
    add_flags,
    as_assignments,
    overridden,
)
from envbridge_trainer.settings.reading import resolve
from envbridge_trainer.settings.saved_text import read_text
from envbridge_trainer.storage.atomic import write_atomically
from envbridge_trainer.storage.checkpoint import DamagedCheckpointError, read_checkpoint
from envbridge_trainer.storage.checkpoint_dir import parse_which
from envbridge_trainer.storage.names import file_stem, run_path
from envbridge_trainer.util.logs import printable

_ADDRESS_VARIABLE = "ENVBRIDGE_SERVICE"
_CA_VARIABLE = "ENVBRIDGE_TLS_CA"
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

    add = command("submit", _submit, "start a run, as train would", of_run=False)
    add_flags(commands.choices["submit"])
    add("--port", type=_port, help="where games join (default: the next free port)")
    add("--no-upload", action="store_true", help="the recordings' paths are the server's")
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
    add = command("logs", _logs, "print the run's log")
    add("-f", "--follow", action="store_true", help="go on with each new line, until the run ends")
    add("-n", "--tail", type=_count, metavar="N", help="begin with only the last N lines")
    add = command("delete", _delete, "remove a run that has ended, with all of its files")
    add("-y", "--yes", action="store_true", help="do not ask")
    add = command("download", _download, "fetch a model in any format, or the whole run")
    add("behavior", nargs="?", metavar="BEHAVIOR", help="needed if there are several")
    add("--checkpoint", metavar="STEP|best|last", help=_SHIPPED)
    add("--save", action="store_true", help="save a checkpoint first, and fetch that")
    add("--format", choices=SUFFIXES, help="as for export (default: by --output, or onnx)")
    add("--whole", action="store_true", help="the run's folder, for export, eval, match and ui")
    add("--replay", action="store_true", help="with --whole: its replay buffers too, to resume it")
    add(
        "-o",
        "--output",
        metavar="PATH",
        help="a file or a folder (default: here); with --whole, the results folder (results)",
    )
    add("--force", action="store_true", help="overwrite a source file or a run that exists")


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


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"needs a number of 0 or more, not {text!r}")
    return min(int(text), 2**32 - 1)


def _calling(method: str, *fields: str) -> Action:
    def action(client: ControlClient, args: argparse.Namespace) -> None:
        given = {name: getattr(args, name) for name in ("run_id", *fields)}
        show_run(client.call(method, **given), args)

    return action


def _submit(client: ControlClient, args: argparse.Namespace) -> None:
    if args.results_dir:
        raise EnvbridgeError("The service chooses where its runs are. Leave out --results-dir.")
    document = overridden(args.config, vars(args))
    if args.config or not (args.resume or args.resume_from or args.inference):
        resolve(document)  # here, so that its warnings reach the user
    names = (*START_FLAGS, "port", "realtime")
    fields = {name: getattr(args, name) for name in names}
    fields["set"] = as_assignments(vars(args) | dict.fromkeys(START_FLAGS))
    if args.config:
        fields |= {"config": read_text(Path(args.config)), "config_name": args.config}
    # In a config, a path that is not on this machine is the server's.
    paths = dict.fromkeys(section[KEY] for section in sections_with_recordings(document.data))
    here = [path for path in paths if path == args.demos or _exists(on_this_machine(path))]
    try:
        chunks = [] if args.no_upload else [chunk for path in here for chunk in chunks_of(path)]
    except (EnvbridgeError, OSError) as error:
        raise EnvbridgeError(f"{error} If the path is the server's, add --no-upload.") from None
    # A service from before these would ignore `set`, and refuses this method.
    if chunks or fields["set"] or not args.config:
        chunks.append(api.SubmitChunk(run=fields))
        show_run(client.upload("SubmitRunWithRecordings", chunks), args)
    else:
        show_run(client.call("SubmitRun", **fields), args)


def _exists(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return path.exists()
    return False


def _logs(client: ControlClient, args: argparse.Namespace) -> None:
    for chunk in client.stream("ReadLog", run_id=args.run_id, follow=args.follow, tail=args.tail):
        for line in chunk.text.splitlines():
            show(line, [line], args)


def _delete(client: ControlClient, args: argparse.Namespace) -> None:
    if not args.yes:
        found = client.call("GetRun", run_id=args.run_id)
        if found.state not in _ENDED:
            raise EnvbridgeError(f"{found.run_id} is active. Stop it first.")
        _confirm(found, args.service)
    reply = client.call("DeleteRun", run_id=args.run_id)
    rest = " and its folder." if reply.removed_folder else ". It had no folder of its own."
    show(reply, [f"Deleted {args.run_id}{rest}"], args)


def _confirm(found: api.Run, service: str) -> None:
    question = f"Delete {found.run_id} on {service}, with its own checkpoints and models? [y/N] "
    print(*map(printable, [*runs_table([found]), question]), sep="\n", end="", file=sys.stderr)
    sys.stderr.flush()
    answer = sys.stdin.readline() if sys.stdin else ""
    if answer.strip().lower() not in ("y", "yes"):
        print(end="" if answer else "\n", file=sys.stderr)
        raise EnvbridgeError("Nothing was deleted." + " In a script, add --yes." * (not answer))


def _list(client: ControlClient, args: argparse.Namespace) -> None:
    runs = client.call("ListRuns").runs
    show(runs, runs_table(runs) if runs else ["No runs. Start one with `submit`."], args)


def _watch(client: ControlClient, args: argparse.Namespace) -> None:
    for metrics in client.stream("WatchMetrics", run_id=args.run_id):
        reward = metrics.scalars.get(REWARD_TAG)
        outcome = "No episode was completed" if reward is None else f"Mean Reward: {reward:0.3f}"
        if ELO_TAG in metrics.scalars:
            outcome += f". ELO: {metrics.scalars[ELO_TAG]:0.3f}"
        show(metrics, [f"{metrics.behavior}. Step: {metrics.step}. {outcome}."], args)


def _switch(client: ControlClient, args: argparse.Namespace) -> None:
    # The service takes the last checkpoint up to a step.
    choice = {"step": 2**63} if args.checkpoint == "last" else _checkpoint_fields(args.checkpoint)
    show_run(client.call("SwitchCheckpoint", run_id=args.run_id, **choice), args)


def _checkpoint_fields(checkpoint: str | None) -> dict[str, object]:
    if checkpoint is None or checkpoint == "last":
        return {}
    which = parse_which(checkpoint)
    return {"best": True} if which == "best" else {"step": which}


def _download(client: ControlClient, args: argparse.Namespace) -> None:
    if args.whole and (args.behavior or args.checkpoint or args.format):
        raise EnvbridgeError(
            "--whole fetches every behavior and checkpoint. Choose one afterwards, with "
            "`envbridge export`."
        )
    if args.replay and not args.whole:
        raise EnvbridgeError("--replay adds to --whole. Give that too.")
    choice = _checkpoint_fields(args.checkpoint)
    if args.save and choice:
        raise EnvbridgeError("--save fetches the checkpoint that it saves. Leave out --checkpoint.")
    output = args.output or ("results" if args.whole else ".")
    is_folder = args.whole or Path(output).is_dir() or output.endswith(("/", os.sep))
    kind = (args.format or "onnx") if is_folder else choose_format(args.format, Path(output))
    if args.save and client.call("GetRun", run_id=args.run_id).state not in _ENDED:
        client.call("SaveCheckpoint", run_id=args.run_id)
    if args.whole:
        _download_run(client, args, run_path(output, args.run_id))
        return
    fetch = partial(client.stream, "DownloadModel", run_id=args.run_id, behavior=args.behavior)
    fetch = partial(fetch, as_checkpoint=kind != "onnx")
    chunks = list(fetch(**choice))
    name = chunks[0].file_name
    # An older service ignores --checkpoint, or gives ONNX in place of a checkpoint.
    if not chunks[0].HasField("info") or (kind != "onnx" and name.endswith(".onnx")):
        raise EnvbridgeError("The service is too old for this download. Upgrade its envbridge.")
    if not (args.checkpoint or args.save or chunks[0].info.shipped):
        chunks = list(fetch(best=True))
    path, data, info = Path(output), b"".join(chunk.data for chunk in chunks), chunks[0].info
    try:
        if is_folder:
            path.mkdir(parents=True, exist_ok=True)
        if kind != "onnx":
            path = _export(data, kind, path, args.force)
        else:
            if is_folder:  # the server chose the name, so it is made safe again here
                path /= f"{file_stem(unquote(name.removesuffix('.onnx')))}.onnx"
            write_atomically(path, data)
    except OSError as error:
        raise EnvbridgeError(f"Cannot write {path}: {error.strerror}. Give another -o.") from None
    size = path.stat().st_size
    lines = [f"Saved {path}, {size:,} bytes.", *model_lines(info, args.save)]
    show({"path": str(path), "bytes": size, **plain(info)}, lines, args)


def _export(data: bytes, kind: str, output: Path, force: bool) -> Path:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "download.safetensors")).write_bytes(data)
        try:
            checkpoint = read_checkpoint(file)
        except DamagedCheckpointError:
            raise EnvbridgeError("That checkpoint is damaged. Give another --checkpoint.") from None
        (path,) = write_exports(
            {checkpoint.info.behavior: checkpoint}, kind, output, force
        ).values()
    return path


def _download_run(client: ControlClient, args: argparse.Namespace, target: Path) -> None:
    chunks = client.stream("DownloadRun", run_id=args.run_id, replay=args.replay)
    files, size = receive_run(chunks, target, args.force)
    lines = [f"Saved {target}: {files:,} files, {size:,} bytes."]
    show({"path": str(target), "files": files, "bytes": size}, lines, args)
