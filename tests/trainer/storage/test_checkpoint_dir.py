import errno
import os
import time
from pathlib import Path

import numpy as np
import pytest

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.storage import checkpoint as checkpoint_module
from envbridge_trainer.storage.checkpoint import Checkpoint, CheckpointInfo
from envbridge_trainer.storage.folder import RunFolder, RunInUseError, RunLock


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
def directory(tmp_path):
    directory = RunFolder(tmp_path).checkpoints("Walker")
    directory.save_best(checkpoint(150, 1), b"best")
    for serial, step in enumerate((100, 200, 300, 400), 1):
        directory.save(checkpoint(step, serial), b"model %d" % step, keep=3)
    return directory


def test_old_checkpoints_go_and_the_best_stays(directory):
    labels = ("200", "300", "400", "best")
    expected = [f"Walker-{label}.{kind}" for label in labels for kind in ("onnx", "safetensors")]
    assert sorted(path.name for path in directory.folder.iterdir()) == expected
    assert directory.model.read_bytes() == b"model 400"
    assert [directory.load(which).info.step for which in (None, 300, "best")] == [400, 300, 150]
    assert directory.load().tensors["steps"] == 2**40


def test_the_newest_is_the_one_saved_last_even_after_going_back(directory):
    directory.save(checkpoint(250, directory.next_serial()), b"", keep=0)
    assert directory.load().info.step == 250


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:-9] + b"\x55" + data[-8:]],
    ids=["empty", "cut short", "one byte changed"],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(directory, caplog, damage):
    newest = directory.folder / "Walker-400.safetensors"
    newest.write_bytes(damage(newest.read_bytes()))
    assert directory.load().info.step == 300
    assert "Walker-400.safetensors is damaged" in caplog.text


def test_with_none_whole_it_is_an_error_and_not_a_fresh_start(directory):
    for path in directory.folder.glob("*.safetensors"):
        path.write_bytes(b"junk")
    with pytest.raises(EnvbridgeError, match="no whole checkpoint"):
        directory.load()


def test_a_newer_format_asks_for_an_upgrade(directory, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(checkpoint_module, "FORMAT_VERSION", 99)
        directory.save(checkpoint(500, 5), b"", keep=0)
    with pytest.raises(EnvbridgeError, match="Upgrade envbridge"):
        directory.load()


def test_a_failed_save_changes_nothing(directory, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = {path: path.read_bytes() for path in directory.folder.iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        directory.save(checkpoint(400, 5), b"", keep=1)
    assert {path: path.read_bytes() for path in directory.folder.iterdir()} == before


def test_its_own_files_are_only_those_that_the_run_wrote(directory, tmp_path):
    others = [
        tmp_path / "notes.txt",
        directory.folder / "favorite.onnx",
        directory.folder / "checkpoint.pt",
    ]
    for path in others:
        path.write_text("mine")
    files = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert files - set(RunFolder(tmp_path).own_files()) == set(others)


def test_interim_checkpoints_replace_each_other_and_push_out_no_other(directory):
    for step in (410, 420):
        directory.save(checkpoint(step, 0).with_info(interim=True), b"%d" % step, keep=3)
    assert directory.labels() == ["200", "300", "400", "420", "best"]
    assert directory.model.read_bytes() == b"420"
    directory.save(checkpoint(500, 0), b"", keep=3)
    directory.save(checkpoint(500, 0).with_info(interim=True), b"", keep=3)
    directory.save(checkpoint(510, 0).with_info(interim=True), b"", keep=3)
    assert directory.labels() == ["300", "400", "500", "510", "best"]


def test_a_checkpoint_whose_export_failed_has_no_older_model_beside_it(directory, caplog):
    directory.save_best(checkpoint(450, 5), None)
    directory.save(checkpoint(400, 5), None, keep=3)
    assert not directory.best().model.exists()
    assert not directory.kept()[-1].model.exists()
    assert "Walker.onnx is still the model of an earlier checkpoint" in caplog.text


def test_a_held_file_is_named_and_does_not_fail_the_save(directory, monkeypatch, caplog):
    def unlink(path, missing_ok=False, real=Path.unlink):
        if path.name == "Walker-200.onnx":
            raise PermissionError(errno.EACCES, "Access is denied", str(path))
        real(path, missing_ok)

    with monkeypatch.context() as held:
        held.setattr(Path, "unlink", unlink)
        held.setattr(time, "sleep", lambda _: None)
        directory.save(checkpoint(500, 0), b"", keep=3)
    assert "Walker-200.onnx: Access is denied. Close any program" in caplog.text
    directory.save(checkpoint(600, 0), b"", keep=3)
    assert directory.labels() == ["400", "500", "600", "best"]


def test_one_writer_at_a_time(tmp_path):
    with RunLock(RunFolder(tmp_path)), pytest.raises(RunInUseError), RunLock(RunFolder(tmp_path)):
        pass
    with RunLock(RunFolder(tmp_path)):
        assert (tmp_path / "run_logs").is_dir()
