"""From the flags of `runs submit` and its recordings to a run's settings. No run is started."""

import json
from types import SimpleNamespace

import pytest
from grpc import StatusCode

from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_server import Security
from envbridge_trainer.cli import main
from envbridge_trainer.metrics.status import RunState, RunStatus
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.service.confinement import Allowances
from envbridge_trainer.service.control import ControlServer
from envbridge_trainer.service.errors import ServiceError
from envbridge_trainer.service.managed_run import ManagedRun
from envbridge_trainer.service.recordings import Uploads
from envbridge_trainer.service.service import Service, ServiceOptions
from envbridge_trainer.settings import ConfigError, read_settings
from envbridge_trainer.storage.folder import RunFolder

GODOT_RECORDING = json.dumps([[[[0.0, 1.0], [1.0, 0.0], [0.5, 0.5]], [[0.0], [1.0]]]])


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A real control API, whose runs are recorded but get no process. We are in `laptop`."""

    def start(run):
        run.folder.path.mkdir(exist_ok=True)
        run._update_record(ending=RunState.STOPPED)

    def submit(*flags):
        return main(["runs", "submit", *flags, "--service", f"localhost:{control.port}"])

    monkeypatch.setattr(ManagedRun, "start", start)
    monkeypatch.setattr(ManagedRun, "whole_status", lambda _: RunStatus(state="stopped"))
    results, laptop = tmp_path.resolve() / "results", tmp_path / "laptop"
    (laptop / "plays").mkdir(parents=True)
    monkeypatch.chdir(laptop)
    for name in ("b.json", "a.json"):
        (laptop / "plays" / name).write_text(GODOT_RECORDING, encoding="utf-8")
    options = ServiceOptions(Allowances(results), RunOptions(), 0, most_upload_megabytes=1)
    service = Service(options)
    control = ControlServer(service, 0, None, Security())
    with service.running():
        control.start()
        stored = lambda: sorted(results.glob(".service/recordings/*/*/*"))  # noqa: E731
        yield SimpleNamespace(submit=submit, service=service, laptop=laptop, stored=stored)
    control.stop()


def test_flags_give_the_settings_that_they_give_train(here):
    assignment = "network_settings.hidden_units=24"
    flags = ["--set", assignment, "--seed", "7", "--time-scale", "2.5", "--deterministic"]
    assert here.submit(*flags, "--run-id", "007") == 0
    given = {"set": [assignment], "seed": 7, "time_scale": 2.5, "deterministic": True}
    expected = read_settings(None, given | {"run_id": "007", "results_dir": here.service.results})
    settings = here.service.run("007").settings
    assert settings.model_dump() == expected.model_dump()
    assert settings.fallback.trainer_type == "auto"
    assert settings.fallback.written()["network_settings"].keys() == {
        "hidden_units",
        "deterministic",
    }


def test_a_run_with_no_id_never_replaces_another(here):
    assert here.submit() == 0
    trained = RunFolder(here.service.results / "ppo").checkpoints("Ball")
    trained.folder.mkdir()
    trained.model.touch()
    assert here.submit("--force") == 0
    assert [run.run_id for run in here.service.runs()] == ["ppo", "ppo-2"]
    assert not here.service.run("ppo-2").settings.checkpoint_settings.force


def test_resuming_with_no_config_takes_the_runs_own_settings(here):
    def resumed(*flags):
        assert here.submit("--run-id", "a", "--resume", *flags) == 0
        return here.service.run("a").settings.behavior("Ball")

    assert here.submit("--run-id", "a", "--set", "time_horizon=11") == 0
    assert resumed().time_horizon == 11  # as submitted, since no game has made it save any
    saved = RunFolder(here.service.results / "a").configuration
    saved.write_text("behaviors: {Ball: {trainer_type: sac, time_horizon: 12}}", encoding="utf-8")
    ball = resumed("--set", "hyperparameters.tau=0.5")
    assert (ball.trainer_type, ball.time_horizon, ball.hyperparameters.tau) == ("sac", 12, 0.5)


def test_a_saved_config_is_confined_and_none_is_read_from_outside(here, capsys):
    (here.laptop / "configuration.yaml").write_text("a_secret: 1", encoding="utf-8")
    assert here.submit("--inference", "--initialize-from", str(here.laptop)) == 2
    assert here.submit("--resume", "--run-id", "../laptop") == 2
    (here.service.results / "a").mkdir()
    saved = RunFolder(here.service.results / "a").configuration
    saved.write_text("env_settings: {env_path: game}", encoding="utf-8")
    assert here.submit("--resume", "--run-id", "a") == 2
    said = capsys.readouterr().err
    assert "--allow-files" in said and "plain name" in said and "--allow-builds" in said
    assert "a_secret" not in said and not here.service.runs()


def test_recordings_are_uploaded_and_kept_while_a_config_names_them(here):
    (here.laptop / "plays" / "project.json").write_text('{"key": "private"}', encoding="utf-8")
    assert here.submit("--demos", "plays", "--run-id", "a") == 0
    first = here.stored()
    assert [path.name for path in first] == ["0000-a.json", "0001-b.json"]
    assert {path.read_text(encoding="utf-8") for path in first} == {GODOT_RECORDING}
    assert here.service.run("a").settings.fallback.demo_path == str(first[0].parent)
    assert here.submit("--resume", "--run-id", "a") == 0
    assert here.stored() == first

    text = "default_settings: {behavioral_cloning: {demo_path: plays/b.json}, reward_signals: "
    (here.laptop / "c.yaml").write_text(text + "{gail: {demo_path: there.demo}}}", "utf-8")
    assert here.submit("c.yaml", "--run-id", "a", "--force") == 0
    (second,), settings = here.stored(), here.service.run("a").settings.fallback
    assert settings.behavioral_cloning.demo_path == str(second)
    assert settings.reward_signals["gail"].demo_path == str(here.service.results / "there.demo")
    here.service.delete("a")
    assert not here.stored()


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        (["--demos", "absent"], "add --no-upload"),
        (["--set", "demo_path=notes.txt"], "is not a .demo recording"),
        (["--demos", "large.json"], "at most 1 MB of recordings"),
        (["--demos", "plays", "--run-id", "a/b"], "not a plain name"),
        (["--demos", "../laptop/plays", "--no-upload"], "outside the folders"),
        (["--results-dir", "elsewhere"], "Leave out --results-dir"),
    ],
)
def test_a_refused_submission_leaves_nothing(here, flags, fault, capsys):
    (here.laptop / "notes.txt").write_text("no recording, but private", encoding="utf-8")
    (here.laptop / "large.json").write_text(GODOT_RECORDING + " " * 2**22, encoding="utf-8")
    assert here.submit(*flags) == 2
    assert fault in capsys.readouterr().err
    assert not here.stored() and not here.service.runs()


def test_an_uploads_names_stay_in_its_folder(tmp_path):
    names = ["../../../../a.demo", "/a.demo", "C:\\a.demo", "..", "", "nul", "A.demo", "é" * 999]
    chunks = [api.SubmitChunk(demo_path="../x", file_name=name, data=b"1") for name in names]
    with Uploads(tmp_path, 1).receiving([*chunks, api.SubmitChunk(run={})]) as (_, places):
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        assert len(files) == len(names) and {path.parent for path in files} == {places["../x"]}
        assert places["../x"].parents[1] == tmp_path / ".service" / "recordings"


def test_an_upload_that_is_cut_or_has_too_many_files_starts_nothing(tmp_path):
    uploads, file = Uploads(tmp_path, 1), api.SubmitChunk(demo_path="x", file_name="a")
    for chunks in [file], [api.SubmitChunk(data=b"1", run={})]:
        with pytest.raises(ConfigError), uploads.receiving(chunks):
            pass
    with pytest.raises(ServiceError) as caught, uploads.receiving([file] * 5000):
        pass
    assert caught.value.code is StatusCode.RESOURCE_EXHAUSTED
    assert not list((tmp_path / ".service" / "recordings").iterdir())
