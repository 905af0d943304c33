"""What a service does with the records that it finds. No run here gets as far as a game."""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import closing

import pytest

from envbridge_protos.errors import EnvbridgeError
from envbridge_server import PortInUseError, Security
from envbridge_trainer.cli import main
from envbridge_trainer.metrics.status import RunState
from envbridge_trainer.page.server import PageServer
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.service.client import ControlClient
from envbridge_trainer.service.confinement import Allowances
from envbridge_trainer.service.control import ControlServer
from envbridge_trainer.service.errors import ServiceError
from envbridge_trainer.service.records import RecordStore, RunRecord
from envbridge_trainer.service.resuming import checkpoint_times, starting_point
from envbridge_trainer.service.service import Service, ServiceOptions
from envbridge_trainer.settings import RunSettings, dump_config
from envbridge_trainer.storage.folder import RunFolder, RunLock
from tests.trainer.service.support import BEHAVIOR, get


def settings_of(run_id, results, **changes):
    return RunSettings().with_checkpoints(run_id=run_id, results_dir=str(results), **changes)


def record_of(settings, **changes):
    run_id, config = settings.checkpoint_settings.run_id, dump_config(settings)
    return RunRecord(run_id=run_id, config=config, trusted=True, port=1, realtime=False, **changes)


def service_in(results):
    return Service(ServiceOptions(Allowances(results), RunOptions(), first_port=0))


@pytest.fixture
def trained(served, tmp_path):
    for name in (BEHAVIOR, "run_logs"):
        shutil.copytree(served.results / "main" / name, tmp_path / "main" / name)
    return RunFolder(tmp_path / "main")


def test_a_run_starts_as_submitted_only_until_it_has_saved(trained, tmp_path):
    forced, times = settings_of("main", tmp_path, force=True), checkpoint_times(trained)
    assert starting_point(forced, record_of(forced, inherited=times)) == forced
    later = starting_point(forced, record_of(forced, inherited=times[1:])).checkpoint_settings
    assert later.resume and not later.force


def test_inference_comes_back_with_the_checkpoint_that_it_served(trained, tmp_path):
    serving = settings_of("live", tmp_path, inference=True, initialize_from="main")
    step = trained.checkpoints(BEHAVIOR).kept()[0].info.step
    for served, expected in [(step, step), ("best", "best"), (None, None), (1, None)]:
        wanted = starting_point(serving, record_of(serving, served=served)).checkpoint_settings
        assert (wanted.run_id, wanted.resume_from) == ("main", expected)


def test_a_record_of_version_0_1_opens(tmp_path):
    record = record_of(settings_of("old", tmp_path)).model_dump()
    record |= {"ending": "stopped", "last_status": {"behaviors": [{"name": "A", "step": "5"}]}}
    for name in ("old", ".service"):
        (tmp_path / name).mkdir()
    (tmp_path / ".service" / "old.json").write_text(json.dumps(record), encoding="utf-8")
    service = service_in(tmp_path)
    with service.running():
        assert service.run("old").status().state is RunState.STOPPED


def test_a_damaged_record_and_a_deleted_run_leave_the_others_alone(tmp_path, caplog):
    for name in ("kept", "deleted", "damaged"):
        RecordStore(tmp_path).write(
            record_of(settings_of(name, tmp_path), ending=RunState.FINISHED)
        )
    (tmp_path / "kept").mkdir()
    (tmp_path / ".service" / "damaged.json").write_text('{"run_', encoding="utf-8")
    service = service_in(tmp_path)
    with service.running(settings_of("kept", tmp_path)):
        assert [(run.record.run_id, run.live) for run in service.runs()] == [("kept", False)]
    assert "damaged.json" in caplog.text
    assert not (tmp_path / ".service" / "deleted.json").exists()


@pytest.mark.slow
def test_a_changed_config_resumes_its_run(trained, tmp_path):
    before = settings_of("main", tmp_path)
    RecordStore(tmp_path).write(record_of(before, ending=RunState.FINISHED))
    service, times = service_in(tmp_path), checkpoint_times(trained)
    with service.running(before.model_copy(update={"debug": True})):
        assert service.run("main").live and service.run("main").summaries
        (saved,) = service.run("main").whole_status().behaviors  # though no game has joined
        assert saved.step == trained.checkpoints(BEHAVIOR).find(None).info.step and saved.episodes
    assert checkpoint_times(trained) == times


def test_a_taken_port_is_refused_and_leaves_nothing_behind(tmp_path):
    service = service_in(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as holder, service.running():
        with pytest.raises(PortInUseError):
            service.submit(settings_of("run", tmp_path), port=holder.getsockname()[1])
        assert not service.runs() and not (tmp_path / "run").exists()


def test_the_services_own_unavailable_is_not_taken_for_a_lost_connection(tmp_path):
    service = service_in(tmp_path)
    service.close()
    control = ControlServer(service, 0, None, Security())
    control.start()
    with closing(ControlClient(f"localhost:{control.port}")) as client:
        with pytest.raises(ServiceError, match=r"^The service is stopping"):
            client.call("SubmitRun")
        control.stop()
        with pytest.raises(ServiceError, match="No service answers"):
            client.call("ListRuns")


@pytest.fixture
def stopped(trained, tmp_path):
    """A service whose run `main` has stopped."""
    RecordStore(tmp_path).write(record_of(settings_of("main", tmp_path), ending=RunState.STOPPED))
    service = service_in(tmp_path)
    with service.running():
        yield service


def test_delete_asks_first(stopped, trained, monkeypatch, capsys, request):
    control = ControlServer(stopped, 0, None, Security())
    control.start()
    request.addfinalizer(control.stop)

    def delete(typed):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        return main(["runs", "delete", "main", "--service", f"localhost:{control.port}"])

    assert [delete(typed) for typed in ("\n", "no\n", "")] == [2, 2, 2]
    said = capsys.readouterr().err
    assert (said.count("Delete main on"), said.count("add --yes")) == (3, 1) and BEHAVIOR in said
    assert trained.holds_training() and stopped.runs()
    assert delete("y\n") == 0
    assert not stopped.runs()
    assert [path.name for path in stopped.results.iterdir()] == [".service"]
    assert not list((stopped.results / ".service").glob("*.json"))


def test_delete_spares_a_folder_that_is_in_use_or_holds_another_run(stopped, trained):
    with RunLock(trained), pytest.raises(EnvbridgeError, match="Another envbridge"):
        stopped.delete("main")
    (trained.path / "v2").mkdir()
    (trained.path / "v2" / "configuration.yaml").touch()
    with pytest.raises(ServiceError, match="v2 is another run"):
        stopped.delete("main")
    assert trained.holds_training() and stopped.runs()


@pytest.mark.skipif(os.name == "nt", reason="links need privileges there")
def test_delete_follows_no_link(stopped, trained, tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept" / "file").touch()
    (trained.path / "link").symlink_to(tmp_path / "kept")
    assert stopped.delete("main")
    assert (tmp_path / "kept" / "file").exists() and not trained.path.exists()


def test_the_health_check_fails_once_the_service_is_stopping(tmp_path):
    service = service_in(tmp_path)
    page = PageServer(service.page_source(), 0, None, Security(), None)
    page.start()
    try:
        assert get(f"{page.url}healthz", {"Host": "a-load-balancer"})[0] == 200
        service.close()
        assert get(f"{page.url}healthz", {})[::2] == (503, b"stopping\n")
    finally:
        page.stop()


def test_the_service_imports_no_torch():
    program = "import sys, envbridge_trainer.cli.serve; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
