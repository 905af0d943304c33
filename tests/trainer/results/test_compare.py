import json
import os
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import yaml

import envbridge
from envbridge_client.mock import play
from envbridge_trainer.cli import main
from envbridge_trainer.metrics.scores import Estimate
from envbridge_trainer.metrics.statistics import ELO_TAG, GROUP_REWARD_TAG, REWARD_TAG
from envbridge_trainer.metrics.status import Process, RunStatus
from envbridge_trainer.results.comparison import compare
from envbridge_trainer.settings.differences import differences
from envbridge_trainer.storage.checkpoint import read_checkpoint, write_checkpoint
from envbridge_trainer.storage.summaries import SummaryRecord
from tests.support import ROOT
from tests.trainer.conftest import QUIET
from tests.trainer.results.support import write_run


@pytest.fixture
def output(tmp_path, capsys):
    def run(*names, status=0):
        assert main(["compare", *map(str, names), "--results-dir", str(tmp_path)]) == status
        return " ".join("".join(capsys.readouterr()).split())

    return run


def test_a_real_gap_is_told_from_noise_and_only_differing_settings_show(tmp_path, output):
    write_run(tmp_path / "a", [5] * 20)
    write_run(tmp_path / "b", [5] * 20, seed=2, rate=1e-3)
    write_run(tmp_path / "c", [6] * 20, seed=3, rate=1e-2)
    text = output("a", "b", tmp_path / "c")
    assert "b is within noise of a" in text and "c is ahead of a" in text
    assert "hyperparameters.learning_rate 0.0003 0.001 0.01" in text
    assert "SETTING" not in output("a", "a")


@pytest.mark.slow
def test_equal_runs_are_seldom_called_different(tmp_path):
    runs = [envbridge.load(write_run(tmp_path / str(n), [5] * 12, seed=n).path) for n in range(120)]
    verdicts = [next(compare(pair)).verdicts[0] for pair in zip(runs[::2], runs[1::2], strict=True)]
    assert sum("within noise" not in each for each in verdicts) <= 3


def test_a_short_run_is_judged_at_the_step_that_both_have_reached(tmp_path, output):
    write_run(tmp_path / "long", range(40))
    write_run(tmp_path / "short", range(0, 20, 2), seed=2)
    text = output("long", "short")
    assert "short is ahead of long" in text and "AT STEP 10,000" in text


def test_with_several_seeds_their_spread_is_the_noise(tmp_path, output):
    for seed, (old, new) in enumerate([(2, 3), (8, 9), (5, 6)]):
        write_run(tmp_path / f"old{seed}", [old] * 20, seed)
        write_run(tmp_path / f"new{seed}", [new] * 20, seed, rate=1e-3)
    assert "new0 is ahead of old0" in output("old0", "new0")
    everything = output(*(f"{kind}{seed}" for kind in ("old", "new") for seed in range(3)))
    assert "new0 + new1 + new2 is within noise of old0 + old1 + old2" in everything


def test_a_policy_that_wanders_between_summaries_is_not_called_better(tmp_path, output):
    write_run(tmp_path / "steady", [5] * 20, spread=0.1)
    write_run(tmp_path / "wandering", [3, 7, 4, 6, 7] * 4, seed=2, spread=0.1)
    assert envbridge.load("wandering", tmp_path).score() > 6
    assert "wandering is within noise of steady" in output("steady", "wandering")


def write_lessons(path, means, changes_at, hard=1.0):
    tag = "Environment/Lesson Number/level"
    folder = write_run(path, means, spread=0.1, scalars=lambda n: {tag: n >= changes_at})
    easy = {"name": "easy", "value": 0, "completion_criteria": {"behavior": "Ball"}}
    level = {"curriculum": [easy, {"name": "hard", "value": hard}]}
    with folder.configuration.open("a", encoding="utf-8") as file:
        yaml.safe_dump({"environment_parameters": {"level": level}}, file)
    return folder


def test_only_scores_under_the_same_environment_parameters_are_ranked(tmp_path, output):
    write_lessons(tmp_path / "weak", [7] * 20, changes_at=99)
    write_lessons(tmp_path / "strong", [9] * 10 + [4] * 10, changes_at=10)
    write_lessons(tmp_path / "stronger", [9] * 5 + [5] * 15, changes_at=5)
    write_lessons(tmp_path / "harder", [9] * 10 + [2] * 10, changes_at=10, hard=2.0)
    write_run(tmp_path / "plain", [1] * 20)
    pinned = write_run(tmp_path / "pinned", [2] * 20).report
    pinned.write_text(json.dumps(json.loads(pinned.read_bytes()) | {"parameters": {"level": 3}}))
    assert "stronger is ahead of strong" in output("strong", "stronger")
    for first, second, why in (
        ("weak", "strong", "level is 1 (lesson hard) in strong, and 0 (lesson easy) in weak"),
        ("strong", "harder", "level is 2 (lesson hard) in harder, and 1 (lesson hard) in strong"),
        ("plain", "pinned", "level is 3 (pinned) in pinned, and not set in plain"),
    ):
        text = output(first, second)
        assert f"{second} is not ranked against {first}" in text and why in text


