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


def sent(course):
    return [bytes(payload) for _, payload in split_records(course.side_channel())]


def record(name, layout, *values):
    return struct.pack(f"<i1s{layout}", 1, name.encode(), *values)


def test_progress_must_pass_the_threshold_and_the_last_lesson_never_ends():
    course = curriculum(p=lessons(measure="progress", threshold=0.5, require_reset=True))
    assert course.advance({}) is None
    assert course.advance({"A": 0.5, "B": 1}) is None
    assert [course.advance({"A": 0.6}) for _ in range(3)] == [Advance(("p",), True)] * 2 + [None]
    assert (course.lessons, course.lesson_name("p")) == ({"p": 2}, "L2")


def test_reward_is_the_mean_of_the_latest_full_window():
    course = curriculum(p=lessons(threshold=1, min_lesson_length=2, signal_smoothing=False))
    course.record("B", [9, 9])
    course.record("A", [9])
    assert course.advance({"A": 0}) is None
    course.record("A", [-99, 1])
    assert course.advance({"A": 0}) is None
    course.record("A", [1.5])
    assert course.advance({"A": 0}) == Advance(("p",), False)


def test_smoothing_moves_at_every_check_and_carries_over():
    course = curriculum(p=lessons(threshold=0.95))
    course.record("A", [math.nan])
    assert course.advance({"A": 0}) is None
    course.record("A", [1])
    # 0.75, 0.9375, 0.984, and then 0.996 as soon as the next lesson has a return.
    assert [bool(course.advance({"A": 0})) for _ in range(4)] == [False, False, True, False]
    course.record("A", [1])
    assert course.advance({"A": 0})


def test_one_advance_clears_the_returns_for_all():
    course = curriculum(p=lessons(threshold=0), q=lessons(threshold=0.8))
    course.record("A", [1])
    assert course.advance({"A": 0}).parameters == ("p",)
    assert course.advance({"A": 0}) is None


def test_restored_lessons_fit_an_edited_config():
    course = curriculum({"p": 1, "q": 7, "gone": 1}, p=lessons(), q=lessons(), r=5)
    assert course.lessons == {"p": 1, "q": 2, "r": 0}
    assert sent(course) == [record(name, "if", 0, n) for name, n in (("p", 1), ("q", 2), ("r", 5))]


def test_samplers_without_a_seed_count_up_from_the_runs():
    def sampler(kind, **parameters):
        return {"sampler_type": kind, "sampler_parameters": parameters}

    course = curriculum(
        p=lessons(),
        u=sampler("uniform", max_value=2),
        g=sampler("gaussian", seed=99, st_dev=3),
        m=sampler("multirangeuniform", intervals=[[1, 2], [3, 4]]),
    )
    assert sent(course)[1:] == [
        record("u", "3i2f", 1, 13, 0, 0, 2),
        record("g", "3i2f", 1, 99, 1, 1, 3),
        record("m", "4i4f", 1, 14, 2, 4, 1, 2, 3, 4),
    ]


def test_an_override_pins_a_parameter():
    course = curriculum(p=lessons(measure="progress"))
    course.override("p", 7)
    course.override("n", 8)
    with pytest.raises(ConfigError, match="NaN"):
        course.override("p", math.nan)
    assert course.advance({"A": 1}) is None
    assert course.overrides == {"p": 7, "n": 8}
    assert sent(course) == [record("p", "if", 0, 7), record("n", "if", 0, 8)]


def test_an_absent_behavior_is_named_once_and_may_still_come(caplog):
    caplog.set_level("INFO", "envbridge_trainer")
    course = curriculum(p=lessons(behavior="Rovr", measure="progress", threshold=0.5))
    course.advance({"Rover": 0.001})
    assert caplog.messages == []
    assert not any(course.advance({"Rover": 0.001, "Crane": 0}) for _ in range(1000))
    [message] = caplog.messages
    assert "'Rovr' appears. So far the game has only 'Rover', 'Crane'." in message
    assert message.endswith("Did you mean 'Rover'?")
    assert course.advance({"Rover": 0.001, "Rovr": 0.6})
    assert "has appeared" in caplog.messages[1]


def test_an_absent_behavior_of_a_later_lesson_is_named_early_and_when_it_begins(caplog):
    steps = lessons(measure="progress", threshold=0.5)
    steps["curriculum"][1] = lessons(behavior="B")["curriculum"][1]
    course = curriculum(p=steps)
    for progress, warnings in ((0.1, 1), (0.6, 1), (0.7, 2), (0.8, 2)):
        course.advance({"A": progress})
        assert caplog.text.count("Lesson 'L1' of 'p' cannot end") == warnings


@pytest.mark.parametrize(("game", "lesson"), [("B\xe4r", "Ba\u0308r"), ("Ba\u0308r", "B\xe4r")])
def test_a_behavior_matches_however_its_accents_are_stored(game, lesson):
    config = {"behaviors": {game: {}}, "environment_parameters": {"p": lessons(behavior=lesson)}}
    settings = parse_config(json.dumps(config))
    course = Curriculum(settings.environment_parameters, 0)
    course.record(game, [1])
    assert course.advance({game: 0})
