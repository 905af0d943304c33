from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import Mock

import grpc
import numpy as np
import pytest

from envbridge_client import Game, RefusedError, ResetRequested, Sensor
from envbridge_protos import ActionBuffers
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.rpc import EXCHANGE_METHOD
from envbridge_server import episodes, games
from envbridge_trainer.acting import actor as actor_module
from envbridge_trainer.acting.policy import PolicyOutput
from envbridge_trainer.acting.segment_builder import Rows
from envbridge_trainer.data import Credits
from tests.protos import wire
from tests.support import wait_until
from tests.trainer.acting.harness import NAME, Echo, Harness


@pytest.fixture
def harness():
    with ExitStack() as cleanup:

        def build(**options):
            built = Harness(**options)
            cleanup.callback(built.close)
            return built

        yield build


def test_a_reward_belongs_to_the_action_before_it(harness):
    harness = harness()
    game, agents = harness.join()
    agents.decide(np.array([[1]]), reward=99)  # no action earned this one
    agents.decide(np.array([[2]]), reward=0.5)
    agents.end(np.array([[3]]), ids=[0], reward=2)
    game.step()
    assert harness.transitions() == [(1, 0.5, 2, False), (2, 2, 3, True)]
    assert [(o.reward, o.transitions) for o in harness.outcomes] == [(2.5, 2)]
    assert harness.segments().version.tolist() == [7, 7]


def test_a_time_limit_keeps_the_future_and_never_the_next_episodes_observation(harness):
    harness = harness()
    _, agents = harness.join()
    agents.decide(np.array([[1]]))
    agents.end(np.array([[2]]), ids=[0], reward=1, interrupted=True)
    agents.decide(np.array([[50]]))
    assert harness.transitions() == [(1, 1, 2, False)]
    assert harness.segments().episode_over.tolist() == [True]


def test_the_horizon_cuts_segments_that_overlap_by_one_observation(harness):
    harness = harness(horizon=2)
    _, agents = harness.join()
    for value in range(6):
        agents.decide(np.array([[value]]), reward=value)
    segments = harness.segments()
    assert segments.lengths.tolist() == [2, 2]
    assert segments.last_obs[0].tolist() == [[2], [4]]
    assert segments.memory[:, 0].tolist() == [0, 1, 2, 3]
    assert not segments.episode_over.any()
    assert harness.steps == 4


def test_memory_is_per_agent_and_starts_afresh_with_each_episode(harness):
    harness = harness(horizon=1)
    _, agents = harness.join()
    agents.decide(np.array([[10], [20]]), ids=[1, 2])
    agents.decide(np.array([[11]]), ids=[1])
    agents.end(np.array([[12]]), ids=[1])
    agents.decide(np.array([[21], [30]]), ids=[2, 1])
    agents.decide(np.array([[22], [31]]), ids=[2, 1])
    segments = harness.segments()
    remembered = dict(zip(segments.obs[0][:, 0], segments.memory[:, 0], strict=True))
    assert remembered == {10: 0, 11: 1, 20: 0, 21: 1, 30: 0}


def test_games_that_share_a_forward_pass_keep_their_own_actions_and_memory(harness):
    harness = harness(horizon=1)
    (_, old), (_, new) = harness.join(), harness.join()
    old.decide(np.array([[10], [20]]))
    with harness.lock:
        harness.actor.set_paused(True)
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda g, x: g.decide(np.array(x)), (old, new), ([[11], [21]], [[30]]))
        wait_until(lambda: len(harness.actor._held) == 2)
        with harness.lock:
            harness.actor.set_paused(False)
            harness.actor.serve_held()
    assert [reply.continuous.tolist() for reply in replies] == [[[11], [21]], [[30]]]
    old.decide(np.array([[12], [22]]))
    new.decide(np.array([[31]]))
    segments = harness.segments()
    remembered = dict(zip(segments.obs[0][:, 0], segments.memory[:, 0], strict=True))
    assert remembered == {10: 0, 20: 0, 11: 1, 21: 1, 30: 0}


def test_a_game_whose_step_could_not_be_recorded_is_refused_and_leaves_no_gap(harness, monkeypatch):
    harness = harness()
    _, agents = harness.join()
    agents.decide(np.array([[1]]))
    agents.decide(np.array([[2]]), reward=2)
    with harness.lock:
        monkeypatch.setattr(Rows, "add", Mock(side_effect=MemoryError("no room")))
    agents.decide(np.array([[3]]), reward=3)
    with harness.lock:
        monkeypatch.undo()
    with pytest.raises(EnvbridgeError, match="The trainer failed: no room"):
        agents.decide(np.array([[4]]), reward=4)
    assert harness.transitions() == [(1, 2, 2, False)]


