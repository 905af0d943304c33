"""The fixture `evaluate_agent`."""

import numpy as np
import pytest

from envbridge_client import Game, Sensor
from envbridge_client.mock import write_launcher
from tests.trainer.evaluation.games import choosing, run_of

pytestmark = pytest.mark.slow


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
