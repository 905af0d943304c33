"""A real `envbridge serve`, with TLS and both tokens, and games to play against it."""

import os
import re
import ssl
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress

import psutil
import trustme
import yaml

from envbridge_client import TLS
from envbridge_client.mock import MockGame
from envbridge_client.mock.scenes import make_scene
from envbridge_trainer.cli import main
from envbridge_trainer.service.client import ControlClient
from tests.support import wait_until

TOKEN, GAME_TOKEN = "the-operators-secret", "the-games-secret"
BEHAVIOR = make_scene("continuous").behavior


def config(**changes):
    settings = make_scene("continuous").config | {"max_steps": 10**9, "summary_freq": 500}
    return yaml.safe_dump({"default_settings": settings | changes})


def write_certificates(folder):
    """Gives the paths of the authority, the certificate and its key."""
    authority = trustme.CA()
    issued = authority.issue_cert("localhost", "127.0.0.1")
    paths = [str(folder / name) for name in ("ca.pem", "cert.pem", "key.pem")]
    blobs = (authority.cert_pem, issued.cert_chain_pems[0], issued.private_key_pem)
    for blob, path in zip(blobs, paths, strict=True):
        blob.write_to_path(path)
    return paths


class Served:
    def __init__(self, folder, *flags):
        self.folder, self.results, self.flags = folder, folder / "results", flags
        self.ca, self._certificate, self.key = write_certificates(folder)
        self._descendants = []
        (folder / "token").write_text(TOKEN + "\n", encoding="utf-8")
        self.start()

    def start(self):
        command = [sys.executable, "-m", "envbridge_trainer", "serve", *self.flags]
        command += ["--port", "0", "--control-port", "0", "--http-port", "0"]
        command += ["--results-dir", str(self.results)]
        command += ["--tls-cert", self._certificate, "--tls-key", self.key]
        tokens = {"ENVBRIDGE_TOKEN": TOKEN, "ENVBRIDGE_GAME_TOKEN": GAME_TOKEN}
        with (self.folder / "log").open("wb") as log:
            self.process = psutil.Popen(
                command, stdout=log, stderr=subprocess.STDOUT, env=os.environ | tokens
            )
        wait_until(lambda: "status page" in self.log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        self.address = re.search(r"API is on (\S+:\d+)\.", self.log())[1]
        self.url = re.search(r"page is at (\S+)/", self.log())[1]
        self._client = self.client(TOKEN)
        self.call, self.stream = self._client.call, self._client.stream

    def client(self, token):
        return ControlClient(self.address, TLS(self.ca).credentials(), token)

    def log(self):
        return (self.folder / "log").read_text(encoding="utf-8", errors="replace")

    def status(self, run_id):
        return self.call("GetRun", run_id=run_id)

    def step(self, run_id):
        return sum(behavior.step for behavior in self.status(run_id).behaviors)

    def runs(self, *arguments):
        """`envbridge runs`, in this process."""
        connection = ["--service", self.address, "--tls-ca", self.ca]
        return main(["runs", *arguments, *connection, "--token-file", str(self.folder / "token")])

    def get(self, path, authorization=f"Bearer {TOKEN}", method="GET"):
        headers = {"Authorization": authorization} if authorization else {}
        return get(self.url + path, headers, ssl.create_default_context(cafile=self.ca), method)

    def post(self, path, headers):
        return get(self.url + path, headers, ssl.create_default_context(cafile=self.ca), "POST")

    def connection(self, token=GAME_TOKEN):
        return {"tls": TLS(self.ca), "token": token}

    def kill(self, with_children=True):
        """kill -9. Gives the processes that it had started."""
        with suppress(psutil.NoSuchProcess):
            self._descendants += self.process.children(recursive=True)
        for process in [self.process, *(self._descendants if with_children else ())]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        self._client.close()
        return list(self._descendants)


def get(url, headers, context=None, method="GET"):
    """The status, the headers and the body."""
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    try:
        response = opener.open(urllib.request.Request(url, headers=headers, method=method))
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.headers, response.read()


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def playing(port, **connection):
    """A game that plays slowly in the background. `game.ended` tells if it lost its trainer."""
    done = threading.Event()
    game = MockGame("continuous", port, **connection)

    def play():
        while not done.wait(0.02) and game.step():
            pass

    thread = threading.Thread(target=play, daemon=True)
    thread.start()
    try:
        yield game
    finally:
        done.set()
        thread.join(5)
        game.close()
