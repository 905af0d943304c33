"""Self-play's schedules and ratings, without a game."""

import numpy as np
import pytest
from pytest import approx

from envbridge_trainer.acting.episodes import Outcome
from envbridge_trainer.acting.events import OpponentResult, StepsTaken
from envbridge_trainer.data import LATEST, RANDOM
from envbridge_trainer.run.league import League
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.opponents import OpponentFiles
from envbridge_trainer.storage.training_status import read_run_state
from envbridge_trainer.workers.messages import Broadcast
from tests.trainer.run.simulated_league import Simulation, behavior, in_a_circle, value_of, weights

RESET = Broadcast(b"", reset=True)
TWO_HOURS = 7_200_000  # steps, at 1,000 a second
both_schedules = pytest.mark.parametrize("auto", [True, False], ids=["auto", "mlagents"])


def advance(league, name, team_steps, realtime=False):
    return league.follow(StepsTaken(name, 0, [], None, team_steps), realtime)


@pytest.fixture
def files(tmp_path):
    return OpponentFiles(RunFolder(tmp_path))


@pytest.fixture
def league_of(files):
    """On ML-Agents' schedule."""

    def make(teams, state=None, **self_play):
        usual = {"team_change": 1000, "save_steps": 1000, "play_against_latest_model_ratio": 0}
        league = League(files, state, seed=0)
        for name, own in teams.items():
            league.note_weights(weights(name, 0))
            league.enter(behavior(name, **usual | self_play), own[0])
            advance(league, name, dict.fromkeys(own, 0))
        return league

    return make


@both_schedules
@pytest.mark.parametrize("advantage", [0, 200])
def test_the_rating_follows_a_known_strength(files, auto, advantage):
    def strength(step):
        return 1200 * min(1, step / 600_000) ** 0.5

    run = Simulation(files, strength, auto=auto, advantage=advantage).train_on().run(1_000_000)
    assert run.rating.mean == approx(2400, abs=min(150, 2 * run.rating.margin))
    assert run.rating.margin < 150 and not any(run.warned)
    pool = run.league.pools["A"]
    true = [1200 + strength(each.info.step) for each in pool.snapshots.values()]
    assert list(pool.state.snapshots.values()) == approx(true, abs=200)
    assert len(true) <= 30 and np.diff(true).max() < 300, "every level of play is kept"


@both_schedules
@pytest.mark.parametrize("strength", [400, 3000])
@pytest.mark.slow
def test_two_hours_without_progress_do_not_raise_it(files, auto, strength):
    run = Simulation(files, lambda _: strength, auto=auto, advantage=100)
    run.train_on(summary_freq=50_000).run(TWO_HOURS)
    early, late = np.mean(run.ratings[4:14]), np.mean(run.ratings[-10:])
    assert late < early + 40 and not any(run.warned)
    # Games cannot show by how much a player is stronger than one that it always beats.
    assert min(1900, 1100 + strength) < late < 1300 + strength


