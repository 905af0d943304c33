"""Whole runs that start from an agent whose game has changed."""

import logging
import shlex
from contextlib import closing

import numpy as np
import pytest
from safetensors.numpy import load_file

from envbridge_client import Game, RefusedError, Sensor
from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.engines.adapted import GodotEngine
from envbridge_trainer.run.start import carry_over_command
from envbridge_trainer.settings import RunSettings, read_config, read_settings
from tests.client.godot.plugin import Plugin, box, continuous, discrete, env_info
from tests.integration.support import only_checkpoints

AGENTS = 16
SMALL = {"hidden_units": 32, "normalize": True}
BEHAVIORS = {
    "dsac": {"hyperparameters": {"steps_per_update": 8, "batch_size": 64}, "time_horizon": 16},
    "ppo": {"hyperparameters": {"buffer_size": 256, "batch_size": 64, "learning_rate": 0.003}},
}


def config(trainer_type, **checkpoints):
    behavior = BEHAVIORS[trainer_type] | {"trainer_type": trainer_type, "network_settings": SMALL}
    behavior["reward_signals"] = {"extrinsic": {"gamma": 0.5}}
    return {"default_settings": behavior, "checkpoint_settings": checkpoints}


def play(trainer, steps, rules, size=3, branches=(3,), length=20):
    """The mean reward in each 1,600 steps, and the choices. `rules` gives rewards and endings."""
    rng, rewards, choices = np.random.default_rng(0), [], []
    reward, age = np.zeros((2, AGENTS))
    with Game(trainer.port) as game:
        agents = game.add_behavior("Picker", [Sensor.vector(size)], branches=branches)
        for _ in range(steps // AGENTS):
            seen = rng.random((AGENTS, size))
            choices.append(agents.decide(seen, reward=reward).discrete.copy())
            reward, lost = rules(seen, choices[-1])
            rewards.append(reward.mean())
            age += 1
            if len(over := np.flatnonzero(lost | (age == length))):
                agents.end(seen[over], ids=over, reward=reward[over], interrupted=~lost[over])
                reward[over] = age[over] = 0
    trainer.stop()
    return np.reshape(rewards, (-1, 100)).mean(1), np.concatenate(choices)


def largest(seen, chosen):
    return 1.0 * (chosen[:, 0] == seen[:, :3].argmax(1)), np.zeros(AGENTS, bool)


@pytest.fixture(params=BEHAVIORS)
def changed(request, live_trainer):
    """Trains an agent to name the largest of three values. Gives a run from it, and its score."""
    before = play(live_trainer(config(request.param, run_id="old")), 6400, largest)[0][-1]
    assert before > 0.75
    return live_trainer(config(request.param, run_id="new", initialize_from="old")), before


def test_a_new_choice_is_tried_and_used_where_a_new_value_says_so(changed, caplog):
    def with_a_joker(seen, chosen):
        reward, lost = largest(seen, chosen)
        return reward + 3 * (chosen[:, 0] == 3) * (seen[:, 3] > 0.5), lost

    caplog.set_level(logging.INFO)
    scores, _ = play(changed[0], 11_200, with_a_joker, size=4, branches=(4, 2))
    assert scores.min() > 0.8 * changed[1]
    assert scores[-1] > 1.6  # always playing the joker earns 1.5
    assert "'vector' has 4 values, not 3. The last is taken to be new." in caplog.text
    assert "start fresh" not in caplog.text


def test_a_fatal_button_ends_few_episodes(changed):
    def with_a_bomb(seen, chosen):
        return largest(seen, chosen)[0] * (chosen[:, 1] == 0), chosen[:, 1] == 1

    scores, choices = play(changed[0], 6400, with_a_bomb, branches=(3, 2), length=50)
    assert scores.min() > 0.8 * changed[1]
    assert 0 < choices[:, 1].mean() * 50 < 0.3  # so episodes keep over 85% of their length


def test_new_rewards_are_learned_and_the_old_ones_are_not_replayed(changed):
    def never_the_first(seen, chosen):
        return 20.0 * (chosen[:, 0] == 1 + seen[:, 1:].argmax(1)), np.zeros(AGENTS, bool)

    trainer, _ = changed
    assert play(trainer, 11_200, never_the_first)[0][-1] > 16  # the old policy earns about 13
    if (path := only_checkpoints(trainer.folder).replay_buffer).exists():
        assert set(load_file(path)["reward"]) == {0, 20}


def one_step(trainer, *sensors):
    with Game(trainer.port) as game:
        agents = game.add_behavior("Picker", sensors, branches=[2])
        for _ in range(40):
            agents.decide([np.ones((2, *each.spec.shape)) for each in sensors], reward=1)


@pytest.mark.parametrize("saved_config", [False, True])
def test_what_auto_sized_is_sized_again_and_what_the_user_set_stays(live_trainer, saved_config):
    own = {"trainer_type": "auto", "network_settings": {"hidden_units": 8}}
    first = live_trainer({"default_settings": own})
    one_step(first, Sensor.entities(2, 2))
    first.stop()
    start = {"run_id": "second", "initialize_from": "ppo"}
    path = first.folder / "configuration.yaml"
    settings = read_settings(path if saved_config else None, start)
    second = live_trainer(settings.model_dump(mode="json", exclude_unset=True))
    one_step(second, Sensor.entities(2, 2), Sensor.vector(200))
    second.stop()
    before, now = (
        read_config(each.folder / "configuration.yaml").behaviors["Picker"]
        for each in (first, second)
    )
    assert now.hyperparameters.buffer_size < before.hyperparameters.buffer_size
    assert now.network_settings.normalize and not before.network_settings.normalize
    assert now.network_settings.traces and now.network_settings.hidden_units == 8


def test_a_godot_game_keeps_each_action_by_name_and_cannot_resume_with_them_moved(live_trainer):
    def first_action(actions, seen, **checkpoints):
        network = {"network_settings": {"deterministic": True, "hidden_units": 8}}
        settings = {"default_settings": network, "checkpoint_settings": checkpoints}
        trainer = live_trainer(settings, engine=GodotEngine(RunSettings()))
        with closing(Plugin(trainer.port)) as game:
            spaces = {name: box(len(values)) for name, values in seen.items()}
            reply = game.start(env_info(1, spaces, actions), [seen])
            trainer.stop()
        return reply["action"][0]

    seen, actions = {"obs": [0.5, -2]}, {"turn": continuous(1), "move": continuous(2)}
    before = first_action(actions, seen, run_id="old")
    more = {"boost": continuous(1), "dash": discrete(2)} | actions
    now = first_action(more, {"ammo": [9]} | seen, run_id="new", initialize_from="old")
    assert now == {"boost": [0], "dash": 0} | {k: pytest.approx(x) for k, x in before.items()}
    renamed = {"aim": continuous(1), "move": continuous(2)}
    with pytest.raises(EnvbridgeError, match=r"another order.*--initialize-from old"):
        first_action(renamed, seen, run_id="old", resume=True)


def test_a_game_that_comes_back_changed_is_given_a_command_that_works(train, tmp_path):
    command = train(config("ppo"), "--run-id", "my game", "--sync")
    one_step(command, Sensor.vector(2))
    with pytest.raises(RefusedError, match="keep the agent with: envbridge train") as refusal:
        one_step(command, Sensor.vector(3))
    command.process.terminate()
    command.wait()
    words = shlex.split(
        str(refusal.value).partition("with: ")[2].removesuffix("(FAILED_PRECONDITION)")
    )
    start = ["--initialize-from", "my game", "--run-id", "my game-2"]
    assert words == ["envbridge", "train", *start, "config.yaml", "--port", "0", "--sync"]
    again = train(config("ppo"), *start, "--sync")
    one_step(again, Sensor.vector(3))
    again.wait_for("Picker has changed, and its agent is carried over")
    again.wait_for("]   'vector' has 3 values, not 2.")


def test_the_command_of_a_resumed_run_names_its_saved_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a", "a-2":
        (tmp_path / "runs" / name).mkdir(parents=True)
    (tmp_path / "saved.yaml").write_text("debug: false\n", encoding="utf-8")
    settings = read_settings("saved.yaml", {"run_id": "a", "results_dir": "runs"})
    typed = "--resume --run-id=a --results-dir runs --engine godot --env-args --force"
    assert carry_over_command(settings, typed.split()) == (
        "envbridge train saved.yaml --initialize-from a --run-id a-3 --results-dir runs "
        "--engine godot --env-args --force"
    )