def test_an_agent_that_asks_and_then_ends_in_one_message_keeps_both_rewards(harness):
    harness = harness()
    name, brain = f"{NAME}?team=0", [wire.brain(f"{NAME}?team=0", 1, ())]
    with grpc.insecure_channel(f"localhost:{harness.port}") as channel:
        call = channel.unary_unary(EXCHANGE_METHOD)
        call(wire.hello())
        call(wire.ready())
        call(wire.request({name: [wire.entry(4, wire.floats([1]))]}, brain))
        asks = wire.entry(4, wire.floats([2]), reward=0.25)
        ends = wire.entry(4, wire.floats([3]), reward=1, done=True)
        call(wire.request({name: [asks, ends]}, []))
    assert harness.transitions() == [(1, 1.25, 3, True)]


def test_a_reset_cuts_episodes_and_counts_none_of_them(harness):
    harness = harness()
    _, agents = harness.join()
    agents.decide(np.array([[1]]))
    with harness.lock:
        harness.actor.broadcast(b"", reset=True)
    with pytest.raises(ResetRequested):
        agents.decide(np.array([[2]]), reward=1)
    agents.decide(np.array([[50]]), reward=9)
    assert harness.transitions() == [(1, 1, 2, False)]
    assert harness.outcomes == []


def test_a_pause_gives_up_what_is_there_and_the_episode_goes_on(harness, monkeypatch):
    harness = harness()
    game, agents = harness.join()
    agents.decide(np.array([[1]]))
    agents.decide(np.array([[2]]), reward=1)
    monkeypatch.setattr(games, "PAUSED_AFTER_SECONDS", 0)
    with harness.lock:
        harness.actor.cut_silent_games()
    assert harness.transitions() == [(1, 1, 2, False)]
    agents.end(np.array([[3]]), ids=[0], reward=2)
    game.step()
    assert harness.transitions()[1:] == [(2, 2, 3, True)]
    assert [outcome.reward for outcome in harness.outcomes] == [3]


def test_an_agent_that_vanishes_is_learned_from_and_then_forgotten(harness, monkeypatch):
    monkeypatch.setattr(actor_module, "SWEEP_EVERY", 2)
    monkeypatch.setattr(episodes, "LEAST_PATIENCE", 2)
    monkeypatch.setattr(episodes, "FORGET_AFTER", 4)
    harness = harness()
    game, agents = harness.join()
    agents.decide(np.array([[1]]), ids=[5])
    agents.decide(np.array([[2]]), ids=[5], reward=1)
    for _ in range(4):
        agents.decide(np.array([[0]]), ids=[6])
    agents.end(np.array([[3]]), ids=[5])
    game.step()
    assert harness.transitions() == [(1, 1, 2, False)]
    assert harness.outcomes == []


def test_pictures_stay_in_8_bits_only_while_that_is_exact(harness):
    harness = harness(horizon=1)
    _, agents = harness.join(Sensor.image(1, 2, 2, png=False))
    for value in (0.0, 1.0):
        agents.decide(np.full((1, 1, 2, 2), value))
    assert harness.segments().obs[0].dtype == np.uint8
    for value in (0.123, 0.5):
        agents.decide(np.full((1, 1, 2, 2), value))
    assert harness.segments().obs[0][:, 0, 0, 0].tolist() == pytest.approx([0, 1, 0.123])


def test_another_spec_under_a_known_name_is_refused_with_both(harness):
    harness = harness()
    _, first = harness.join()
    first.decide(np.array([[1]]))
    _, other = harness.join(Sensor.vector(3))
    with pytest.raises(RefusedError, match=r"observations \(1\).*observations \(3\)"):
        other.decide(np.array([[1, 2, 3]]))
    assert first.decide(np.array([[0.5]])).continuous.tolist() == [[0.5]]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_bad_value_costs_one_agent_its_segment_and_is_reported_once(harness, caplog, value):
    harness = harness()
    game, agents = harness.join(Sensor.vector(1, name="joints"))
    agents.decide(np.array([[1], [11]]), ids=[3, 4])
    for second in (12, 13):
        actions = agents.decide(np.array([[value], [second]]), ids=[3, 4])
        assert actions.continuous.tolist() == [[0], [second]]
    agents.decide(np.array([[4], [14]]), ids=[3, 4])
    agents.end(np.array([[5], [15]]), ids=[3, 4])
    game.step()
    assert [seen for seen, *_ in harness.transitions()] == [4, 11, 12, 13, 14]
    assert harness.behavior_actor.dropped_steps == 3
    (warning,) = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert f"Game 1, Echo: agent 3 sent {value:g} as index 0 of sensor 'joints'" in warning


