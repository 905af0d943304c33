"""The status page's routes and access checks."""

import base64
import json
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import resources
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

from grpc import StatusCode

from envbridge_protos.errors import EnvbridgeError
from envbridge_server.ports import is_loopback
from envbridge_server.security import Security, bearer_token
from envbridge_trainer.service.downloads import offered_models
from envbridge_trainer.service.errors import status_code
from envbridge_trainer.service.managed_run import ManagedRun
from envbridge_trainer.service.page import metrics
from envbridge_trainer.service.reports import plain
from envbridge_trainer.service.service import Service
from envbridge_trainer.storage.checkpoint_dir import parse_which

_FILES = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css; charset=utf-8"),
    "/page.js": ("page.js", "text/javascript; charset=utf-8"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
_ALWAYS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_TEXT = "text/plain; charset=utf-8"


class PageHandler(BaseHTTPRequestHandler):
    """Answers one request. `local` says that the page listens on loopback."""

    timeout = 30

    def __init__(self, *request: Any, service: Service, security: Security, local: bool) -> None:
        self._service, self._security, self._local = service, security, local
        super().__init__(*request)

    def do_GET(self) -> None:
        token = _token(self.headers.get("Authorization", ""))
        if self._local and not self._security.tokens and not _names_loopback(self.headers["Host"]):
            # Otherwise any web site could point its own name at 127.0.0.1, and read the page.
            self._say(HTTPStatus.FORBIDDEN, "Open this page as localhost, or set a token.")
        elif self._security.admits(token):
            self._route()
        elif self._security.knows_as_lesser(token):
            self._say(HTTPStatus.FORBIDDEN, "That is a game's token. Use the operator's.")
        else:
            challenge = {"WWW-Authenticate": 'Basic realm="envbridge"'}
            message = b"Give the service's token as the password, with any user name.\n"
            self._send(message, _TEXT, HTTPStatus.UNAUTHORIZED, challenge)

    def version_string(self) -> str:
        return "envbridge"

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, since a URL might contain a token."""

    def _route(self) -> None:
        path, _, query = self.path.partition("?")
        if path in _FILES:
            name, kind = _FILES[path]
            self._send((resources.files(__package__) / name).read_bytes(), kind)
        elif path == "/runs.json":
            runs = [_describe(run) for run in self._service.runs()]
            self._send(json.dumps(runs).encode(), "application/json")
        elif path == "/metrics":
            text = metrics.exposition([run.status() for run in self._service.runs()])
            self._send(text, metrics.CONTENT_TYPE)
        elif path == "/model":
            self._send_model({name: values[0] for name, values in parse_qs(query).items()})
        else:
            self._say(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _send_model(self, query: dict[str, str]) -> None:
        wanted = query.get("checkpoint")
        try:
            which = parse_which(wanted) if wanted and wanted != "latest" else None
        except EnvbridgeError:
            self._say(HTTPStatus.BAD_REQUEST, "Give latest, best or a step as the checkpoint.")
            return
        try:
            run = self._service.run(query.get("run", ""))
            info, name, data = run.model(query.get("behavior", ""), which)
        except EnvbridgeError as error:
            busy = status_code(error) is StatusCode.UNAVAILABLE
            self._say(HTTPStatus.SERVICE_UNAVAILABLE if busy else HTTPStatus.NOT_FOUND, str(error))
        else:
            if wanted == "latest":  # a save may have come since the page showed its step
                name = f"{name.removesuffix('.onnx')}-{info.step}.onnx"
            headers = {
                "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}",
                "Envbridge-Model": json.dumps(plain(info)),
            }
            self._send(data, "application/octet-stream", headers=headers)

    def _say(self, status: HTTPStatus, message: str) -> None:
        self._send(f"{message}\n".encode(errors="replace"), _TEXT, status)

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
        self.wfile.write(body)


def _describe(run: ManagedRun) -> dict[str, Any]:
    status, curves = run.status(), run.history.curves()
    described: dict[str, Any] = plain(status)
    for behavior in described["behaviors"]:
        behavior["curve"] = plain(curves.get(behavior["name"], []))
        behavior["models"] = []
        with suppress(EnvbridgeError):  # a newer envbridge's checkpoint must not hide all runs
            behavior["models"] = plain(offered_models(status, run.folder, behavior["name"]))
    return described


def _token(authorization: str) -> str:
    """A browser can send a token only as a password."""
    scheme, _, encoded = authorization.partition(" ")
    if scheme.lower() != "basic":
        return bearer_token(authorization)
    try:
        return base64.b64decode(encoded).decode().partition(":")[2]
    except ValueError:
        return ""


def _names_loopback(host: str | None) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
