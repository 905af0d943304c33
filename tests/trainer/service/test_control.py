import json
import math
import subprocess
import sys

import grpc
import onnx
import psutil
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from envbridge_client import TLS
from envbridge_client.errors import RefusedError
from envbridge_client.mock import MockGame, play
from envbridge_client.mock.launcher import write_launcher
from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_server.restarts import MOST_RESTARTS
from envbridge_trainer.cli import main
from envbridge_trainer.service.errors import ServiceError
from envbridge_trainer.storage.folder import RunFolder, RunLock
from tests.support import require_tool, wait_until
from tests.trainer.service.support import BEHAVIOR, GAME_TOKEN, TOKEN, config, playing

pytestmark = pytest.mark.slow

METHODS = api.DESCRIPTOR.services_by_name["Control"].methods


def refusal(client, method, **fields):
    streams = METHODS[[each.name for each in METHODS].index(method)].server_streaming
    with pytest.raises(ServiceError) as caught:
        next(client.stream(method, **fields)) if streams else client.call(method, **fields)
    return caught.value


@pytest.mark.parametrize(
    ("token", "code"),
    [
        (None, StatusCode.UNAUTHENTICATED),
        (TOKEN[:-1], StatusCode.UNAUTHENTICATED),
        (GAME_TOKEN, StatusCode.PERMISSION_DENIED),
    ],
)
def test_every_call_needs_the_operators_token(served, token, code):
    client = served.client(token)
    assert {refusal(client, method.name).code for method in METHODS} == {code}
    assert TOKEN[:-1] not in served.log() and GAME_TOKEN not in served.log()


@pytest.mark.parametrize("stream", [False, True])
def test_a_game_needs_either_token(served, stream):
    port = served.status("main").port
    for token in (None, "wrong"):
        with pytest.raises(RefusedError, match="token"):
            play("continuous", port, steps=1, stream=stream, **served.connection(token))
    for token in (TOKEN, GAME_TOKEN):
        assert play("continuous", port, steps=1, stream=stream, **served.connection(token)).steps


def test_health_checks_need_no_token(served):
    ports = {
        "envbridge.v1.Control": served.address,
        "envbridge.v1.Bridge": f"localhost:{served.status('main').port}",
    }
    for name, address in ports.items():
        with grpc.secure_channel(address, TLS(served.ca).credentials()) as channel:
            for service in ("", name):
                request = health_pb2.HealthCheckRequest(service=service)
                reply = health_pb2_grpc.HealthStub(channel).Check(request)
                assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_the_http_health_check_needs_no_token_and_says_one_word(served):
    status, headers, body = served.get("/healthz", authorization=None)
    assert (status, body, headers["Server"]) == (200, b"ok\n", "envbridge")
    assert served.get("/healthz", None, "HEAD")[::2] == (200, b"")
    for path in ("/healthz/", "/healthz/../runs.json", "/metrics?/healthz"):
        assert served.get(path, authorization=None)[0] == 401
    assert served.get("/runs.json", None, "HEAD")[0] == 501


def test_grpcurl_lists_and_calls(served):
    def grpcurl(*arguments, token=TOKEN):
        command = [require_tool("grpcurl"), "-cacert", served.ca]
        command += ["-H", f"authorization: Bearer {token}", *arguments]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
        return done.stdout + done.stderr

    assert "envbridge.v1.Control" in grpcurl(served.address, "list").split()
    reply = grpcurl("-d", '{"run_id": "main"}', served.address, "envbridge.v1.Control/GetRun")
    assert json.loads(reply)["behaviors"][0]["name"] == BEHAVIOR
    assert "PermissionDenied" in grpcurl(served.address, "list", token=GAME_TOKEN)
    games = f"localhost:{served.status('main').port}"
    assert "rpc Play" in grpcurl(games, "describe", "envbridge.v1.Bridge")


