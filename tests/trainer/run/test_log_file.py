import logging
import subprocess
import sys
from datetime import datetime

import pytest

from envbridge_client.mock import play
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.util import logs
from envbridge_trainer.util.logs import LogFile
from tests.trainer.service.support import BEHAVIOR


@pytest.fixture
def file(tmp_path):
    return LogFile(tmp_path / "run.log", tmp_path / "older.log", lambda: True)


def messages(text):
    return [line.partition("] ")[2] for line in text.splitlines()]


def test_it_stays_bounded_and_a_follower_misses_no_line(file, monkeypatch):
    monkeypatch.setattr(logs, "LOG_FILE_BYTES", 1000)
    followed, position = file.read()
    for number in range(200):
        file.note(logging.INFO, str(number))
        if number % 13 == 4:
            text, position = file.read(position)
            followed += text
    assert messages(followed) == list(map(str, range(200)))
    assert all(0 < path.stat().st_size <= 1000 for path in file.files)
    kept = messages(file.read()[0])
    assert 20 < len(kept) < 60 and kept == list(map(str, range(200 - len(kept), 200)))


def test_an_entry_has_its_time_and_cannot_forge_another_or_be_endless(file):
    file.note(logging.WARNING, "a\nb\x1b\u2028\ud800", ValueError("c\n2027 [INFO] forged"))
    file.note(logging.INFO, "x" * 10**6)
    first, *traceback, long = file.read()[0].splitlines()
    time, _, rest = first.partition(" ")
    assert abs((datetime.now().astimezone() - datetime.fromisoformat(time)).total_seconds()) < 600
    assert rest == r"[WARNING] a\nb\x1b\u2028\ud800"
    assert traceback == ["    ValueError: c", "    2027 [INFO] forged"] and len(long) < 10**4


def test_lines_wait_while_their_folder_is_missing(tmp_path):
    file = LogFile(tmp_path / "logs" / "run.log", tmp_path / "logs" / "older.log", lambda: True)
    file.note(logging.INFO, "early")
    assert not (tmp_path / "logs").exists()
    (tmp_path / "logs").mkdir()
    file.note(logging.INFO, "late")
    assert messages(file.read()[0]) == ["early", "late"]


def test_a_script_that_sets_no_handler_still_sees_warnings(tmp_path):
    program = """
import logging, pathlib
from envbridge_trainer.util.logs import LogFile
files = [LogFile(pathlib.Path(name), pathlib.Path("older"), lambda: True) for name in "ab"]
with files[0].collecting(), files[1].collecting():
    logging.getLogger("envbridge_trainer.run").warning("careful")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.stderr.split() == [b"careful"]
    assert messages((tmp_path / "a").read_text(encoding="utf-8")) == ["careful"]


def test_a_run_keeps_its_log_from_the_first_line_and_one_that_trains_nothing_adds_none(
    live_trainer, caplog
):
    caplog.set_level(logging.INFO, "envbridge_trainer")
    config = {"default_settings": {"trainer_type": "ppo", "summary_freq": 100}}
    trainer = live_trainer(config)
    play("continuous", trainer.port, steps=300)
    trainer.stop()
    path = RunFolder(trainer.folder).log
    text = path.read_text(encoding="utf-8")
    lines = messages(text)
    assert lines[0].startswith("envbridge ") and lines[-1].startswith("The run has stopped.")
    assert f"{BEHAVIOR}. Step: 100." in text
    live_trainer(config | {"checkpoint_settings": {"resume": True}}).stop()
    assert path.read_text(encoding="utf-8") == text
