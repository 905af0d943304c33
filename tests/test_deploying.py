"""The systemd unit and the Dockerfile."""

import argparse
import json
import re
import subprocess
import sys

import pytest

from envbridge_trainer.cli import serve
from envbridge_trainer.metrics.heartbeat import SAVING_SECONDS
from tests.support import ROOT, require_tool
from tests.test_packaging import SETUP

UNIT = (ROOT / "deploy" / "envbridge.service").read_text(encoding="utf-8")
DOCKERFILE = (ROOT / "deploy" / "Dockerfile").read_text(encoding="utf-8")


def value(text, key):
    return re.search(f"^{key}(.*)", text.replace("\\\n", " "), re.MULTILINE)[1]


@pytest.mark.skipif(sys.platform != "linux", reason="needs systemd")
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    def faults(text):
        unit = tmp_path / "envbridge.service"
        unit.write_text(text.replace("/opt/envbridge/bin/envbridge", sys.executable), "utf-8")
        command = [require_tool("systemd-analyze"), "verify", unit]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
        return done.returncode or [line for line in done.stderr.splitlines() if unit.name in line]

    assert not faults(UNIT)
    assert faults(UNIT.replace("OOMPolicy", "OomPolicy"))  # of which its status says nothing
    assert int(value(UNIT, "TimeoutStopSec=")) > SAVING_SECONDS


def test_both_start_the_service_with_flags_that_it_has_and_with_tls_and_tokens():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    serve.add_arguments(parser)
    in_docker = json.loads(value(DOCKERFILE, "ENTRYPOINT ")) + json.loads(value(DOCKERFILE, "CMD "))
    for words in value(UNIT, "ExecStart=").split(), in_docker:
        args = parser.parse_args(words[words.index("serve") + 1 :])
        assert args.tls_cert and args.tls_key and args.token_file and args.game_token_file
        assert f":{args.http_port}/healthz" in DOCKERFILE and not args.insecure


def test_the_image_is_built_from_every_package_and_from_no_other_folder():
    lines = (ROOT / ".dockerignore").read_text(encoding="utf-8").splitlines()
    kept = {line[1:] for line in lines if line.startswith("!") and (ROOT / line[1:]).is_dir()}
    assert "*" in lines and kept == set(SETUP["options"]["package_dir"].split()[2::3])