@pytest.mark.parametrize(
    ("method", "fields", "code"),
    [
        ("GetRun", {"run_id": "none"}, "NOT_FOUND"),
        ("WatchMetrics", {"run_id": "none"}, "NOT_FOUND"),
        ("SubmitRun", {"run_id": "main", "force": True}, "ALREADY_EXISTS"),
        ("SubmitRun", {"run_id": "MAIN"}, "ALREADY_EXISTS"),
        ("SubmitRun", {"run_id": "../up"}, "INVALID_ARGUMENT"),
        ("SubmitRun", {"run_id": ".service"}, "INVALID_ARGUMENT"),
        ("SubmitRun", {"config": "behaviors: ["}, "INVALID_ARGUMENT"),
        ("SubmitRun", {"port": 70_000}, "INVALID_ARGUMENT"),
        ("SubmitRun", {"config": "env_settings: {env_path: ../game}"}, "PERMISSION_DENIED"),
        ("SubmitRun", {"initialize_from": ".."}, "PERMISSION_DENIED"),
        ("SubmitRun", {"set": ["demo_path=../token"]}, "PERMISSION_DENIED"),
        ("SubmitRun", {"set": ["env_settings.env_path=../game"]}, "PERMISSION_DENIED"),
        ("SubmitRun", {"set": ["no_such_key=1"]}, "INVALID_ARGUMENT"),
        ("DeleteRun", {"run_id": "main"}, "FAILED_PRECONDITION"),
        ("DeleteRun", {"run_id": ".."}, "NOT_FOUND"),
        ("DownloadRun", {"run_id": "."}, "NOT_FOUND"),
        ("ReadLog", {"run_id": "../log"}, "NOT_FOUND"),
        ("SubmitRun", {"run_id": "new", "resume": True}, "FAILED_PRECONDITION"),
        ("SwitchCheckpoint", {"run_id": "main"}, "FAILED_PRECONDITION"),
        ("SetParameter", {"run_id": "main", "name": "g", "value": 1e300}, "INVALID_ARGUMENT"),
        ("SetParameter", {"run_id": "main", "name": "g", "value": math.nan}, "INVALID_ARGUMENT"),
        ("SetParameter", {"run_id": "main", "name": "é"}, "INVALID_ARGUMENT"),
        ("DownloadModel", {"run_id": "main", "behavior": "../../token"}, "NOT_FOUND"),
    ],
)
def test_a_refusal_has_the_fitting_code_and_changes_nothing(served, method, fields, code):
    before = [run.run_id for run in served.call("ListRuns").runs]
    assert refusal(served, method, **fields).code.name == code
    assert [run.run_id for run in served.call("ListRuns").runs] == before
    assert not served.status("main").error


def test_two_processes_never_write_one_folder(served, capsys):
    with RunLock(RunFolder(served.results / "held")):
        assert "Another envbridge" in str(refusal(served, "SubmitRun", run_id="held"))
    results = ["--results-dir", str(served.results), "--port", "0"]
    assert main(["train", "--run-id", "main", "--resume", *results]) == 2
    assert "Another envbridge" in capsys.readouterr().err
    assert main(["serve", "--control-port", "0", "--http-port", "0", *results]) == 2
    assert "Another service" in capsys.readouterr().err


def test_pause_holds_a_game_and_a_parameter_reaches_it(served):
    def held():
        return any(game.state == api.Game.HELD for game in served.status("main").games)

    with playing(served.status("main").port, **served.connection()) as game:
        assert served.call("PauseRun", run_id="main").state == api.Run.PAUSED
        wait_until(held)
        steps = game.steps
        assert served.runs("set", "main", "gravity", "-9.5") == 0
        assert served.status("main").parameters == {"gravity": -9.5}
        assert game.steps == steps
        served.call("ResumeRun", run_id="main")
        wait_until(lambda: game.game.parameters.get("gravity", 0) == -9.5)


def test_watching_gives_old_summaries_and_then_new_ones(served):
    step = served.step("main")
    stream = served.stream("WatchMetrics", run_id="main")
    first = next(stream)
    assert (first.behavior, first.step) == (BEHAVIOR, 500)
    assert "Environment/Cumulative Reward" in first.scalars
    with playing(served.status("main").port, **served.connection()):
        assert any(metrics.step > step + 1000 for metrics in stream)


def test_the_command_line_prints_tables_and_json_and_saves_the_model(served, tmp_path, capsys):
    assert served.runs("checkpoint", "main", "--json") == 0
    behavior = json.loads(capsys.readouterr().out)["behaviors"][0]
    assert behavior["checkpoint_step"] > 2000
    assert served.runs("list") == 0
    assert f"{behavior['checkpoint_step']:,}" in capsys.readouterr().out
    assert served.runs("download", "main", BEHAVIOR, "-o", str(tmp_path)) == 0
    model = tmp_path / f"{BEHAVIOR}.onnx"
    onnx.checker.check_model(str(model))
    assert model.read_bytes() == (served.results / "main" / model.name).read_bytes()
    assert served.runs("status", "mian") == 2
    assert "main" in capsys.readouterr().err


