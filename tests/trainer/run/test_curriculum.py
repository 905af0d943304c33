"""When lessons end, and what the game is told."""

import json
import math
import struct

import pytest

from envbridge_protos.side_channels import split_records
from envbridge_trainer.run.curriculum import Advance, Curriculum
from envbridge_trainer.settings import ConfigError, RunSettings, parse_config


def lessons(**criteria):
    ending = {"completion_criteria": {"behavior": "A", **criteria}}
    return {"curriculum": [{"name": f"L{n}", "value": n, **ending} for n in range(3)]}


def curriculum(restored=None, **parameters):
    settings = RunSettings(environment_parameters=parameters)
    return Curriculum(settings.environment_parameters, 10, restored)


def sent(plan):
    return [bytes(payload) for _, payload in split_records(plan.side_channel())]


def record(name, layout, *values):
    return struct.pack(f"<i1s{layout}", 1, name.encode(), *values)


def test_progress_must_pass_the_threshold_and_the_last_lesson_never_ends():
    plan = curriculum(p=lessons(measure="progress", threshold=0.5, require_reset=True))
    assert plan.advance({}) is None
    assert plan.advance({"A": 0.5, "B": 1}) is None
    assert [plan.advance({"A": 0.6}) for _ in range(3)] == [Advance(("p",), True)] * 2 + [None]
    assert (plan.lessons, plan.lesson_name("p")) == ({"p": 2}, "L2")


def test_reward_is_the_mean_of_the_latest_full_window():
    plan = curriculum(p=lessons(threshold=1, min_lesson_length=2, signal_smoothing=False))
    plan.record("B", [9, 9])
    plan.record("A", [9])
    assert plan.advance({"A": 0}) is None
    plan.record("A", [-99, 1])
    assert plan.advance({"A": 0}) is None
    plan.record("A", [1.5])
    assert plan.advance({"A": 0}) == Advance(("p",), False)


def test_smoothing_moves_at_every_check_and_carries_over():
    plan = curriculum(p=lessons(threshold=0.95))
    plan.record("A", [math.nan])
    assert plan.advance({"A": 0}) is None
    plan.record("A", [1])
    # 0.75, 0.9375, 0.984, and then 0.996 as soon as the next lesson has a return.
    assert [bool(plan.advance({"A": 0})) for _ in range(4)] == [False, False, True, False]
    plan.record("A", [1])
    assert plan.advance({"A": 0})


def test_one_advance_clears_the_returns_for_all():
    plan = curriculum(p=lessons(threshold=0), q=lessons(threshold=0.8))
    plan.record("A", [1])
    assert plan.advance({"A": 0}).parameters == ("p",)
    assert plan.advance({"A": 0}) is None


def test_restored_lessons_fit_an_edited_config():
    plan = curriculum({"p": 1, "q": 7, "gone": 1}, p=lessons(), q=lessons(), r=5)
    assert plan.lessons == {"p": 1, "q": 2, "r": 0}
    assert sent(plan) == [record(name, "if", 0, n) for name, n in (("p", 1), ("q", 2), ("r", 5))]


def test_samplers_without_a_seed_count_up_from_the_runs():
    def sampler(kind, **parameters):
        return {"sampler_type": kind, "sampler_parameters": parameters}

    plan = curriculum(
        p=lessons(),
        u=sampler("uniform", max_value=2),
        g=sampler("gaussian", seed=99, st_dev=3),
        m=sampler("multirangeuniform", intervals=[[1, 2], [3, 4]]),
    )
    assert sent(plan)[1:] == [
        record("u", "3i2f", 1, 13, 0, 0, 2),
        record("g", "3i2f", 1, 99, 1, 1, 3),
        record("m", "4i4f", 1, 14, 2, 4, 1, 2, 3, 4),
    ]


def test_an_override_pins_a_parameter():
    plan = curriculum(p=lessons(measure="progress"))
    plan.override("p", 7)
    plan.override("n", 8)
    with pytest.raises(ConfigError, match="NaN"):
        plan.override("p", math.nan)
    assert plan.advance({"A": 1}) is None
    assert plan.overrides == {"p": 7, "n": 8}
    assert sent(plan) == [record("p", "if", 0, 7), record("n", "if", 0, 8)]


def test_an_absent_behavior_is_named_once_and_may_still_come(caplog):
    caplog.set_level("INFO", "envbridge_trainer")
    plan = curriculum(p=lessons(behavior="Rovr", measure="progress", threshold=0.5))
    plan.advance({"Rover": 0.001})
    assert caplog.messages == []
    assert not any(plan.advance({"Rover": 0.001, "Crane": 0}) for _ in range(1000))
    [message] = caplog.messages
    assert "'Rovr' appears. So far the game has only 'Rover', 'Crane'." in message
    assert message.endswith("Did you mean 'Rover'?")
    assert plan.advance({"Rover": 0.001, "Rovr": 0.6})
    assert "has appeared" in caplog.messages[1]


def test_an_absent_behavior_of_a_later_lesson_is_named_early_and_when_it_begins(caplog):
    steps = lessons(measure="progress", threshold=0.5)
    steps["curriculum"][1] = lessons(behavior="B")["curriculum"][1]
    plan = curriculum(p=steps)
    for progress, warnings in ((0.1, 1), (0.6, 1), (0.7, 2), (0.8, 2)):
        plan.advance({"A": progress})
        assert caplog.text.count("Lesson 'L1' of 'p' cannot end") == warnings


@pytest.mark.parametrize(("game", "lesson"), [("B\xe4r", "Ba\u0308r"), ("Ba\u0308r", "B\xe4r")])
def test_a_behavior_matches_however_its_accents_are_stored(game, lesson):
    config = {"behaviors": {game: {}}, "environment_parameters": {"p": lessons(behavior=lesson)}}
    settings = parse_config(json.dumps(config))
    plan = Curriculum(settings.environment_parameters, 0)
    plan.record(game, [1])
    assert plan.advance({game: 0})
