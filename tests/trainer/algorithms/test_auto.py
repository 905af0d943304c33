import pytest
import torch

from envbridge_trainer.algorithms.auto import choose
from envbridge_trainer.algorithms.factory import make_algorithm
from envbridge_trainer.data import BehaviorFound
from envbridge_trainer.settings import ConfigError, dump_config, parse_config
from tests.trainer.policies import behavior, sensor

VECTORS = behavior(sensor(8))
WITH_MEMORY = "default_settings: {trainer_type: auto, network_settings: {memory: {}}}"


def chosen(text="", spec=VECTORS, **seen):
    return choose(parse_config(text).behavior("A"), BehaviorFound("A", spec, 0, **seen), None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "auto"),
        ("behaviors: {A: }", "auto"),
        ("behaviors: {A: {max_steps: 9, self_play: {}}}", "auto"),
        ("default_settings: {summary_freq: 9}", "auto"),
        ("behaviors: {A: {hyperparameters: {batch_size: 64}}}", "ppo"),
        ("behaviors: {A: {network_settings: {normalize: true}}}", "ppo"),
        ("behaviors: {A: {reward_signals: {extrinsic: {}}}}", "ppo"),
        ("{default_settings: {hyperparameters: {beta: 0}}, behaviors: {A: }}", "ppo"),
        ("{default_settings: {max_steps: 9}, behaviors: {A: {network_settings: {}}}}", "ppo"),
        ("{default_settings: {trainer_type: auto}, behaviors: {A: {network_settings: }}}", "auto"),
        ("{default_settings: {trainer_type: sac}, behaviors: {A: {trainer_type: auto}}}", "auto"),
    ],
)
def test_auto_is_for_configs_that_do_not_say_how_to_learn(text, expected):
    settings = parse_config(text)
    assert settings.behavior("A").trainer_type == expected
    again = parse_config(dump_config(settings)).behavior("A")
    assert again.model_dump() == settings.behavior("A").model_dump()
    if expected == "auto":
        assert again.written() == settings.behavior("A").written()


def test_a_behavior_that_says_how_it_learns_inherits_as_in_ml_agents():
    own = "behaviors: {A: {hyperparameters: {learning_rate_schedule: constant}}}"
    silent = parse_config("default_settings: {max_steps: 90000}\n" + own).behavior("A")
    stated = parse_config("default_settings: {max_steps: 90000, trainer_type: ppo}\n" + own)
    assert silent.model_dump() == stated.behavior("A").model_dump()


@pytest.mark.parametrize(
    ("text", "spec", "seen", "expected"),
    [
        ("", VECTORS, {}, "dsac"),
        ("", behavior(sensor(8, goal=True), sensor(0)), {"agents": 5000}, "dsac"),
        ("", VECTORS, {"in_groups": True}, "dsac"),
        ("", behavior(sensor(3, 84, 84)), {}, "dsac"),
        ("", behavior(sensor(2, 8, 8), sensor(4)), {}, "dsac"),
        ("", behavior(sensor(2, 3, 3)), {}, "dsac"),
        ("", behavior(sensor(10, 4)), {}, "dsac"),
        ("", behavior(sensor(8), branches=(200,)), {}, "dsac"),
        ("default_settings: {self_play: {}}", VECTORS, {}, "dsac"),
        ("default_settings: {self_play: {}}", VECTORS, {"in_groups": True}, "dsac"),
        (WITH_MEMORY, behavior(sensor(2, 3, 3)), {}, "ppo"),
        (WITH_MEMORY, VECTORS, {"in_groups": True}, "poca"),
        (
            "default_settings: {trainer_type: auto, network_settings: {vis_encode_type: resnet}}",
            behavior(sensor(3, 84, 84)),
            {},
            "ppo",
        ),
        (
            "default_settings: {trainer_type: auto, network_settings: {memory: {}}}",
            VECTORS,
            {},
            "ppo",
        ),
    ],
)
def test_what_it_chooses_can_be_built_and_saved(text, spec, seen, expected, caplog):
    settings = chosen(text, spec, **seen).settings
    assert settings.trainer_type == expected
    make_algorithm(spec, settings, torch.device("cpu"))
    saved = dump_config(parse_config(text).with_behavior("A", settings))
    assert parse_config(saved).behavior("A").model_dump() == settings.model_dump()
    assert parse_config(saved).behavior("Another").trainer_type == "auto"
    assert not caplog.records


def test_written_keys_win_and_a_written_max_steps_is_final():
    text = "default_settings: {trainer_type: auto, network_settings: {hidden_units: 64}%s}"
    settings = chosen(text % "").settings
    assert (settings.network_settings.hidden_units, settings.network_settings.normalize) == (
        64,
        True,
    )
    assert settings.train_while_improving
    assert not chosen(text % ", max_steps: 500000").settings.train_while_improving


@pytest.mark.parametrize("signal", ["curiosity: {}", "rnd: {}", "gail: {demo_path: a.demo}"])
def test_listing_another_signal_keeps_the_games_reward(signal):
    section = f"{{trainer_type: auto, reward_signals: {{{signal}}}}}"
    for text in (f"default_settings: {section}", f"behaviors: {{A: {section}}}"):
        signals = chosen(text).settings.reward_signals
        assert list(signals) == ["extrinsic", signal.split(":")[0]]
        assert signals["extrinsic"].strength == 1


def test_large_observations_get_a_shorter_replay_buffer():
    assert chosen(spec=behavior(sensor(10_000))).settings.hyperparameters.buffer_size < 25_000


def test_dsac_refuses_what_it_would_ignore():
    with pytest.raises(ConfigError, match=r"memory.*'dsac' does not use this"):
        parse_config("default_settings: {trainer_type: dsac, network_settings: {memory: {}}}")


@pytest.mark.parametrize(("version", "traces"), [("1.0.8", False), ("2.0.1", True)])
def test_only_an_engine_that_can_run_memory_gets_traces(version, traces):
    assert chosen(package_version=version).settings.network_settings.traces == traces


def test_a_written_gamma_holds_from_the_start():
    text = "default_settings: {trainer_type: auto, reward_signals: {extrinsic: {gamma: 0.99}}}"
    assert chosen().settings.hyperparameters.grow_horizon
    assert not chosen(text).settings.hyperparameters.grow_horizon


@pytest.mark.parametrize("is_board", [False, True])
def test_a_board_gets_convolutions_in_place_of_traces(is_board):
    network = chosen(spec=behavior(sensor(42)), shows_board=is_board).settings.network_settings
    assert (network.boards, network.traces) == (is_board, not is_board)


@pytest.mark.parametrize("side", [3, 10, 20])
@pytest.mark.parametrize("signal", ["curiosity", "rnd"])
def test_a_listed_reward_signal_can_read_a_small_grid(signal, side):
    spec, signals = behavior(sensor(2, side, side)), f"{{{signal}: {{encoding_size: 24}}}}"
    choice = chosen(f"default_settings: {{trainer_type: auto, reward_signals: {signals}}}", spec)
    make_algorithm(spec, choice.settings, torch.device("cpu"))
    assert set(choice.settings.reward_signals) == {"extrinsic", signal}
    assert choice.settings.reward_signals[signal].network_settings.hidden_units == 24
    assert signal not in choice.recipe.get("reward_signals", {})  # a later start may do without
