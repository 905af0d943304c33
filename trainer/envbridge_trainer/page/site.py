"""The page's routes."""

import json
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, cast, get_args
from urllib.parse import parse_qs, quote

from pydantic_core import to_json

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.page.access import CONTROL_HEADER, Access
from envbridge_trainer.page.board import Board
from envbridge_trainer.page.source import Action, PageSource
from envbridge_trainer.results.downloads import BusyModelError
from envbridge_trainer.storage.checkpoint_dir import parse_which
from envbridge_trainer.storage.names import file_stem

_STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_FILES = {"/": _STATIC / "index.html"} | {
    f"/{path.relative_to(_STATIC).as_posix()}": path
    for path in _STATIC.rglob("*")
    if path.suffix in _TYPES
}
_ALWAYS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_TEXT = "text/plain; charset=utf-8"
_PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"


class Site:
    """What all requests share. Calling it answers one connection."""

    def __init__(self, source: PageSource, access: Access, on_poll: Callable[[], None]) -> None:
        self.source, self.access, self.on_poll = source, access, on_poll
        self.board = Board(source)

    def __call__(self, *request: Any) -> None:
        _Handler(self, *request)


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, site: Site, *request: Any) -> None:
        self._site = site
        super().__init__(*request)

    def do_GET(self) -> None:
        if not self._answers_health():
            self._answer(self._read, controls=False)

    def do_HEAD(self) -> None:
        if not self._answers_health():
            self.send_error(HTTPStatus.NOT_IMPLEMENTED)

    def do_POST(self) -> None:
        self._answer(self._control, controls=True)

    def version_string(self) -> str:
        return "envbridge"

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, since a URL might contain a token."""

    def _answers_health(self) -> bool:
        """For anyone, so it says one word."""
        healthy = self._site.source.healthy
        if healthy is None or self.path.partition("?")[0] != "/healthz":
            return False
        if healthy():
            self._say(HTTPStatus.OK, "ok")
        else:
            self._say(HTTPStatus.SERVICE_UNAVAILABLE, "stopping")
        return True

    def _answer(self, route: Callable[[str], None], controls: bool) -> None:
        path, _, query = self.path.partition("?")
        self._query = parse_qs(query)
        if denial := self._site.access.denial(self.headers, path, controls):
            self._say(*denial)
            return
        try:
            route(path)
        except EnvbridgeError as error:
            status = HTTPStatus.CONFLICT if controls else HTTPStatus.NOT_FOUND
            busy = isinstance(error, BusyModelError)
            self._say(HTTPStatus.SERVICE_UNAVAILABLE if busy else status, str(error))

    def _read(self, path: str) -> None:
        board, metrics, runs = (
            self._site.board,
            self._site.source.metrics,
            self._query.get("run", []),
        )
        if file := _FILES.get(path):
            self._send(file.read_bytes(), f"{_TYPES[file.suffix]}; charset=utf-8")
        elif path == "/runs.json":
            self._site.on_poll()
            self._send_json(board.overview())
        elif path == "/run.json":
            self._send_json(board.details(self._given("run")))
        elif path == "/curves.json":
            self._send_json(board.curves(runs, self._given("tag")))
        elif path == "/comparison.json":
            self._send_json(board.comparison(runs))
        elif path == "/episodes.json":
            self._send(board.episodes(self._given("run")), "application/json")
        elif path == "/metrics" and metrics:
            self._send(metrics(), _PROMETHEUS)
        elif path == "/model":
            self._send_model()
        else:
            self._say(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _control(self, path: str) -> None:
        if path[1:] in get_args(Action):
            self._site.board.act(self._given("run"), cast(Action, path[1:]))
            self._send_json({})
        else:
            self._say(HTTPStatus.NOT_FOUND, "There is no such action.")

    def _send_model(self) -> None:
        wanted = self._given("checkpoint")
        try:
            which = parse_which(wanted) if wanted and wanted != "latest" else None
        except EnvbridgeError:
            self._say(HTTPStatus.BAD_REQUEST, "Give latest, best or a step as the checkpoint.")
            return
        info, name, data = self._site.board.model(
            self._given("run"), self._given("behavior"), which
        )
        if wanted == "latest":  # a save may have come since the page showed its step
            name = f"{name.removesuffix('.onnx')}-{info.step}.onnx"
        run = file_stem(self._given("run").replace("/", "-"))
        headers = {
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(f'{run}-{name}')}",
            "Envbridge-Model": json.dumps(info.model_dump(exclude={"score"})),
        }
        self._send(data, "application/octet-stream", headers=headers)

    def _given(self, name: str) -> str:
        return self._query.get(name, [""])[0]

    def _send_json(self, value: object) -> None:
        self._send(to_json(value, inf_nan_mode="null", fallback=str), "application/json")

    def _say(self, status: HTTPStatus, message: str) -> None:
        # A challenge would leave the page's own request hanging, which looks like an outage.
        asks = status is HTTPStatus.UNAUTHORIZED and CONTROL_HEADER not in self.headers
        challenge = {"WWW-Authenticate": 'Basic realm="envbridge"'} if asks else None
        self._send(f"{message}\n".encode(errors="replace"), _TEXT, status, challenge)

    def _send(
        self,
        body: bytes,
        kind: str,
        status: HTTPStatus = HTTPStatus.OK,
        headers: dict[str, str] | None = None,
    ) -> None:
        self.send_response(status)
        own = {"Content-Type": kind, "Content-Length": str(len(body))}
        for name, value in (_ALWAYS | own | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
