"""Stays up and holds several runs, with a control API and a status page.

With CONFIG it starts that run. Add others with `envbridge runs submit`. After a restart, the runs
that were going resume by themselves.
"""

import argparse
import logging
import threading
from contextlib import ExitStack
from pathlib import Path

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.cli.network_flags import add_network_flags
from envbridge_trainer.cli.signals import stopping_on_signals
from envbridge_trainer.cli.train import add_checkpoint_minutes
from envbridge_trainer.engines.engine import EDITOR_PORT
from envbridge_trainer.page.server import PageServer
from envbridge_trainer.run.network import NetworkFlags
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.service.client import CONTROL_PORT
from envbridge_trainer.service.confinement import Allowances
from envbridge_trainer.service.control import ControlServer
from envbridge_trainer.service.service import Service, ServiceOptions
from envbridge_trainer.settings import RunSettings, add_flags, read_settings
from envbridge_trainer.settings.flags import given_flags
from envbridge_trainer.util.logs import show_logs

log = logging.getLogger(__name__)

_HTTP_PORT = 5002


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser)
    add = parser.add_argument_group("the service").add_argument
    for flag, default, meaning in (
        ("--port", EDITOR_PORT, "where CONFIG's games join; other runs take the next free ports"),
        ("--control-port", CONTROL_PORT, "of the control API"),
        ("--http-port", _HTTP_PORT, "of the status page, /metrics and /healthz"),
        ("--max-runs", ServiceOptions.most_runs, "how many may be going at once"),
        ("--max-upload-mb", ServiceOptions.most_upload_megabytes, "of recordings, with one run"),
    ):
        add(flag, type=int, default=default, metavar="N", help=f"{meaning} (default: {default})")
    add_checkpoint_minutes(add)
    add("--log-format", choices=("text", "json"), default="text", help="json is one object a line")
    add("--realtime", action="store_true", help="never hold CONFIG's games for the learner")
    add = parser.add_argument_group("what a submitted config may use").add_argument
    for flag, meaning in (
        ("--allow-files", "checkpoints and demonstrations in this folder, beside the results"),
        ("--allow-builds", "any program in this folder, as its env_path"),
    ):
        add(flag, action="append", default=[], metavar="DIR", help=f"{meaning}; may be repeated")
    add(
        "--allow-env-args", action="store_true", help="env_args, with which a build may do anything"
    )
    add_network_flags(parser)


def run(args: argparse.Namespace) -> int:
    as_json = args.log_format == "json"
    show_logs("stdout", bool(args.debug), as_json)
    try:
        _serve(args)
    except EnvbridgeError as error:
        if not as_json:
            raise
        log.error("%s", str(error))
        return 2
    return 0


def _serve(args: argparse.Namespace) -> None:
    settings = read_settings(args.config, vars(args))
    of_a_run = [flag for flag in given_flags(vars(args)) if flag != "--results-dir"]
    of_a_run += [f"--{name}" for name in ("realtime", "deterministic") if getattr(args, name)]
    if args.config is None and of_a_run:
        raise EnvbridgeError(
            f"{', '.join(of_a_run)}: such flags describe a run. Give its CONFIG too."
        )
    network = NetworkFlags.model_validate(vars(args))
    security, tls = network.control_security(), network.tls_context()
    service = Service(_options(args, settings, network))
    stopped = threading.Event()
    with stopping_on_signals(lambda _: stopped.set()), ExitStack() as cleanup:
        control = ControlServer(service, args.control_port, args.host, security)
        cleanup.callback(control.stop)
        page = PageServer(service.page_source(), args.http_port, args.host, security, tls)
        cleanup.callback(page.stop)
        with service.running(settings if args.config else None, args.realtime):
            control.start()
            page.start()
            host = str(args.host or "localhost").strip("[]")
            host = f"[{host}]" if ":" in host else host
            log.info("The control API is on %s:%d.", host, control.port)
            log.info("The status page is at %s", page.url)
            while not stopped.wait(0.5):  # on Windows, Ctrl-C cannot end an endless wait
                pass
            log.info("Saving the runs. They resume when the service starts again.")
            control.report_stopping()


def _options(
    args: argparse.Namespace, settings: RunSettings, network: NetworkFlags
) -> ServiceOptions:
    if args.max_runs < 1:
        raise EnvbridgeError("--max-runs must be 1 or more.")
    if args.max_upload_mb < 0:
        raise EnvbridgeError("--max-upload-mb must be 0 or more.")
    if not (args.port == 0 or 1024 <= args.port <= 65535):
        raise EnvbridgeError("--port must be from 1024 to 65535, or 0 for any free one.")
    allowed = Allowances(
        Path(settings.checkpoint_settings.results_dir).resolve(),
        files=[_folder(name, "--allow-files") for name in args.allow_files],
        builds=[_folder(name, "--allow-builds") for name in args.allow_builds],
        env_args=args.allow_env_args,
        limits=settings.limits,
    )
    games = RunOptions(
        host=network.host,
        security=network.game_security(),
        checkpoint_seconds=60 * args.checkpoint_minutes,
        logs_progress=True,
    )
    return ServiceOptions(allowed, games, args.port, args.max_runs, args.max_upload_mb)


def _folder(name: str, flag: str) -> Path:
    if not (name and Path(name).is_dir()):
        raise EnvbridgeError(f"{flag} needs a folder, and {name!r} is none.")
    return Path(name).resolve()
