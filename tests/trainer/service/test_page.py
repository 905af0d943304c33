import base64
import hashlib
import json
import os
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization
from prometheus_client.parser import text_string_to_metric_families

from envbridge_client import Game, Sensor
from envbridge_client.errors import RefusedError
from envbridge_server import Security
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.service.confinement import Allowances
from envbridge_trainer.service.page.server import PageServer
from envbridge_trainer.service.service import Service, ServiceOptions
from tests.support import require_tool, wait_until
from tests.trainer.service.support import BEHAVIOR, GAME_TOKEN, TOKEN, get

MARKUP = '../../<img src="x" onerror="document.title=1">'


def basic(password):
    return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()


@pytest.mark.parametrize(
    "path", ["/", "/page.js", "/runs.json", "/metrics", f"/model?run=main&behavior={BEHAVIOR}"]
)
def test_every_address_needs_the_operators_token(served, path):
    for authorization in (None, "Bearer wrong", basic("wrong"), "Basic é", f"Other {TOKEN}"):
        status, headers, _ = served.get(path, authorization)
        assert status == 401 and headers["WWW-Authenticate"].startswith("Basic")
    assert served.get(path, basic(GAME_TOKEN))[0] == 403
    for authorization in (f"Bearer {TOKEN}", basic(TOKEN)):
        status, headers, _ = served.get(path, authorization)
        assert status == 200 and "default-src 'none'" in headers["Content-Security-Policy"]


def test_only_models_can_be_downloaded(served):
    _, headers, body = served.get(f"/model?run=main&behavior={BEHAVIOR}")
    assert body == (served.results / "main" / f"{BEHAVIOR}.onnx").read_bytes()
    assert headers["Content-Disposition"].endswith(f"{BEHAVIOR}.onnx")
    for path in ("/model?run=..", "/model?run=main&behavior=../../token", "/../site.py"):
        assert served.get(path)[0] == 404


def test_prometheus_reads_the_metrics(served):
    families = text_string_to_metric_families(served.get("/metrics")[2].decode())
    samples = [s for family in families for s in family.samples if s.labels["run"] == "main"]
    values = {(s.name, *sorted(s.labels.values())): s.value for s in samples}
    assert values["envbridge_step", BEHAVIOR, "main"] > 2000
    assert values["envbridge_dropped_steps_total", BEHAVIOR, "main"] == 0
    assert sum(s.value for s in samples if s.name == "envbridge_run_state") == 1


def test_a_page_without_a_token_answers_only_to_loopback_names(tmp_path):
    service = Service(ServiceOptions(Allowances(tmp_path), RunOptions()))
    page = PageServer(service, 0, None, Security(), None)
    page.start()
    hosts = {"localhost:80": 200, "127.0.0.1": 200, "[::1]:9": 200}
    hosts |= {"localhost.example": 403, "127.0.0.1.example": 403, "[": 403}
    try:
        address = f"http://127.0.0.1:{page.port}/runs.json"
        assert {host: get(address, {"Host": host})[0] for host in hosts} == hosts
    finally:
        page.stop()


class Document(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def in_chromium(served, profile):
    key = serialization.load_pem_private_key(Path(served.key).read_bytes(), None).public_key()
    der = key.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    pin = base64.b64encode(hashlib.sha256(der).digest()).decode()
    command = [
        require_tool("chromium"),
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        f"--user-data-dir={profile}",
        f"--ignore-certificate-errors-spki-list={pin}",
        "--virtual-time-budget=1500",
        "--dump-dom",
        served.url.replace("://", f"://anyone:{TOKEN}@"),
    ]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    return Document(done.stdout)


@pytest.mark.slow
def test_chromium_shows_the_run_and_a_games_names_stay_text(served, tmp_path):
    require_tool("chromium")
    port = served.status("main").port
    with Game(port, **served.connection()) as named, Game(port, **served.connection()) as faulty:
        named.add_behavior(MARKUP, [Sensor.vector(2)], continuous=1).decide(np.zeros((1, 2)))
        with pytest.raises(RefusedError):
            faulty.add_behavior(MARKUP, [Sensor.vector(3)], continuous=1).decide(np.zeros((1, 3)))
        wait_until(lambda: any(game.error for game in served.status("main").games))
        served.call("SaveCheckpoint", run_id="main")
        page = in_chromium(served, tmp_path)

    error = next(game.error for game in served.status("main").games if game.error)
    assert {"main", BEHAVIOR, MARKUP, error, "refused", "Where the time goes"} <= set(page.texts)
    assert [attributes["src"] for tag, attributes in page.tags if tag == "img"] == ["icon.svg"]
    curves = [attributes["points"] for tag, attributes in page.tags if tag == "polyline"]
    assert len(curves[0].split()) >= 4 and "NaN" not in curves[0]
    links = [attributes["href"] for _, attributes in page.tags if "href" in attributes]
    downloads = [link for link in links if link.startswith("model?run=main")]
    assert [link.rpartition("=")[2] for link in downloads] == ["latest", "best", "latest"]
    for link in downloads:
        status, headers, _ = served.get(f"/{link}")
        step = json.loads(headers["Envbridge-Model"])["step"]
        assert status == 200 and any(text.startswith(f"step {step:,}") for text in page.texts)
    assert not list(served.folder.glob("*.onnx")) + list(served.results.glob("*.onnx"))
