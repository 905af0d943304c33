"""Which model a download gives, and what it says about it."""

import json

import pytest

from envbridge_client.mock import play
from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_trainer.cli import main
from envbridge_trainer.metrics.saved_progress import SavedProgress
from envbridge_trainer.metrics.scores import Returns
from envbridge_trainer.metrics.status import BehaviorStatus, RunStatus
from envbridge_trainer.results.downloads import (
    NoModelError,
    OfferedModel,
    offered_models,
    read_model,
)
from envbridge_trainer.results.hub_contents import contents
from envbridge_trainer.results.results import Results
from envbridge_trainer.service.client import ControlClient
from envbridge_trainer.storage.checkpoint import Checkpoint, CheckpointInfo
from envbridge_trainer.storage.folder import RunFolder
from tests.support import wait_until
from tests.trainer.service.support import BEHAVIOR

RUN = RunStatus(
    state="training", behaviors=[BehaviorStatus(name="A/B", step=350, checkpoint_step=100)]
)


def checkpoint(step):
    facts = {"reward": step / 100, "created": 0, "trainer_type": "ppo", "reward_signals": []}
    empty = {"model_format": {}, "blueprint": {}, "run_state": {}}
    return Checkpoint(CheckpointInfo(behavior="A/B", step=step, serial=step, **facts, **empty), {})


@pytest.fixture
def results(tmp_path):
    directory = RunFolder(tmp_path).checkpoints("A/B")
    directory.save(checkpoint(100), b"early", keep=5)
    directory.save_best(checkpoint(150), b"best")
    directory.save(checkpoint(200), b"late", keep=5)
    return Results(tmp_path, "r")


def test_each_model_comes_with_its_own_checkpoints_facts(results):
    for which, name, data, facts in (
        (None, "A%2FB.onnx", b"late", {"step": 200, "latest": True, "steps_behind": 150}),
        ("best", "A%2FB-best-150.onnx", b"best", {"step": 150, "best": True, "steps_behind": 200}),
        (100, "A%2FB-100.onnx", b"early", {"step": 100, "steps_behind": 250}),
    ):
        info = OfferedModel(
            behavior="A/B", shipped=which is None, score=facts["step"] / 100, **facts
        )
        assert read_model(results, RUN, "", which) == (info, name, data)
    assert [each.step for each in offered_models(results, RUN, "A/B")] == [200, 150]


def test_under_auto_the_best_model_is_the_one_to_ship_and_the_hub_card_is_of_it(results):
    directory = results.folder.checkpoints("A/B")
    results.folder.configuration.write_text("behaviors: {}", "utf-8")
    for save, step, returns in ((directory.save_best, 300, [8, 10]), (directory.save, 400, [0, 4])):
        progress = SavedProgress(score=Returns.of(returns).estimate()).model_dump(mode="json")
        saved = checkpoint(step).with_info(ships_best=True, created=step, progress=progress)
        save(saved, str(step).encode(), *[5] * (step == 400))
    latest, best = offered_models(results, RUN, "A/B")
    assert (latest.shipped, best.shipped, best.score_basis) == (False, True, "2 episodes")
    files = contents(results, "configuration.yaml", "someone/r")
    assert files["A%2FB.onnx"].read_bytes() == results.model().read_bytes() == b"300"
    assert b"9.00 +/- 1.41, over 2 episodes" in files["README.md"]


def test_a_missing_model_is_never_replaced_by_another(results):
    results.folder.checkpoints("A/B").save(checkpoint(300), None, keep=5)
    for which, fault in ((None, "no model for its checkpoint of step 300"), (199, "step 199")):
        with pytest.raises(NoModelError, match=f"{fault}.*with a model: 100, 200, best"):
            read_model(results, RUN, "A/B", which)
    assert [each.step for each in offered_models(results, RUN, "A/B")] == [150]


def test_a_run_in_inference_mode_says_what_it_serves(results):
    info = read_model(results, RUN.model_copy(update={"inference": True}), "", None).info
    assert (info.step, info.served_step, info.steps_behind) == (200, 100, 0)


def test_a_live_runs_download_says_how_far_behind_it_is_or_saves_first(served, tmp_path, capsys):
    def download(*flags):
        assert served.runs("download", "main", BEHAVIOR, "-o", str(tmp_path), *flags) == 0
        text = capsys.readouterr().out
        return json.loads(text) if "--json" in flags else text

    saved = download("--save", "--json")["step"]
    play("continuous", served.status("main").port, steps=200, **served.connection())
    wait_until(lambda: served.status("main").behaviors[0].step > saved)
    text = download()
    assert f"the latest checkpoint of {BEHAVIOR}, from step {saved:,}" in text
    assert "steps further" in text and "--save" in text
    fresh = download("--save", "--json")
    assert fresh["step"] > saved and (fresh["latest"], fresh["steps_behind"]) == (True, 0)

    best = RunFolder(served.results / "main").checkpoints(BEHAVIOR).best()
    name = f"{BEHAVIOR}-best-{best.info.step}.onnx"
    assert f"best checkpoint of {BEHAVIOR}" in download("--checkpoint", "best")
    assert (tmp_path / name).read_bytes() == best.model.read_bytes()
    address = f"/model?run=main&behavior={BEHAVIOR}&checkpoint="
    _, headers, body = served.get(f"{address}best")
    assert body == best.model.read_bytes() and headers["Content-Disposition"].endswith(name)
    assert json.loads(headers["Envbridge-Model"])["step"] == best.info.step
    _, headers, _ = served.get(f"{address}latest")
    assert headers["Content-Disposition"].endswith(f"{BEHAVIOR}-{fresh['step']}.onnx")
    assert [served.get(address + wrong)[0] for wrong in ("1", "newest")] == [404, 400]


def test_a_download_is_of_the_model_to_ship_unless_the_last_is_asked_for(results, monkeypatch):
    def stream(method, run_id, behavior, as_checkpoint, best=False):
        info, name, data = read_model(results, RUN, "", "best" if best else None)
        flags = info.model_dump(include={"step", "best", "latest", "shipped"})
        yield api.ModelChunk(file_name=name, info=api.ModelInfo(**flags), data=data)

    def download(*flags):
        folder = results.path / "downloads"
        assert main(["runs", "download", "r", "-o", f"{folder}/", *flags]) == 0
        return (folder / "A%2FB.onnx").read_bytes()

    monkeypatch.setattr(ControlClient, "stream", staticmethod(stream))
    assert download() == b"late"
    newest = checkpoint(300).with_info(ships_best=True)
    results.folder.checkpoints("A/B").save(newest, b"later", keep=5)
    assert (download(), download("--checkpoint", "last")) == (b"best", b"later")
