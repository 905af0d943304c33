"""An operator's day with one real service, through `envbridge runs` alone."""

import json
import re
import subprocess
import sys
from datetime import datetime

import numpy as np
import pytest

from envbridge_client import Game, RefusedError, Sensor
from envbridge_client.mock import MockGame
from envbridge_client.mock.launcher import write_launcher
from envbridge_trainer.cli import main
from envbridge_trainer.export.files import SUFFIXES
from envbridge_trainer.results.results import Results
from envbridge_trainer.storage.folder import RunFolder
from tests.support import wait_until
from tests.trainer.service.support import GAME_TOKEN, TOKEN, Served

SMALL = ["--set", "network_settings.hidden_units=16"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Its run `first` had no config and a Godot recording from the laptop, and has stopped."""
    served = Served(tmp_path_factory.mktemp("service"), "--log-format", "json")
    try:
        recording = tmp_path_factory.mktemp("laptop") / "play.json"
        seen = np.random.default_rng(0).random((21, 3))
        episode = [seen.tolist(), seen[:-1].argmax(1)[:, None].tolist()]
        recording.write_text(json.dumps([episode] * 2), encoding="utf-8")
        assert served.runs("submit", "--run-id", "first", "--demos", str(recording), *SMALL) == 0
        recording.unlink()
        pick(served, "first", values=3)
        assert served.runs("stop", "first") == 0
        yield served
    finally:
        served.kill()


def pick(served, run_id, values):
    with Game(served.status(run_id).port, **served.connection()) as game:
        agents = game.add_behavior("Picker", [Sensor.vector(values)], branches=[3])
        for _ in range(80):
            agents.decide([np.random.default_rng(1).random((8, values))], reward=1)


def logs(served, run_id):
    return "".join(chunk.text for chunk in served.stream("ReadLog", run_id=run_id))


def test_a_run_with_no_config_learns_from_an_uploaded_recording(served, capsys):
    assert served.runs("logs", "first") == 0
    lines = capsys.readouterr().out.splitlines()
    assert any("Picker also learns from 40 recorded decisions" in line for line in lines)
    assert all(datetime.fromisoformat(line.split()[0]).tzinfo for line in lines)
    assert served.runs("logs", "first", "--tail", "2", "--follow") == 0
    assert capsys.readouterr().out.splitlines() == lines[-2:]
    stored = RunFolder(served.results / "first").checkpoints("Picker").find(None)
    assert stored.info.trainer_type == "dsac"


@pytest.mark.parametrize("kind", [kind for kind in SUFFIXES if kind not in ("onnx", "gdscript")])
def test_a_download_in_a_format_is_what_export_writes(served, tmp_path, kind, capsys):
    name = f"Ship{SUFFIXES[kind]}"
    for folder in ("there", "here", "named"):
        (tmp_path / folder).mkdir()
    assert (
        main(["export", str(served.results / "first"), "-o", str(tmp_path / "there" / name)]) == 0
    )
    assert served.runs("download", "first", "-o", str(tmp_path / "here" / name)) == 0
    there, here = (
        {path.name: path.read_bytes() for path in (tmp_path / folder).iterdir()}
        for folder in ("there", "here")
    )
    assert name in here and here == there
    by_flag = "download", "first", "--format", kind, "-o", str(tmp_path / "named")
    assert [served.runs(*by_flag), served.runs(*by_flag), served.runs(*by_flag, "--force")] == [
        0,
        2,
        0,
    ]
    assert (tmp_path / "named" / f"Picker{SUFFIXES[kind]}").exists()
    assert served.runs("download", "first", "-o", str(tmp_path / "Ship.cpp")) == 2


def test_a_changed_game_is_told_the_command_that_keeps_its_agent(served, tmp_path):
    assert served.runs("submit", "--run-id", "first", "--resume") == 0
    with pytest.raises(RefusedError) as refusal:
        pick(served, "first", values=4)
    assert served.runs("stop", "first") == 0
    command = re.search("envbridge runs (submit [^(]*)", str(refusal.value))[1].split()
    assert command == ["submit", "--initialize-from", "first", "--run-id", "first-2", *SMALL]
    assert served.runs(*command) == 0
    pick(served, "first-2", values=4)
    assert "has 4 values, not 3" in logs(served, "first-2")
    assert served.runs("delete", "first", "--yes") == 2  # first-2 may still read it
    assert served.runs("delete", "first-2", "--yes") == 2
    assert served.runs("stop", "first-2") == served.runs("delete", "first-2", "--yes") == 0
    assert [path.name for path in served.results.glob("first*")] == ["first"]


def test_rivals_train_by_self_play_and_the_downloaded_run_plays_here(
    served, tmp_path, monkeypatch, capsys
):
    assert served.runs("submit", *SMALL) == 0
    connection = ["--service", served.address, "--tls-ca", served.ca]
    connection += ["--token-file", served.folder / "token"]
    follow = [sys.executable, "-m", "envbridge_trainer", "runs", "logs", "ppo", "-f", *connection]
    with subprocess.Popen(follow, stdout=subprocess.PIPE, encoding="utf-8") as follower:
        try:
            early = follower.stdout.readline()
            with MockGame("nim", served.status("ppo").port, **served.connection()) as game:
                wait_until(lambda: game.run(steps=200) and "by self-play" in logs(served, "ppo"))
                wait_until(lambda: game.step() and served.status("ppo").behaviors[0].updates)
            monkeypatch.chdir(tmp_path)
            assert served.runs("download", "ppo", "--whole", "--save") == 0
        finally:
            served.runs("stop", "ppo")
        assert early + follower.stdout.read() == logs(served, "ppo")
    assert follower.returncode == 0

    copy = tmp_path / "results" / "ppo"
    everything = b"".join(path.read_bytes() for path in copy.rglob("*") if path.is_file())
    assert TOKEN.encode() not in everything and GAME_TOKEN.encode() not in everything
    assert Results(copy, "ppo").status().behaviors[0].elo is not None  # which `ui` shows
    build = ["--env", str(write_launcher(tmp_path, "nim"))]
    assert main(["export", "ppo", "--format", "c"]) == 0
    assert main(["eval", "ppo", "--episodes", "4", *build]) == 0
    assert main(["match", "ppo", "random", "--episodes", "4", *build]) == 0


def test_the_service_logs_json_lines_that_name_their_run(served):
    entries = [json.loads(line) for line in served.log().splitlines()]
    assert {tuple(each) for each in entries} == {("time", "level", "run", "message", "traceback")}
    assert entries[0]["run"] is None and datetime.fromisoformat(entries[0]["time"]).tzinfo
    assert any(each["run"] == "first" and "Listening" in each["message"] for each in entries)