def test_an_old_runs_score_never_reaches_back_into_an_earlier_lesson(tmp_path):
    folder = write_lessons(tmp_path, [9] * 18 + [6, 4], changes_at=19)
    (behavior,) = envbridge.load(folder.path).status().behaviors
    assert behavior.mean_reward == pytest.approx(4, abs=0.05) and behavior.score.count == 50


def test_an_old_summary_of_one_episode_counts_as_one_episode(tmp_path):
    with write_run(tmp_path, [5] * 20, spread=0.0).summaries.open("ab") as file:
        last = SummaryRecord(behavior="Ball", step=20_100, scalars={REWARD_TAG: -96}, episodes=1)
        file.write(last.line())
    score = envbridge.load(tmp_path).curves.score("Ball")
    assert (score.mean, score.basis) == (pytest.approx(4), "101 episodes")


def test_the_score_at_a_step_is_the_one_that_the_run_had_then(tmp_path):
    scores = {100: Estimate(mean=1, error=0.1, count=40), 200: None, 300: Estimate(mean=3, count=1)}
    lines = [
        SummaryRecord(behavior="A", step=step, scalars={}, score=9, estimate=it and it.model_dump())
        for step, it in scores.items()
    ]
    write_run(tmp_path, []).summaries.write_bytes(b"".join(each.line() for each in lines))
    curves = envbridge.load(tmp_path).curves
    assert [curves.score("A", step) for step in (99, 199, 200, 300)] == [None, *scores.values()]


def test_mlagents_episodes_are_counted_from_its_histograms(tmp_path):
    from tensorboardX import SummaryWriter
    from tensorboardX.proto.summary_pb2 import Summary

    returns = np.random.default_rng(0).normal(3, 2, (10, 60))
    with SummaryWriter(str(tmp_path / "Ball")) as writer:
        for number, own in enumerate(returns, start=1):
            histogram = {"num": 60, "sum": own.sum(), "sum_squares": own @ own, "max": own.max()}
            values = [
                {"tag": REWARD_TAG, "simple_value": own.mean()},
                {"tag": f"{REWARD_TAG}_hist", "histo": histogram},
            ]
            writer.file_writer.add_summary(Summary(value=values), 1000 * number)
    score, last = envbridge.load(tmp_path).status().behaviors[0].score, returns[-2:]
    assert score.basis == "120 episodes"
    assert (score.mean, score.std) == pytest.approx((last.mean(), last.std(ddof=1)), rel=1e-5)


@pytest.mark.parametrize("name", ["camera", "discrete", "hybrid", "nim", "sacrifice"])
def test_a_status_that_version_0_1_stored_opens(name):
    run = envbridge.load(ROOT / "tests/reliability/stored_runs/0.1.0-df80165" / name)
    stored, status = json.loads(run.folder.report.read_bytes()), run.status()
    assert (status.state, status.reason) == (stored["state"], stored["reason"])
    (behavior,), (old,) = status.behaviors, stored["behaviors"]
    assert (behavior.step, behavior.sensors[0].name) == (old["step"], old["sensors"][0]["name"])
    assert behavior.score.mean == old["score"]
    games = [{"id": 1, "state": "playing", "exchanges": 5, "error": ""}]
    assert RunStatus.model_validate(stored | {"state": "training", "games": games}).behaviors


def test_self_play_runs_are_not_ranked(tmp_path, output):
    for seed in (1, 2):
        write_run(tmp_path / str(seed), [seed] * 10, seed, scalars=lambda n: {ELO_TAG: 1200 + n})
    text = output(1, 2)
    assert "envbridge match 1 2" in text and "ahead" not in text


def test_runs_with_other_rewards_are_judged_by_a_statistic(tmp_path, output):
    def coins(mean, tag="Coins"):
        return lambda n: {tag: mean + 0.1 * (-1) ** n}

    write_run(tmp_path / "a", [1] * 20, scalars=coins(5))
    write_run(tmp_path / "b", [100] * 30, 2, rate=1e-3, scalars=coins(3))
    write_run(tmp_path / "c", [100] * 20, 3, rate=2e-3, scalars=coins(5.01))
    write_run(tmp_path / "d", [100] * 20, 4, rate=3e-3, scalars=coins(7, "Score"))
    assert "b is ahead of a" in output("a", "b")
    text = output("a", "b", "c", "d", "--by", "Coins")
    assert "b is lower in Coins than a: 3.02 against 5.02 at step 20,000" in text
    assert "c is within noise of a" in text and "d has no Coins." in text
    assert "d 7.02" in output("d", "--by", "Score")  # the game's own, not ours
    assert "Their games sent: Coins, Game/Score." in output("a", "d", "--by", "coins", status=2)


