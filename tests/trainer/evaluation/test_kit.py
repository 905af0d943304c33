"""The fixture `evaluate_agent`, and the example that uses it."""

import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

from envbridge_client import Game, Sensor
from envbridge_client.mock import write_launcher
from tests.support import ROOT
from tests.trainer.evaluation.games import choosing, run_of, train

pytestmark = pytest.mark.slow


def test_the_example_finds_the_level_that_became_unbeatable(tmp_path):
    folder = shutil.copytree(ROOT / "examples/testing", tmp_path / "game")
    source = folder / "jumper.py"
    run = train(runpy.run_path(str(source))["play"], tmp_path, max_steps=4000)
    shutil.copytree(run, folder / "results/jumper", dirs_exist_ok=True)
    source.write_text(source.read_text("utf-8").replace('"__o  __ _', '"__o   _ _'), "utf-8")
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'temp'}"]
    said = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout
    assert "1 failed, 2 passed" in said and "test_the_level_can_be_beaten[1]" in said
    assert "its Arrived of 0 ± 0 is below 0.5." in said.replace("\\xb1", "±")
    assert "envbridge ui" in said and len(list(tmp_path.glob("temp/*0/*/*/episodes.json"))) == 1


def test_it_launches_a_build(evaluate_agent, trained, tmp_path):
    build = write_launcher(tmp_path, "continuous")
    (report,) = evaluate_agent(trained.path, build, episodes=20, fail_below=-10).values()
    assert report["episodes"] == 20 and report["score"]["mean"] > -10


def test_a_level_that_never_ends_fails_in_time(evaluate_agent, tmp_path):
    def endless(port):
        with Game(port) as game:
            agents = game.add_behavior("Agent", [Sensor.vector(1)], branches=[2])
            while True:
                agents.decide(np.zeros((1, 1)))

    with pytest.raises(pytest.fail.Exception, match="too soon"):
        evaluate_agent(run_of(tmp_path / "run", choosing([0.5, 0.5])), endless, timeout=0.5)
