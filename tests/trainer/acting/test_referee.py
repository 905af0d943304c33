"""Noticing from their endings whether sides compete, and judging their games."""

from collections import defaultdict

import numpy as np
import pytest
from pytest import approx

from envbridge_trainer.acting.episodes import Opponent, Outcome
from envbridge_trainer.acting.events import GamesJudged, Rivalry
from envbridge_trainer.acting.referee import Ending, Referee
from envbridge_trainer.data import Seating

SNAPSHOT = Opponent(None, serial=4, learning_side=0)
# What the two sides get for a win of the first, a draw, and a win of the second.
ZERO_SUM = (1, -1), (0, 0), (-1, 1)
WINNER_ONLY = (1, 0), (0, 0), (0, 1)
LOSER_ONLY = (0, -1), (0, 0), (-1, 0)
SHARED = (1, 1), (0, 0), (-1, -1)
ONE_SIDED = (1, 0), (0, 0), (-1, 0)


def endings(
    pay=ZERO_SUM, chances=(0.45, 0.1, 0.45), *, tables=16, lengths=(5, 30), size=1, lag=0,
    shaping=0.0, teams=(0, 1), names="AA", grouped=False, apart=False, opponent=None, seed=0,
    messages=1500,
):  # fmt: skip
    """By message. With `apart`, each side has results of its own. The loser is told `lag` later."""
    rng, found = np.random.default_rng(seed), defaultdict(list)
    for table in range(tables):
        now = 0
        while (now := now + (length := int(rng.integers(*lengths, endpoint=True)))) < messages:
            result = rng.choice(3, p=chances)
            for side in (0, 1):
                result = rng.choice(3, p=chances) if apart else result
                at = now + lag * (pay[result][side] < 0)
                for agent in size * (2 * table + side) + np.arange(size):
                    shaped = shaping * rng.uniform(0.7, 1.3, length)
                    last = pay[result][side]
                    outcome = Outcome(shaped.sum() + last, 0, length, shaped[-1] + last)
                    who = names[side], teams[side], int(agent), grouped * (table + 1)
                    found[at].append(Ending(*who, at, outcome, opponent if side else None))
    return [found[message] for message in range(messages + 4)]


def watch(messages, seating=None):
    """The referee's events, each with the number of endings up to it."""
    referee, events, count = Referee(), [], 0
    referee.seating = seating
    for behavior, team in sorted({each[:2] for ended in messages for each in ended}):
        referee.announce(1, behavior, team)
    for exchange, ended in enumerate(messages):
        for each in ended if referee.watches(1) else ():
            referee.add(1, each)
        referee.advance(1, exchange)
        count += len(ended)
        events += [(count, each) for each in referee.take_events()]
    return events, referee


RIVALS = {
    "many tables": {},
    "one table": {"tables": 1},
    "all in step": {"lengths": (4, 4), "tables": 64, "messages": 400},
    "only the winner is paid": {"pay": WINNER_ONLY},
    "only the loser pays": {"pay": LOSER_ONLY},
    "mostly draws": {
        "pay": WINNER_ONLY,
        "chances": (0.15, 0.7, 0.15),
        "tables": 1,
        "messages": 9000,
    },
    "a time penalty": {"shaping": -0.01},
    "shaping that outweighs the prize": {"shaping": 0.2},
    "the loser is told later": {"lag": 1},
    "one side always wins": {"chances": (1, 0, 0)},
    "two behaviors": {"names": "AB"},
    "groups": {"size": 3, "grouped": True},
}


@pytest.mark.parametrize("how", RIVALS.values(), ids=RIVALS)
def test_rival_teams_are_noticed_and_never_taken_for_others(how):
    events, _ = watch(endings(**how))
    for name in set(how.get("names", "A")):
        assert [each.competes for _, each in events if each.behavior == name] == [None, True]


@pytest.mark.parametrize(
    ("how", "seating"),
    [
        ({}, Seating(1)),
        ({"pay": WINNER_ONLY, "shaping": 0.01}, Seating(1)),
        ({"tables": 1, "shaping": -0.01}, Seating(1)),
        ({"pay": WINNER_ONLY, "chances": (0.2, 0.6, 0.2), "lengths": (9, 9)}, Seating(1)),
        ({"size": 2}, Seating(2)),
        ({"size": 3, "lengths": (9, 9)}, Seating(3)),
        ({"names": "AB"}, Seating(behaviors=("A", "B"))),
    ],
)
def test_the_sides_of_a_game_without_team_ids_are_found(how, seating):
    events, _ = watch(endings(teams=(0, 0), **how))
    assert Rivalry("A", True, seating) in [each for _, each in events]


@pytest.mark.parametrize("teams", [(0, 1), (0, 0)])
@pytest.mark.parametrize("lengths", [(5, 30), (8, 8)])
@pytest.mark.parametrize(
    "how",
    [{"pay": SHARED}, {"pay": ONE_SIDED}, {"apart": True}, {"pay": WINNER_ONLY, "apart": True}],
)
def test_sides_that_cooperate_or_ignore_each_other_are_left_alone(how, lengths, teams):
    for seed in range(3):
        events, _ = watch(endings(teams=teams, lengths=lengths, seed=seed, tables=4, **how))
        verdicts = [False, *(each.competes for _, each in events)]
        assert True not in verdicts and verdicts[-1] is False


def test_a_zero_sum_game_without_team_ids_is_suspected_from_its_first_result():
    events, _ = watch(endings(teams=(0, 0), chances=(0.5, 0, 0.5), tables=1))
    assert events[0] == (2, Rivalry("A", None))
    assert [each.competes for _, each in events] == [None, True]


def test_unrelated_agents_in_step_are_not_taken_for_rivals():
    for seed in range(40):
        unrelated = endings(teams=(0, 0), apart=True, lengths=(8, 8), seed=seed, messages=200)
        assert not any(each.competes for _, each in watch(unrelated)[0])


def test_an_ordinary_game_is_soon_no_longer_watched():
    events, referee = watch(endings(teams=(0, 0), apart=True, messages=1000))
    assert not any(each.competes for _, each in events) and not referee.watches(1)
    referee.announce(1, "A", team=1)
    assert referee.take_events() == [Rivalry("A", None)] and referee.watches(1)


def share_of_points(messages):
    events, _ = watch(messages, Seating())
    results = [r for _, each in events if isinstance(each, GamesJudged) for r in each.results]
    assert {each[:5] for each in results} == {("A", 0, "A", 1, 4)}
    games = sum(each.games for each in results)
    return sum(each.points for each in results) / games, games


@pytest.mark.parametrize("how", [k for k in RIVALS if k != "two behaviors"])
def test_each_game_is_judged_once_and_rightly(how):
    how = RIVALS[how] | {"chances": (0.7, 0.2, 0.1), "opponent": SNAPSHOT}
    plain = endings(**how | {"pay": ZERO_SUM})
    own = [e for ended in plain for e in ended if not e.team and not e.agent % how.get("size", 1)]
    points = [(1 + round(e.outcome.final_reward - how.get("shaping", 0))) / 2 for e in own]
    assert share_of_points(endings(**how)) == approx((np.mean(points), len(own)), rel=0.01)


def test_a_game_for_stakes_counts_by_them():
    poker = (3, -3), (0, 0), (-1, 1)
    share, _ = share_of_points(endings(poker, (0.4, 0, 0.6), opponent=SNAPSHOT))
    assert share == approx(1.2 / 1.8, abs=0.03)
