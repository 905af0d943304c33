import json
import logging

import pytest

from envbridge_client.mock.demonstration import record_expert
from envbridge_client.mock.scenes.imitating import Sentry
from envbridge_trainer.cli.main import main


@pytest.fixture
def demo(tmp_path):
    return record_expert(Sentry(), tmp_path / "expert.demo")


@pytest.fixture
def envbridge(capsys, tmp_path, monkeypatch):
    """Runs a command in `tmp_path`. Gives its JSON or its text, or the error if it is to fail."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger(), "handlers", [])

    def run(*arguments, status=0):
        assert main([str(each) for each in arguments]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in arguments else out

    return run
