"""A whole run's way to another machine, also from a service that sends what it should not."""

import os

import pytest

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_trainer.service.transfer import CHUNK_BYTES, receive_run, send_run
from envbridge_trainer.settings import read_config
from envbridge_trainer.storage.folder import RunFolder, RunLock
from tests.trainer.service.test_downloads import checkpoint

BUILD = "env_settings: {env_path: game, env_args: [--password=secret], seed: 5}"
needs_links = pytest.mark.skipif(os.name == "nt", reason="links need privileges there")


@pytest.fixture
def run(tmp_path):
    folder = RunFolder(tmp_path / "server" / "run")
    folder.checkpoints("A/B").save(checkpoint(100), os.urandom(CHUNK_BYTES + 1), keep=1)
    folder.checkpoints("A/B").replay_buffer.write_bytes(bytes(CHUNK_BYTES + 1))
    folder.logs.mkdir()
    folder.log.touch()
    folder.configuration.write_text(BUILD, encoding="utf-8")
    return folder


def files(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != "run.lock"
    }


@pytest.mark.parametrize("with_replay", [False, True])
def test_only_the_runs_own_files_are_sent(run, tmp_path, with_replay):
    own = files(run.path)
    if not with_replay:
        del own["A%2FB/last_replay_buffer.safetensors"]
    RunFolder(run.path / "other").checkpoints("C").save(checkpoint(1), b"secret", keep=1)
    for path in (run.path / "token", run.logs / "Player-0.log", run.timers):
        path.write_text("secret", encoding="utf-8")
    if os.name != "nt":
        run.report.symlink_to(run.path / "token")
        (run.path / "C").symlink_to(run.path / "other" / "C")
    chunks = list(send_run(run, with_replay))
    assert not any(b"secret" in chunk.data for chunk in chunks)
    assert receive_run(chunks, tmp_path / "copy", force=False)[0] == len(own)
    copy = files(tmp_path / "copy")
    assert copy.pop("configuration.yaml") != own.pop("configuration.yaml") and copy == own
    assert read_config(tmp_path / "copy" / "configuration.yaml").env_settings.seed == 5


def test_a_checkpoint_that_is_replaced_during_the_download_is_made_up_for(run, tmp_path):
    chunks = send_run(run, with_replay=False)
    first = next(chunks)
    run.checkpoints("A/B").save(checkpoint(200), b"newer", keep=1)
    receive_run([first, *chunks], tmp_path / "copy", force=False)
    assert RunFolder(tmp_path / "copy").checkpoints("A/B").load().info.step == 200


@pytest.mark.parametrize(
    "name",
    [
        *("../a.json", "a/../../a.json", "{root}/a.json", "..\\a.json", "C:a.json", "a//a.json"),
        *("a.json:b.json", "nul.json", "a/COM1 .log", "a /a.json", "a.json\n", "a\0.json", ""),
        *(".git/a.json", "conftest.py", "CONFIGURATION.YAML", "a/configuration.yaml"),
        *("events.out.tfevents.1/a.py", "a/b/c/d.json"),
    ],
)
def test_a_service_cannot_write_outside_the_folder_nor_other_kinds_of_file(run, tmp_path, name):
    before = files(tmp_path)
    stray = api.FileChunk(path=name.format(root=tmp_path), data=b"1")
    with pytest.raises(EnvbridgeError, match="no file of a run"):
        receive_run([stray, *send_run(run, False)], tmp_path / "results" / "copy", force=True)
    assert files(tmp_path) == before and not (tmp_path / "results").exists()


def test_a_service_cannot_make_a_resume_launch_a_program(run, tmp_path):
    run.configuration.unlink()
    config = api.FileChunk(path="configuration.yaml", data=BUILD.encode())
    receive_run([config, *send_run(run, False)], tmp_path / "copy", force=False)
    env = read_config(tmp_path / "copy" / "configuration.yaml").env_settings
    assert (env.env_path, env.env_args) == (None, None)


def test_a_run_that_is_there_is_replaced_only_by_force_and_by_a_whole_download(run, tmp_path):
    def cut():
        yield from send_run(run, False)
        raise EnvbridgeError("The connection is lost.")

    local = RunFolder(tmp_path / "local")
    local.checkpoints("A/B").save(checkpoint(900), b"local", keep=1)
    (local.path / "notes.txt").touch()
    before = files(local.path)
    with pytest.raises(EnvbridgeError, match="Add --force"):
        receive_run(send_run(run, False), local.path, force=False)
    with pytest.raises(EnvbridgeError, match="is lost"):
        receive_run(cut(), local.path, force=True)
    with pytest.raises(EnvbridgeError, match="no checkpoint"):
        receive_run([], local.path, force=True)
    with RunLock(local), pytest.raises(EnvbridgeError, match="Another envbridge"):
        receive_run(send_run(run, False), local.path, force=True)
    assert files(local.path) == before
    receive_run(send_run(run, False), local.path, force=True)
    assert local.checkpoints("A/B").labels() == ["100"] and (local.path / "notes.txt").exists()


@needs_links
def test_nothing_is_written_through_a_link_in_the_folder(run, tmp_path):
    for name in ("local", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "local" / "A%2FB").symlink_to(tmp_path / "outside")
    with pytest.raises(EnvbridgeError, match="is a link"):
        receive_run(send_run(run, False), tmp_path / "local", force=True)
    assert not files(tmp_path / "outside")
