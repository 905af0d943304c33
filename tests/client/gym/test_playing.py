import subprocess
import sys

import numpy as np
import pytest

from envbridge_client import Game
from envbridge_client.gym import check, play
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_trainer.settings import read_config
from tests.client.scripted import entries, farewell, reply
from tests.support import ROOT

OURS = "tests.client.gym.environments"


def converse(serve, env_id, steps, envs=1, script=None, **trainer_options):
    trainer = serve({steps - 1: farewell()} | (script or {}), **trainer_options)
    play(env_id, Game(trainer.port), envs=envs)
    return trainer.steps


def story(steps, name):
    """Each entry as (observation, reward, what it is)."""
    kinds = {(False, False): "asks", (True, False): "ended", (True, True): "cut"}
    return [
        (list(e.observations[0].float_data.data), e.reward, kinds[e.done, e.max_step_reached])
        for step in steps
        for e in entries(step, name)
    ]


def test_only_a_pure_truncation_is_an_interruption(serve):
    steps = converse(serve, f"{OURS}:Endings-v0", 7)
    told = story(steps, "Endings-v0?team=0")
    # The reward is the action: the last choice that the mask allows, counted from the start.
    assert told[:4] == [
        ([0, 0], 0, "asks"),
        ([0, 1], 6, "asks"),
        ([0, 2], 7, "ended"),
        ([1, 0], 0, "asks"),
    ]
    assert (told[5], told[8]) == (([1, 2], 7, "cut"), ([2, 2], 7, "ended"))


def test_an_action_masks_method_is_obeyed(serve):
    told = story(converse(serve, f"{OURS}:Guarded", 3), "Guarded?team=0")
    assert [reward for _, reward, _ in told[1:3]] == [5, 5]


def test_a_reset_starts_afresh_without_endings(serve):
    steps = converse(serve, f"{OURS}:Endings", 3, script={1: reply(pb.RESET)})
    assert story(steps[2:], "Endings?team=0") == [([1, 0], 0, "asks")]


@pytest.mark.parametrize(
    ("make", "copies"),
    [("Endings", 16), ("Windowed", 1), ("twice_at_most", 2)],
)
def test_the_number_of_copies_is_chosen(serve, make, copies):
    steps = converse(serve, f"{OURS}:{make}", 1, envs=None)
    (name,) = steps[0].unity_output.rl_output.agentInfos
    assert len(entries(steps[0], name)) == copies


def test_copies_differ_and_follow_the_trainers_seed(serve):
    def starts(seed):
        told = story(converse(serve, "CartPole-v1", 1, envs=3, seed=seed), "CartPole-v1?team=0")
        return {tuple(observation) for observation, _, _ in told}

    assert starts(1) == starts(1)
    assert len(starts(1) | starts(2)) == 6


@pytest.mark.parametrize("env_id", [OURS, f"{OURS}:Herd", f"{OURS}:herd_in_turns"])
def test_parallel_agents_share_behaviors_and_leave_one_by_one(serve, env_id):
    assert check(env_id) == ["sheep", "wolf"]
    steps = converse(serve, env_id, 3)
    assert story(steps[1:2], "sheep?team=0") == [([1], -1, "ended"), ([1], 0, "asks")]
    assert story(steps[2:], "wolf?team=0") == [([2], 0, "cut"), ([0], 0, "asks")]
    assert len(story(steps[2:], "sheep?team=0")) == 3


def test_players_take_turns_as_teams_and_both_learn_the_result(serve):
    steps = converse(serve, f"{OURS}:Nim", 3)
    three, one, none = np.eye(4)[[3, 1, 0]].tolist()
    first = [(three, 0, "asks"), (none, -1, "ended"), (three, 0, "asks")]
    assert story(steps, "player?team=0") == first
    assert story(steps, "player?team=1") == [(one, 0, "asks"), (none, 1, "ended")]


@pytest.mark.parametrize(
    ("env_id", "message"),
    [
        ("CartPol-v1", "Did you mean: `CartPole`"),
        ("", "Give a registered id"),
        ("no_such_module:make", "No module named 'no_such_module'"),
        ("json", "no parallel_env"),
        ("builtins:dict", "gave a dict"),
        ("builtins:len", "raised TypeError"),
        (f"{OURS}:Wordy", "is a Text space"),
        (f"{OURS}:Misshapen", "does not fit the observation space"),
    ],
)
def test_check_says_what_is_wrong(env_id, message):
    with pytest.raises(EnvbridgeError, match=message):
        check(env_id)


@pytest.mark.parametrize(
    ("name", "code", "logged"),
    [("Endings", 0, ""), ("Wordy", 2, "is a Text space"), ("Crashing", 1, "the wheel came off")],
)
@pytest.mark.slow
def test_it_runs_as_a_unity_player_would(serve, tmp_path, name, code, logged):
    trainer, log = serve({1: farewell()}), tmp_path / "logs" / "Player-0.log"
    command = [sys.executable, "-m", "envbridge_client.gym", f"{OURS}:{name}", "-nographics"]
    command += ["-batchmode", "--mlagents-port", str(trainer.port), "-logFile", str(log)]
    assert subprocess.run(command, cwd=ROOT, capture_output=True, check=False).returncode == code
    text = log.read_text(encoding="utf-8")
    assert logged in text
    assert ("Traceback" in text) == (name == "Crashing")


@pytest.mark.parametrize("path", sorted((ROOT / "examples/gym").iterdir()), ids=lambda p: p.stem)
def test_each_example_configures_the_task_in_its_command(path):
    words = path.read_text(encoding="utf-8").split()
    assert list(read_config(path).behaviors) == [words[words.index("--gym") + 1]]


@pytest.mark.slow
def test_cartpole_learns(live_trainer):
    settings = read_config(ROOT / "examples/gym/cartpole.yaml").behavior("CartPole-v1")
    behavior = settings.model_dump(exclude_unset=True) | {"max_steps": 20_000}
    trainer = live_trainer({"behaviors": {"CartPole-v1": behavior}})
    returns = []
    play("CartPole-v1", Game(trainer.port), envs=16, on_episode=lambda _, r: returns.append(r))
    assert np.mean(returns[:30]) < 40
    assert np.mean(returns[-30:]) > 100