def test_games_act_as_fast_as_a_busy_learner_earns_and_no_faster(harness):
    harness = harness(horizon=1, credits=Credits(NAME, wanted=2, earned=0, grain=1))
    _, agents = harness.join()
    answered = []

    def follow(credits):
        with harness.lock:
            harness.behavior_actor.limiter.follow(credits)
            harness.actor.serve_held()
            harness.collect()

    def held_after():
        wait_until(
            lambda: harness.actor._held and len(answered) + 1 == harness.bridge.games()[0].exchanges
        )
        return len(answered)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: [answered.append(agents.decide(np.array([[0]]))) for _ in range(12)])
        assert held_after() == 5  # four give the learner work, and one is the head start
        follow(Credits(NAME, wanted=2, earned=3, grain=1))
        assert held_after() == 8
        follow(Credits(NAME, wanted=100, earned=3, grain=1))
    assert len(answered) == 12


def test_in_real_time_no_game_is_held_and_what_is_dropped_is_counted(harness):
    harness = harness(horizon=1, credits=Credits(NAME, wanted=2, earned=0, grain=1), realtime=True)
    _, agents = harness.join()
    for _ in range(21):
        agents.decide(np.array([[0]]))
    assert (len(harness.segments()), harness.steps, harness.behavior_actor.dropped_steps) == (
        4,
        4,
        16,
    )


def test_agents_that_never_end_are_forgotten_past_the_limit_and_still_learned_from(harness, caplog):
    harness = harness(agents=4)
    _, agents = harness.join()
    for newcomer in range(1, 21):
        for _ in range(2):
            agents.decide(np.array([[0], [newcomer]]), ids=[0, newcomer])
    assert "`agents` under `limits`" in caplog.text
    forgotten = [seen for seen, *_ in harness.transitions()]
    assert forgotten == list(range(1, len(forgotten) + 1))
    assert len(forgotten) >= 17


def test_a_segment_ends_with_the_mask_of_its_last_observation(harness, monkeypatch):
    def choose(self, obs, forbidden, memory):
        first_allowed, none = forbidden.argmin(1)[:, None], np.zeros((1, 0), "f")
        return PolicyOutput(ActionBuffers(none, first_allowed), none, memory, np.zeros(1, "f"))

    monkeypatch.setattr(Echo, "choose", choose)
    harness = harness(horizon=3)
    with Game(harness.port) as game:
        agents = game.add_behavior(NAME, [Sensor.vector(1)], branches=[3])
        for turn in range(8):  # choices 0 and 1 take turns, and 2 is never allowed
            agents.decide(np.array([[turn]]), forbidden=[[turn % 2 == 0, turn % 2 == 1, True]])
        agents.end(np.array([[8]]), ids=[0], interrupted=True)
        game.step()
        segments = harness.segments()
    assert segments.last_obs[0][:, 0].tolist() == [3, 6, 8]
    assert segments.last_forbidden.tolist() == [[0, 1, 1], [1, 0, 1], [0, 0, 1]]


@pytest.mark.parametrize(
    ("sensor", "first", "teams", "actions", "is_board"),
    [
        (Sensor.vector(42), [0, 1, -1], 1, {"branches": [7]}, True),
        (Sensor.vector(42), [0, 0.5], 2, {"branches": [7]}, False),
        (Sensor.vector(42), [0, 1], 2, {"continuous": 1}, False),
        (Sensor.vector(42), [0], 1, {"branches": [3, 3]}, False),
        (Sensor.vector(9), [0, 1], 2, {"branches": [9]}, False),
        (Sensor.vector(42, name="RayPerceptionSensor"), [0, 1], 2, {"branches": [7]}, False),
        (Sensor.image(2, 8, 8, png=False), [0], 1, {"branches": [64]}, True),
        (Sensor.image(2, 8, 8, png=False), [0, 1], 2, {"branches": [64, 64]}, True),
        (Sensor.image(2, 8, 8, png=False), [0, 1], 1, {"branches": [4]}, False),
    ],
)
def test_a_board_is_told_by_the_first_message(
    harness, monkeypatch, sensor, first, teams, actions, is_board
):
    harness, found = harness(), []
    real = actor_module.behavior_found

    def note(*given):
        found.append(real(*given))
        raise EnvbridgeError("seen")

    monkeypatch.setattr(actor_module, "behavior_found", note)
    with Game(harness.port) as game, pytest.raises(EnvbridgeError):
        for team in range(teams):
            agents = game.add_behavior(NAME, [sensor], team=team, **actions)
            agents.request(np.resize(np.float32(first), (1, *sensor.spec.shape)))
        game.step()
    assert found[0].shows_board == is_board
