import errno
import os

import numpy as np
import pytest

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.storage import checkpoint as checkpoint_module
from envbridge_trainer.storage.checkpoint import Checkpoint, CheckpointInfo
from envbridge_trainer.storage.folder import RunFolder, RunInUseError


def checkpoint(step, serial):
    info = CheckpointInfo(
        behavior="Walker",
        step=step,
        serial=serial,
        reward=None,
        created=0,
        trainer_type="ppo",
        reward_signals=["extrinsic"],
        model_format={"engine": "unity", "version": 3},
        blueprint={},
        run_state={},
    )
    return Checkpoint(info, {"policy.weight": np.full(64, step, "f"), "steps": np.array(2**40)})


@pytest.fixture
def shelf(tmp_path):
    shelf = RunFolder(tmp_path).shelf("Walker")
    shelf.save_best(checkpoint(150, 1), b"best")
    for serial, step in enumerate((100, 200, 300, 400), 1):
        shelf.save(checkpoint(step, serial), b"model %d" % step, keep=3)
    return shelf


def test_old_checkpoints_go_and_the_best_stays(shelf):
    labels = ("200", "300", "400", "best")
    expected = [f"Walker-{label}.{kind}" for label in labels for kind in ("onnx", "safetensors")]
    assert sorted(path.name for path in shelf.folder.iterdir()) == expected
    assert shelf.model.read_bytes() == b"model 400"
    assert [shelf.load(which).info.step for which in (None, 300, "best")] == [400, 300, 150]
    assert shelf.load().tensors["steps"] == 2**40


def test_the_newest_is_the_one_saved_last_even_after_going_back(shelf):
    shelf.save(checkpoint(250, shelf.next_serial()), b"", keep=0)
    assert shelf.load().info.step == 250


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:-9] + b"\x55" + data[-8:]],
    ids=["empty", "cut short", "one byte changed"],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(shelf, caplog, damage):
    newest = shelf.folder / "Walker-400.safetensors"
    newest.write_bytes(damage(newest.read_bytes()))
    assert shelf.load().info.step == 300
    assert "Walker-400.safetensors is damaged" in caplog.text


def test_with_none_whole_it_is_an_error_and_not_a_fresh_start(shelf):
    for path in shelf.folder.glob("*.safetensors"):
        path.write_bytes(b"junk")
    with pytest.raises(EnvbridgeError, match="no whole checkpoint"):
        shelf.load()


def test_a_newer_format_asks_for_an_upgrade(shelf, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(checkpoint_module, "FORMAT_VERSION", 99)
        shelf.save(checkpoint(500, 5), b"", keep=0)
    with pytest.raises(EnvbridgeError, match="Upgrade envbridge"):
        shelf.load()


def test_a_failed_save_changes_nothing(shelf, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = {path: path.read_bytes() for path in shelf.folder.iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        shelf.save(checkpoint(400, 5), b"", keep=1)
    assert {path: path.read_bytes() for path in shelf.folder.iterdir()} == before


def test_clearing_removes_only_what_the_run_wrote(shelf, tmp_path):
    others = [
        tmp_path / "notes.txt",
        shelf.folder / "favorite.onnx",
        shelf.folder / "checkpoint.pt",
    ]
    for path in others:
        path.write_text("mine")
    RunFolder(tmp_path).clear()
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == set(others)


def test_one_writer_at_a_time(tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(RunInUseError), RunFolder(tmp_path).locked():
        pass
    with RunFolder(tmp_path).locked():
        assert (tmp_path / "run_logs").is_dir()
