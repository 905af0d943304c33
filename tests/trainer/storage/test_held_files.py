"""Files that another program has open. Windows refuses by itself; elsewhere that is imitated."""

import errno
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.algorithms.replay import ReplayBuffer
from envbridge_trainer.algorithms.replay_file import load_replay, save_replay
from envbridge_trainer.storage.atomic import append_whole, remove, write_atomically
from envbridge_trainer.storage.folder import RunFolder
from tests.trainer.algorithms.test_replay import SPEC, numbered
from tests.trainer.storage.test_checkpoint_dir import checkpoint


@contextmanager
def _opened_alone(path):
    import _winapi

    handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        yield
    finally:
        _winapi.CloseHandle(handle)


@contextmanager
def _refused(path):
    def guarded(real):
        def method(*arguments, **keywords):
            if path in arguments:
                raise PermissionError(errno.EACCES, "Access is denied", str(path))
            return real(*arguments, **keywords)

        return method

    with pytest.MonkeyPatch.context() as patch:
        for name in ("open", "replace", "unlink"):
            patch.setattr(Path, name, guarded(getattr(Path, name)))
        yield


held = _opened_alone if sys.platform == "win32" else _refused


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)


@pytest.fixture
def directory(tmp_path):
    directory = RunFolder(tmp_path).checkpoints("Walker")
    for step in (100, 200):
        directory.save(checkpoint(step, 0), b"", keep=2)
    return directory


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda path: write_atomically(path, b"new"), b"new"),
        (lambda path: append_whole(path, b"new"), b"oldnew"),
        (remove, False),
    ],
)
def test_a_file_that_is_held_for_a_moment_is_waited_for(tmp_path, monkeypatch, change, expected):
    (path := tmp_path / "file").write_bytes(b"old")
    holder = held(path)
    holder.__enter__()
    monkeypatch.setattr(time, "sleep", lambda _: holder.__exit__(None, None, None))
    change(path)
    assert (path.exists() and path.read_bytes()) == expected


def test_a_held_checkpoint_is_pruned_at_a_later_save(directory):
    with held(directory.kept()[0].path):
        directory.save(checkpoint(300, 0), b"", keep=2)
    directory.save(checkpoint(400, 0), b"", keep=2)
    assert directory.labels() == ["300", "400"]


def test_a_resume_does_not_pass_over_a_held_checkpoint(directory):
    message = r"Cannot read .*Walker-200.safetensors.*Close any program"
    with held(directory.kept()[-1].path), pytest.raises(EnvbridgeError, match=message):
        directory.load()
    assert directory.load().info.step == 200


def test_a_save_beside_a_held_checkpoint_is_still_the_newest(directory):
    directory.save(checkpoint(300, 0), b"", keep=0)
    _, second, third = (each.path for each in directory.kept())
    with held(second), held(third):
        directory.save(checkpoint(400, 0), b"", keep=0)
    assert directory.load().info.step == 400


def test_a_held_replay_file_costs_no_experience(directory):
    buffer, path = ReplayBuffer(SPEC, 100), directory.replay_buffer

    def saved_rows():
        load_replay(loaded := ReplayBuffer(SPEC, 100), path)
        return len(loaded)

    def save_more():
        buffer.add(numbered(len(buffer), [5]))
        save_replay(buffer, path)

    save_more()
    with held(path):
        save_more()
    assert saved_rows() == 10
    assert set(directory.folder.glob("last_replay*")) <= set(directory.own_files())
    save_more()
    assert saved_rows() == 15
    assert list(directory.folder.glob("last_replay*")) == [path]
