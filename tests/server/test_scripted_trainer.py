import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import numpy as np
import pytest

from envbridge_client import Game, RefusedError, Sensor
from envbridge_protos import ActionBuffers, EnvbridgeError
from envbridge_protos.side_channels import RawBytesChannel
from tests.support import ROOT

OBS = np.array([[1.0], [2.0]])


def agents(game, name="Agent"):
    return game.add_behavior(name, [Sensor.vector(1)], continuous=1, branches=[3])


def test_random_actions_are_seeded_and_obey_masks(scripted_trainer):
    def play(seed):
        with Game(scripted_trainer(seed=seed).port) as game:
            mask = np.tile([False, True, False], (100, 1))
            return agents(game).decide(np.zeros((100, 1)), forbidden=mask)

    first, again, other = play(1), play(1), play(2)
    assert set(first.discrete.ravel()) == {0, 2}
    assert -1 <= first.continuous.min() < -0.5 < 0.5 < first.continuous.max() <= 1
    assert first.continuous.tolist() == again.continuous.tolist() != other.continuous.tolist()


def test_each_behavior_follows_its_script_and_all_is_kept(scripted_trainer):
    def echo(name, decisions):
        return ActionBuffers(decisions.obs[0], [[len(name) - 3]] * len(decisions))

    trainer = scripted_trainer({"Echo": echo, "Fixed": ActionBuffers([[0.5]], [[2]]), "Z": "zeros"})
    with Game(trainer.port) as game:
        echoing, fixed = agents(game, "Echo"), agents(game, "Fixed")
        assert echoing.decide(OBS).continuous.tolist() == OBS.tolist()
        echoing.end(OBS[1:], ids=[1], reward=3, interrupted=True)
        assert fixed.decide(OBS).discrete.tolist() == [[2], [2]]
        assert not agents(game, "Z").decide(OBS).continuous.any()
    assert [step.obs[0].item() for step in trainer.decisions("Echo")] == [1, 2]
    assert [(t.agent_id, t.reward, t.interrupted) for t in trainer.terminals("Echo")] == [(1, 3, 1)]
    assert trainer.specs["Fixed"].action_spec == (1, (3,))


def test_side_channels_go_both_ways(scripted_trainer):
    trainer, channel = scripted_trainer(), RawBytesChannel(uuid4())
    trainer.set_parameter("size", 1)
    with Game(trainer.port, side_channels=[channel]) as game:
        assert game.parameters.get("size", 0) == 1
        trainer.set_parameter("size", 2)
        trainer.send(channel.channel_id, b"down")
        channel.send_raw_data(b"up")
        game.stats.add("Coins", 4)
        behavior = agents(game)
        behavior.decide(OBS)
        behavior.decide(OBS)
        assert game.parameters.get("size", 0) == 2
    assert channel.get_and_clear_received_messages() == [b"down"]
    assert trainer.received(channel.channel_id) == [b"up"]
    assert trainer.stats == {"Coins": [4]}


def test_reset_and_quit_reach_a_mock_game(scripted_trainer, mock_game):
    trainer = scripted_trainer()
    game = mock_game("hybrid", trainer.port)
    trainer.reset()
    assert game.run(steps=100).resets == 1
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(game.run)
        trainer.wait_until(lambda: len(trainer.steps) > 10)
        trainer.quit()
        assert report.result().ended == "trainer"
    with pytest.raises(TimeoutError, match="0 games connected"):
        trainer.wait_until(lambda: False, timeout=0)


@pytest.mark.parametrize(
    ("script", "error"),
    [
        (lambda name, decisions: pytest.fail("as scripted"), pytest.fail.Exception),
        (ActionBuffers([[0.0, 0.0]]), EnvbridgeError),
    ],
)
def test_a_failing_script_fails_the_test(scripted_trainer, script, error):
    trainer = scripted_trainer(script)
    with Game(trainer.port) as game, pytest.raises(RefusedError, match="script failed"):
        agents(game).decide(OBS)
    assert len(trainer.refusals) == 1
    with pytest.raises(error):
        trainer.stop()


def test_an_unknown_script_is_refused_at_once(scripted_trainer):
    with pytest.raises(EnvbridgeError, match="randum"):
        scripted_trainer("randum")


@pytest.mark.slow
def test_the_manuals_example_passes_in_another_project(tmp_path):
    manual = (ROOT / "docs" / "testing.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    (example,) = (block for block in blocks if "def test_a_real_trainer" in block)
    light, _, rest = example.partition("def test_a_real_trainer")
    probe = "def test_no_torch():\n    import sys\n    assert 'torch' not in sys.modules\n\n\n"
    (tmp_path / "test_mine.py").write_text(
        f"{light}{probe}def test_a_real_trainer{rest}", encoding="utf-8"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp", "scratch"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert f"{example.count('def test_') + 1} passed" in result.stdout, result.stdout