def test_a_mean_that_version_0_1_took_over_too_few_episodes_is_not_shown(tmp_path):
    stored = ROOT / "tests/reliability/stored_runs/0.1.0-df80165/discrete"
    run = envbridge.load(shutil.copytree(stored, tmp_path / "run"))
    run.folder.report.unlink()
    latest = run.folder.checkpoints("Walker").find(None)
    progress = latest.info.progress | {"target_mean": None, "score": None}
    write_checkpoint(
        latest.path, read_checkpoint(latest.path).with_info(reward=-5, progress=progress)
    )
    assert run.score() == run.curves.score("Walker").mean > 0


def test_the_list_has_nested_and_released_runs_and_survives_damage(tmp_path, output):
    assert "no runs" in output()
    shutil.copytree(ROOT / "tests/reliability/stored_runs/0.1.0/nim", tmp_path / "old" / "nim")
    damaged = write_run(tmp_path / "damaged", [1, 2, 3])
    damaged.configuration.write_bytes(b"\xff: [")
    damaged.report.write_bytes(b"{")
    text = output()
    assert "old/nim" in text and "ELO" in text and "damaged" in text
    assert "cannot be read" in output("damaged", "old/nim")
    assert "damaged, old/nim" in output("absent", status=2)


def test_a_run_of_mlagents_is_read_from_its_tensorboard_files(tmp_path, output):
    from tensorboardX import SummaryWriter
    from tensorboardX.proto.summary_pb2 import Summary

    write_run(tmp_path / "new", [30] * 20)
    with SummaryWriter(str(tmp_path / "old" / "Ball")) as writer:
        for step in range(1, 21):
            writer.add_histogram(f"{REWARD_TAG}_hist", [1, 2], 1000 * step)
            spaced = Summary(
                value=[{"tag": REWARD_TAG, "simple_value": step}]
            )  # as torch writes it
            writer.file_writer.add_summary(spaced, 1000 * step)
            writer.add_scalar("Policy/Entropy", 0.0, 1000 * step)
    shutil.copy(tmp_path / "new" / "configuration.yaml", tmp_path / "old")
    with next((tmp_path / "old" / "Ball").iterdir()).open("ab") as file:
        file.write(b"a record that was cut off")
    old = envbridge.load("old", tmp_path)
    assert old.history() == [(1000 * step, step) for step in range(1, 21)]
    assert (old.score(), old.status().behaviors[0].score_basis) == (18, "5 summaries")
    assert old.curves.tags() == {"Ball": [REWARD_TAG, "Policy/Entropy", "Score"]}
    assert "new is ahead of old" in output("old", "new") and "ended Ball 20,000" in output()


def test_curves_follow_a_file_that_grows_is_cut_short_and_is_rewritten(tmp_path):
    def line(step, reward, **more):
        return SummaryRecord(behavior="A", step=step, scalars={REWARD_TAG: reward, **more}).line()

    path = write_run(tmp_path, []).summaries
    curves = envbridge.load(tmp_path).curves
    assert not len(curves.curve("A"))
    text = line(1, -1.0, **{GROUP_REWARD_TAG: 3.0}) + line(2, 5.0, Score=7.0) + line(3, 6.0)
    path.write_bytes(text[:-5])
    assert curves.curve("A").values.tolist() == [2, 5]
    path.write_bytes(text)
    assert curves.curve("A").values.tolist() == [2, 5, 6]
    assert curves.curve("A", "Game/Score").steps.tolist() == [2]
    path.write_bytes(text + line(2, 8.0) + line(3, float("nan")))
    assert curves.curve("A").values.tolist() == [2, 8]
    path.write_bytes(b"".join(line(step, step % 2) for step in range(1, 1001)))
    thin = curves.curve("A").thinned(250)
    assert (thin.steps.tolist(), set(thin.values)) == (list(range(4, 1001, 4)), {0.5})


def rows_of_settings(tmp_path, *configs):
    """`differences` between runs that each trained the behavior of their config's key `trains`."""
    runs = []
    for index, config in enumerate(configs):
        folder = write_run(tmp_path / str(index), [1], behavior=config.pop("trains", "Ball"))
        folder.configuration.write_text(yaml.safe_dump(config), "utf-8")
        runs.append(envbridge.load(folder.path).settings)
    return differences(runs)


