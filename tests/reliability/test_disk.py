"""A disk that fills, files that are damaged, and names that make poor paths."""

import errno
import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest

from envbridge_client import RefusedError
from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.storage import shelf as shelf_module
from envbridge_trainer.storage.folder import RunFolder
from tests.integration.test_runs import scalars
from tests.reliability.support import Player, shelf_of, tiny


@pytest.fixture
def full_disk(tmp_path):
    """A context in which the results have no room: a real small disk, or else a size limit."""
    resource = pytest.importorskip("resource")
    disk = tmp_path / "results"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]
    mounted = shutil.which("mount") and not subprocess.run(mount, capture_output=True).returncode

    @contextmanager
    def filled():
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(2**22))
        yield
        (disk / "filler").unlink()

    @contextmanager
    def limited():
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        # A little past the event file's end, so that a record is cut in two.
        size = max((path.stat().st_size for path in disk.rglob("events.*")), default=0) + 50
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    yield filled if mounted else limited
    if mounted:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_warns_keeps_the_checkpoint_and_training_goes_on(
    full_disk, live_trainer, caplog
):
    trainer = live_trainer(tiny(checkpoint_interval=256, keep_checkpoints=1, summary_freq=32))
    shelf = shelf_of(trainer.folder)
    with Player(trainer.port) as player:
        player.play(10)
        trainer.run.checkpoint()
        good = shelf.load().info
        with full_disk():
            player.play(200)
            with pytest.raises(EnvbridgeError, match="Could not save"):
                trainer.run.checkpoint()
            assert shelf.load().info == good
            assert not list(trainer.folder.rglob("*.partial"))
        player.play(20)
    (status,) = trainer.stop().behaviors

    assert "Earlier checkpoints are untouched, and training goes on" in caplog.text
    assert caplog.text.count("Could not write to") == 1
    assert status.updates > 15
    assert [kept.info.step for kept in shelf.kept()] == [status.step]
    assert max(scalars(trainer.folder, "Policy/Entropy")) > status.step - 128


def test_a_disk_that_is_full_at_the_end_is_an_error_and_the_run_can_resume(full_disk, live_trainer):
    hyperparameters = {"batch_size": 16, "buffer_size": 512, "save_replay_buffer": True}
    sac = {"trainer_type": "sac", "hyperparameters": hyperparameters | {"steps_per_update": 64}}
    trainer = live_trainer(tiny(**sac))
    with Player(trainer.port) as player:
        player.play(5)
        trainer.run.checkpoint()
        player.play(5)
    with full_disk(), pytest.raises(EnvbridgeError, match="Earlier checkpoints are untouched"):
        trainer.stop()
    resumed = live_trainer(tiny({"resume": True}, **sac))
    with Player(resumed.port) as player:
        player.step()
    assert resumed.stop().behaviors[0].step == 32


def test_saves_that_find_no_room_for_the_model_stay_in_order(live_trainer, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    trainer = live_trainer(tiny(checkpoint_interval=32))
    with Player(trainer.port) as player, monkeypatch.context() as patch:
        patch.setattr(shelf_module, "write_atomically", no_room)
        player.play(17)
    kept = shelf_of(trainer.folder).kept()
    assert [(k.info.serial, k.info.step) for k in kept] == [(n, 32 * n) for n in (1, 2, 3, 4)]


def test_a_run_resumes_past_damaged_files_and_says_so(live_trainer, caplog):
    first = live_trainer(tiny(checkpoint_interval=32))
    with Player(first.port) as player:
        player.play(11)
    first.stop()
    before, newest = shelf_of(first.folder).kept()[-2:]
    newest.path.write_bytes(newest.path.read_bytes()[:-100] + bytes(100))
    first.run.folder.training_status.write_bytes(bytes(50))

    resumed = live_trainer(tiny({"resume": True}))
    with Player(resumed.port) as player:
        player.step()
    assert resumed.stop().behaviors[0].step == before.info.step
    assert f"{newest.path} is damaged" in caplog.text


def test_force_removes_the_runs_own_files_and_no_others(live_trainer):
    for run_id in ("ppo", "ppo/nested", "ppo2"):
        earlier = live_trainer(tiny({"run_id": run_id}))
        with Player(earlier.port) as player:
            player.play(5)
        earlier.stop()
    results, run = earlier.folder.parent, earlier.folder.parent / "ppo"
    for name in ("notes.txt", "Mine.onnx", "Walker/kept.onnx", "my_eval/events.out.tfevents.1.pc"):
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_bytes(b"mine")
    before = {path for path in results.rglob("*") if path.is_file()}

    live_trainer(tiny({"force": True})).stop()
    removed = {path.relative_to(run).as_posix() for path in before if not path.exists()}
    assert {name for name in removed if not name.startswith("Walker/events.")} == {
        "Walker.onnx",
        "Walker/Walker-32.onnx",
        "Walker/Walker-32.safetensors",
        "run_logs/timers.json",
    }
    assert not RunFolder(run).holds_training()


def test_behaviors_that_the_disk_cannot_tell_apart_do_not_share_checkpoints(live_trainer):
    trainer = live_trainer(tiny())
    with Player(trainer.port) as player, Player(trainer.port, "walker") as twin:
        player.step()
        if not (trainer.folder / "walker").exists():  # make it as on Windows and macOS
            (trainer.folder / "walker").symlink_to("Walker")
        with pytest.raises(RefusedError, match="'Walker' and 'walker' would share one folder"):
            twin.step()
        player.step()
    trainer.stop()
    assert shelf_of(trainer.folder).load().info.behavior == "Walker"