def test_inference_serves_a_training_run_and_switches_without_dropping_a_game(served, tmp_path):
    def save():
        return served.call("SaveCheckpoint", run_id="main").behaviors[0].checkpoint_step

    def switch(**choice):
        run = served.call("SwitchCheckpoint", run_id="live", **choice)
        return run.behaviors[0].checkpoint_step

    older = save()
    (tmp_path / "config.yaml").write_text(config(), encoding="utf-8")
    flags = ["--run-id", "live", "--inference", "--realtime", "--initialize-from", "main"]
    assert served.runs("submit", str(tmp_path / "config.yaml"), *flags) == 0
    with MockGame("continuous", served.status("live").port, **served.connection()) as game:
        game.run(steps=100)
        wait_until(lambda: [b.checkpoint_step for b in served.status("live").behaviors] == [older])
        play("continuous", served.status("main").port, steps=500, **served.connection())
        newer = save()
        assert switch() == newer > older
        assert game.step()
        assert switch(step=older) == older
        assert refusal(served, "SwitchCheckpoint", run_id="live", step=1)
        assert game.step()
        assert served.status("live").behaviors[0].updates == 0
        stopped = served.call("StopRun", run_id="live")
        assert stopped.state == api.Run.STOPPED
        assert not game.step() and game.ended == "disconnected"
    assert not (served.results / "live").exists()
    assert "it serves the run main" in str(refusal(served, "DownloadRun", run_id="live"))
    log = "".join(chunk.text for chunk in served.stream("ReadLog", run_id="live"))
    assert log.count("Listening on port") == 1 and log.endswith("The run has stopped.\n")
    assert not served.call("DeleteRun", run_id="live").removed_folder
    assert RunFolder(served.results / "main").holds_training()


def test_a_realtime_run_holds_no_game_and_counts_what_it_drops(served, capsys, request):
    def dropped():
        return served.status("now").behaviors[0].dropped_steps

    port = served.call("SubmitRun", config=config(), run_id="now", realtime=True).port
    request.addfinalizer(lambda: served.call("StopRun", run_id="now"))
    with MockGame("continuous", port, **served.connection()) as game:
        wait_until(lambda: game.step() and served.step("now"))
        served.call("PauseRun", run_id="now")
        before = dropped()
        goal = game.steps + 1000
        while game.steps < goal:
            assert game.step()
    wait_until(lambda: dropped() > before + 900)
    served.call("StopRun", run_id="now")
    assert dropped() + served.step("now") <= game.steps
    assert served.runs("status", "now") == 0
    assert f"Dropped steps: {dropped():,}." in capsys.readouterr().out


def test_an_allowed_build_trains_to_the_end_without_a_token(served):
    launcher = write_launcher(served.folder / "builds", "continuous")
    text = config(max_steps=1000) + f"env_settings: {{env_path: {launcher.name}}}"
    served.call("SubmitRun", config=text, run_id="built")
    steps = [metrics.step for metrics in served.stream("WatchMetrics", run_id="built")]
    assert steps[:2] == [500, 1000]
    assert served.status("built").state == api.Run.FINISHED
    assert refusal(served, "ResumeRun", run_id="built").code is StatusCode.FAILED_PRECONDITION
    assert refusal(served, "SubmitRun", run_id="built").code is StatusCode.ALREADY_EXISTS


def test_a_run_that_keeps_crashing_is_given_up_and_the_others_go_on(served):
    spared = served.process.children()
    port = served.call("SubmitRun", config=config(), run_id="frail").port
    if sys.platform == "linux":
        assert not any("ENVBRIDGE_TOKEN" in each.environ() for each in served.process.children())
    for _ in range(MOST_RESTARTS + 1):
        victims = wait_until(lambda: [p for p in served.process.children() if p not in spared])
        for victim in victims:
            victim.kill()
        psutil.wait_procs(victims)
    wait_until(lambda: served.status("frail").state == api.Run.FAILED)
    frail = served.status("frail")
    assert frail.restarts == MOST_RESTARTS and "ended with status" in frail.error
    log = RunFolder(served.results / "frail").log.read_text(encoding="utf-8")
    assert log.count("Restarting it.") == MOST_RESTARTS and "[ERROR] The run has failed." in log
    assert play("continuous", served.status("main").port, steps=64, **served.connection()).steps

    revived = served.call("ResumeRun", run_id="frail")
    assert (revived.port, revived.error) == (port, "")
    assert refusal(served, "SubmitRun", run_id="third").code is StatusCode.RESOURCE_EXHAUSTED
    served.call("StopRun", run_id="frail")