def rated(rate, **more):
    return {"hyperparameters": {"learning_rate": rate}, **more}


@pytest.mark.parametrize(
    "other",
    [
        {"behaviors": {"Ball": rated(1e-6)}},
        {"default_settings": rated(1e-6)},
        {"default_settings": rated(1e-6), "behaviors": {"Absent": rated(0.5, time_horizon=3)}},
        {"default_settings": rated(1e-6), "behaviors": {"Ball": {"time_horizon": 64}}},
    ],
)
def test_settings_are_those_that_the_behavior_got_however_they_were_written(tmp_path, other):
    found = rows_of_settings(tmp_path, {"behaviors": {"Ball": rated(3e-3)}}, other)
    assert found == {"hyperparameters.learning_rate": [3e-3, 1e-6]}


def test_a_behavior_that_was_renamed_is_still_compared(tmp_path):
    configs = ({"default_settings": rated(r), "trains": n} for r, n in [(1, "v1.0"), (2, "v1.1")])
    found = rows_of_settings(tmp_path, *configs)
    assert found == {"behaviors": ["v1.0", "v1.1"], "hyperparameters.learning_rate": [1, 2]}


def test_a_setting_that_is_off_in_one_run_differs_and_one_of_another_algorithm_does_not(tmp_path):
    clipped = {"default_settings": {"hyperparameters": {"max_grad_norm": 0.5}}}
    ppo, sac = ({"default_settings": {"trainer_type": each}} for each in ("ppo", "sac"))
    assert rows_of_settings(tmp_path, ppo, clipped) == {
        "hyperparameters.max_grad_norm": [None, 0.5]
    }
    found = rows_of_settings(tmp_path, ppo, sac)
    assert found["trainer_type"] == ["ppo", "sac"]
    assert all(None not in values for values in found.values())


@pytest.mark.slow
def test_what_auto_chose_is_compared_with_a_config(tmp_path, trained):
    keys = {"max_steps": 200, "hyperparameters.learning_rate": 1e-6}
    with envbridge.start(set=keys, results_dir=tmp_path, no_page=True, **QUIET) as training:
        play("continuous", training.port)
        auto = training.wait()
    found = differences([auto.settings, trained.settings])
    assert found["hyperparameters.learning_rate"][0] == 1e-6 and found["max_steps"] == [200, 3000]
    assert "auto" not in found.get("trainer_type", ())
    assert all(None not in values for values in found.values())


def test_a_killed_runs_figures_are_those_at_the_end_of_its_curve(trained, tmp_path):
    run = envbridge.load(shutil.copytree(trained.path, tmp_path / "run"))
    (saved,) = run.status().behaviors
    beat = RunStatus(state="training", behaviors=[saved.model_copy(update={"step": 9999})])
    run.folder.report.unlink()
    run.folder.heartbeat.write_text(beat.model_dump_json(), "utf-8")
    with run.folder.summaries.open("ab") as file:
        for step in range(3500, 9001, 500):
            estimate = {"mean": 70 * step / 9000, "count": 100}
            file.write(
                SummaryRecord(behavior=saved.name, step=step, scalars={}, estimate=estimate).line()
            )
    (behavior,) = (report := run.status()).behaviors
    assert (report.state, behavior.step, behavior.mean_reward) == ("killed", 9000, 70)
    assert behavior.checkpoint_step == saved.step


def test_a_heartbeat_tells_training_from_hung_and_killed(trained, tmp_path):
    run = envbridge.load(shutil.copytree(trained.path, tmp_path / "run"))
    (saved,) = run.status().behaviors
    run.folder.report.unlink()
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as gone:
        pass

    def report(pid, age):
        process = Process(host=socket.gethostname(), id=pid, created=psutil.Process().create_time())
        ahead = saved.model_copy(update={"step": 9999, "steps_per_second": 5.0})
        beat = RunStatus(
            state="training", time=time.time() - age, process=process, behaviors=[ahead]
        )
        run.folder.heartbeat.write_text(beat.model_dump_json(), "utf-8")
        (behavior,) = (found := run.status()).behaviors
        return found.state, behavior.step, behavior.steps_per_second

    assert report(os.getpid(), 0) == ("training", 9999, 5)
    assert report(os.getpid(), 60) == ("hung", 9999, 0)
    assert report(gone.pid, 5) == ("killed", saved.step, 0)


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="there a closed pipe is not told from other errors")
def test_output_that_nobody_reads_any_more_gives_no_traceback(tmp_path):
    command = [
        sys.executable,
        "-u",
        "-m",
        "envbridge_trainer",
        "compare",
        "--results-dir",
        tmp_path,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 1