@both_schedules
@pytest.mark.parametrize("steps_at_each", [20_000, 200_000])
@pytest.mark.slow
def test_going_in_a_circle_of_three_does_not_raise_it(files, auto, steps_at_each):
    """Each of the 18 or 180 changes of policy beats the last by 600 points."""
    run = Simulation(files, lambda step: step // steps_at_each, in_a_circle, auto)
    run.train_on(summary_freq=50_000).run(TWO_HOURS // 2)
    early, late = np.mean(run.ratings[:24]), np.mean(run.ratings[-24:])
    assert late < early + 100 and late == approx(1200, abs=250)
    assert any(run.warned)


@both_schedules
def test_a_collapse_is_reported_and_does_not_become_the_best(files, auto):
    run = Simulation(files, lambda step: step / 500 if step < 303_000 else 200, auto=auto)
    run.train_on().run(450_000)
    assert run.bests[-1] > 500 and run.rating.mean == approx(1400, abs=150)
    assert not any(run.warned[:29]) and run.warned[-1]


@pytest.mark.parametrize(("rises_until", "stops_by"), [(100_000, 750_000), (900_000, 2_000_000)])
def test_training_stops_once_the_rating_is_level(files, rises_until, stops_by):
    run = Simulation(files, lambda step: min(step, rises_until) / 1000)
    run.train_on(max_steps=500_000, train_while_improving=True).run(3_000_000)
    assert max(500_000, rises_until) < run.progress.step < stops_by


def test_a_wide_error_does_not_leave_random_play_the_only_opponent(files):
    """Where games are long, few have been played by the time that random play is hopeless."""
    simulation = Simulation(files, lambda step: 900)
    league = simulation.league

    def drawn():
        fitted = league._ladder.fit({"A": 0})
        return {league.pools["A"].draw_hard(fitted, luck / 10) for luck in range(10)}

    assert drawn() == {RANDOM}
    league.rate([OpponentResult("A", 0, "A", 1, RANDOM, 16, 16)])
    assert simulation.rating.error > 200 and 1 in drawn()


def test_opponents_that_still_win_are_preferred_and_none_is_forgotten(league_of):
    league = league_of({"A": [0, 1]}, save_steps=0)
    for _ in range(2):
        advance(league, "A", {0: 1})
    wins = {RANDOM: 100, 1: 20, 2: 90, 3: 50}  # the oldest snapshot beats it, as in a circle
    league.rate([OpponentResult("A", 0, "A", 1, each, won, 100) for each, won in wins.items()])
    fitted = league._ladder.fit({"A": 0})
    drawn = [league.pools["A"].draw_hard(fitted, luck / 100) for luck in range(100)]
    assert drawn.count(1) > 2 * drawn.count(3) > 4 * drawn.count(2) > 0 < drawn.count(RANDOM)


def test_by_default_own_rounds_lie_between_those_against_each_side(files):
    league, lineups = League(files, None, seed=0), []
    for side, name in enumerate("AB"):
        league.note_weights(weights(name, 0))
        assert league.enter(behavior(name, auto=True), side).learning_side is None
    for _ in range(40):
        for side, name in enumerate("AB"):
            taken = StepsTaken(name, 0, [Outcome(0, 0, 1)] * 5, None, {side: 125}, played=125)
            lineups += league.follow(taken, realtime=False)
    assert RESET not in lineups
    assert [each.learning_side for each in lineups[:10:2]] == [1, None, 0, None, 1]
    assert [each.behavior for each in lineups[:2]] == ["A", "B"]


def test_winning_by_the_advantage_of_a_side_gains_nothing(league_of):
    league = league_of({"A": [0, 1]})
    league.rate([OpponentResult("A", 0, "A", 1, each, 900, 1000) for each in (LATEST, RANDOM, 1)])
    assert league.state()["behaviors"]["A"]["elo"] == approx(1200, abs=5)


def test_snapshots_follow_the_learners_steps_and_swaps_the_opponents(league_of):
    league = league_of({"A": [0, 1]}, save_steps=10, swap_steps=5, window=3)
    for version in range(1, 11):
        league.note_weights(weights("A", version))
        assert advance(league, "A", {0: 10}) == []
    assert advance(league, "A", {1: 5}) == []
    drawn = [value_of(advance(league, "A", {1: 6})[0]) for _ in range(150)]
    assert set(drawn) == {None, 0, 2, 4, 6, 8, 10}
    assert sum(map(drawn.count, (6, 8, 10))) / len(drawn) == approx(0.8, abs=0.1)


def test_the_latest_policy_may_be_the_only_opponent(league_of):
    league = league_of({"A": [0, 1]}, play_against_latest_model_ratio=1)
    league.note_weights(weights("A", 5))
    assert {value_of(advance(league, "A", {1: 2001})[0]) for _ in range(4)} == {5}


def test_teams_take_turns_and_one_that_is_done_has_none(league_of):
    league = league_of({"A": [1], "B": [2], "C": [0]}, team_change=10)
    assert advance(league, "A", {1: 10}) == []
    *lineups, reset = advance(league, "A", {1: 1})
    assert [each.learning_side for each in lineups] == [2, 2, 2] and reset == RESET
    league.pools["B"].progress.training = False
    turns = [advance(league, "A", {1: 1})[0].learning_side]
    for name in "CA":
        commands = advance(league, name, {turns[-1]: 11}, realtime=True)
        assert RESET not in commands
        turns.append(commands[0].learning_side)
    assert turns == [0, 1, 0]


def test_a_learning_team_that_never_comes_loses_its_turn(league_of):
    league = league_of({"A": [0, 1]}, {"learning_team": 7})
    assert RESET not in advance(league, "A", {0: 5000, 1: 5000})
    assert advance(league, "A", {0: 1})[0].learning_side == 0


def test_a_lone_team_is_warned_once_and_never_reset(league_of, caplog):
    league = league_of({"A": [0]})
    assert not any(advance(league, "A", {0: 1001}) for _ in range(3))
    assert caplog.text.count("there is no opponent") == 1


def test_a_resume_keeps_late_behaviors_and_skips_a_damaged_snapshot(
    league_of, files, tmp_path, caplog
):
    league = league_of({"A": [0, 1], "Late": [1]}, save_steps=0)
    league.note_weights(weights("A", 5))
    advance(league, "A", {0: 1})
    files.write_missing(league.snapshots())
    files.path("A", 1).write_bytes(b"damaged")

    resumed = league_of({"A": [0, 1]}, league.state())
    assert "A-1.safetensors is damaged" in caplog.text
    assert {value_of(advance(resumed, "A", {1: 2001})[0]) for _ in range(4)} - {None} == {5}
    files.keep_only([{"self_play": resumed.state()}])
    kept = (tmp_path / "run_logs/self_play").iterdir()
    assert sorted(path.stem for path in kept) == ["A-2", "Late-1"]


@pytest.mark.parametrize(
    "state", [{"behaviors": {"A": {"elo": "high"}}}, {"ladder": {"earlier": {"names": ["A"]}}}]
)
def test_a_damaged_state_is_a_warning(league_of, caplog, state):
    assert league_of({"A": [0]}, state).state()["behaviors"]["A"]["elo"] == 1200
    assert "starts anew" in caplog.text


def test_the_rating_of_an_mlagents_run_stands_until_games_replace_it(league_of, tmp_path):
    folder = RunFolder(tmp_path)
    folder.logs.mkdir()
    folder.training_status.write_text('{"A": {"elo": 4777.5}, "metadata": {}}', encoding="utf-8")
    league = league_of({"A": [0, 1]}, read_run_state(folder)["self_play"])
    progress = league.pools["A"].progress
    assert progress.standing.rating.mean == 4777.5
    league.rate([OpponentResult("A", side, "A", 1 - side, RANDOM, 50, 100) for side in (0, 1)])
    assert progress.standing.rating.mean == approx(1200)
