"""Fails when a change makes a level of jumper.py unbeatable. Train the agent once, in this folder:

envbridge train --run-id jumper --set max_steps=2000    # and beside it: python jumper.py
pytest
"""

from pathlib import Path

import jumper
import pytest

AGENT = Path(__file__).parent / "results" / "jumper"


@pytest.mark.parametrize("level", range(len(jumper.LEVELS)))
def test_the_level_can_be_beaten(evaluate_agent, level):
    evaluate_agent(AGENT, jumper.play, parameters={"level": level}, by="Arrived", fail_below=0.5)
