"""`envbridge match`, in games whose true results are known."""

from contextlib import suppress
from functools import partial

import numpy as np
import pytest

from envbridge_client import Game, Sensor
from envbridge_trainer.cli import main
from tests.client.godot.plugin import Plugin, box, discrete, env_info, step
from tests.integration.commands import against
from tests.support import wait_until
from tests.trainer.evaluation.games import choosing, episodes, run_of

pytestmark = pytest.mark.slow

TABLES = 8
LOW, MIDDLE, HIGH = np.eye(3).tolist()


@pytest.fixture
def players(tmp_path, monkeypatch):
    """Runs that always show their name's number, of which the higher one wins."""
    monkeypatch.chdir(tmp_path)
    memory = {"memory_size": 4, "sequence_length": 1}
    for name, chances in {"low": LOW, "middle": MIDDLE, "high": HIGH}.items():
        own = (choosing(chances, each, memory=memory if name == "high" else None) for each in "AB")
        run_of(tmp_path / "results" / name, *own)
    run_of(tmp_path / "results/both", choosing(LOW, "A", step=10), choosing(HIGH, "A", step=20))


def in_turns(port, names="AA", rewards=(1, -1), late=False):
    """Each side's first move alone decides. Either may begin, and games differ in length.

    `rewards` are the winner's and the loser's. With `late`, team 1 hears the result a step later.
    """
    with Game(port, wait=120) as game:
        sides = [
            game.add_behavior(name, [Sensor.vector(1)], branches=[3], team=3 + team)
            for team, name in enumerate(names)
        ]
        rng, seen = np.random.default_rng(0), np.zeros((1, 1))

        def table(number):
            while True:
                first, shown = rng.integers(2), {}
                for turn in range(first, first + rng.integers(2, 9)):
                    side = sides[turn % 2]
                    row = len(side._waiting)
                    side.request(seen, ids=[number])
                    yield
                    shown.setdefault(turn % 2, side.actions.discrete[row, 0])
                    yield
                for team, side in enumerate(sides):
                    lead = shown[team] - shown[1 - team]
                    side.end(seen, ids=[number], reward=rewards[int(lead < 0)] * bool(lead))
                    if late and not team:
                        yield from (None, None)

        tables = [table(number) for number in range(TABLES)]
        while True:
            list(map(next, tables))
            game.step()
            list(map(next, tables))


def results(report):
    return [(each["wins"], each["draws"], each["losses"]) for each in report["pairs"]]


@pytest.mark.parametrize(
    "rules",
    [{}, {"names": "AB"}, {"rewards": (1, 0)}, {"rewards": (0, -1)}, {"late": True}],
    ids=str,
)
def test_no_game_mixes_the_players_of_two_rounds(players, command, rules):
    names = "middle", "high", "low", "middle"
    status, report, _ = command(partial(in_turns, **rules), "match", *names, "--episodes", 40)
    won, drew, lost = (40, 0, 0), (0, 40, 0), (0, 0, 40)
    # With one side's reward always 0, games that end together may have to share their results.
    shared = float("rewards" in rules)
    np.testing.assert_allclose(results(report), [lost, won, drew, won, won, lost], atol=shared)
    assert status == 0
    assert list(report["pairs"][0]["by_side"]) == ["team 3", "team 4"]
    first, high, low, again = (each["rating"] for each in report["players"])
    assert high > 400 and low < -400 and first == 0 and abs(again) < 50


def test_every_kind_of_player_and_the_table(players, capsys):
    assert main(["export", "middle", "--behavior", "A", "-o", "m.onnx"]) == 0
    names = "both@10", "m.onnx", "random", "results/both/A/A-20.safetensors"
    capsys.readouterr()
    assert against(in_turns, "match", *names, "--seed", 1)[0] == 0
    out = capsys.readouterr().out
    assert "both@10 against m.onnx: won 0, drew 0, lost 200: 0% of the points (0% to 2%)" in out
    assert "  m.onnx is stronger." in out and out.count("within noise") == 1
    rows = [line.split() for line in out.splitlines()[-4:]]
    assert (rows[0][1], rows[-1][1]) == (names[3], names[0])
    against_random = next(int(row[0]) for row in rows if row[1] == "random") + 1
    assert int(rows[0][against_random][:-1]) == pytest.approx(83, abs=6)


def at_once(port, size=1, names=None, group=False, head_start=0):
    """Sides of `size` agents show a number. With `group`, a side's first agent leaves early."""
    with Game(port, wait=120) as game:
        sides = [
            game.add_behavior(name, [Sensor.vector(1)], branches=[3], team=team * (not names))
            for team, name in enumerate(names or "AA")
        ]
        ids = np.arange(TABLES * size)
        seen, groups = np.zeros((len(ids), 1)), (ids // size + 1) * group
        stays = (ids % size > 0) | (not group)
        while True:
            for side in sides:
                side.request(seen, ids=ids, group=groups)
            game.step()
            first, second = (side.actions.discrete.reshape(-1, size).sum(1) for side in sides)
            prize = np.sign(first + head_start - second).repeat(size)[stays]
            for side in sides:
                side.end(seen[~stays], ids=ids[~stays], group=groups[~stays], reward=-5)
                side.request(seen[stays], ids=ids[stays], group=groups[stays])
            game.step()
            for side, sign in zip(sides, (1, -1), strict=True):
                paid = {"group_reward" if group else "reward": sign * prize}
                side.end(seen[stays], ids=ids[stays], group=groups[stays], **paid)


def test_swapping_cancels_a_sides_advantage(players, command):
    (pair,) = command(partial(at_once, head_start=0.5), "match", "low", "low")[1]["pairs"]
    assert (pair["first"], pair["second"], pair["share"]) == ("low", "low (2)", 0.5)
    assert [each["wins"] for each in pair["by_side"].values()] == [100, 0]


def test_a_group_plays_one_game(players, command):
    game, spread = partial(at_once, size=3, group=True), []
    for seed in range(12):
        arguments = "random", "random", "--episodes", 16
        (pair,) = command(game, "match", *arguments, seed=seed)[1]["pairs"]
        assert pair["wins"] + pair["draws"] + pair["losses"] == 16
        spread += [each["wins"] for each in pair["by_side"].values()]
    assert any(wins % 2 for wins in spread)  # two agents of one game would count in pairs
    assert results(command(game, "match", "middle", "low", "--episodes", 16)[1]) == [(16, 0, 0)]


def test_a_player_that_has_only_one_side_is_not_swapped(players, capsys):
    assert against(partial(at_once, names="AB"), "match", "both", "low", "--episodes", 30)[0] == 0
    out = capsys.readouterr().out
    assert "  as A: won 30, drew 0, lost 0" in out and "could not be swapped" in out
    assert against(partial(at_once, names="AB"), "match", "both", "both")[0] == 2
    assert "error: No player can play 'B'" in capsys.readouterr().err


@pytest.mark.parametrize(("size", "names"), [(1, "AA"), (2, "AA"), (1, "AB")])
def test_godots_sides_are_found_from_play(players, command, size, names):
    def godot(port):
        def connect():
            with suppress(OSError):
                return Plugin(port)

        plugin, count = wait_until(connect), 2 * size * TABLES
        policies = [names[agent // size % 2] for agent in range(count)]
        info = env_info(count, {"obs": box(1)}, {"show": discrete(3)}, agent_policy_names=policies)
        seen, rng = [{"obs": [0]}] * count, np.random.default_rng(0)
        message = plugin.start(info, seen)
        while message["type"] == "action":
            shown = np.reshape([each["show"] for each in message["action"]], (-1, 2, size)).sum(2)
            over = rng.random((TABLES, 1)) < 0.3
            reward = (np.sign(shown - shown[:, ::-1]) * over).repeat(size)
            message = plugin.answer(step(seen, reward.tolist(), over.repeat(2 * size).tolist()))
        plugin.close()

    arguments = "middle", "high", "low", "--engine", "godot", "--episodes", 20
    assert results(command(godot, "match", *arguments)[1]) == [(0, 0, 20), (20, 0, 0), (20, 0, 0)]


def test_a_game_for_one_and_bad_arguments_are_explained(players, command, capsys):
    rng = np.random.default_rng(0)
    alone = episodes(lambda *_: ([rng.choice([-1, 1], 6)], False), agents=6)
    status, _, log = command(alone, "match", "random", "random")
    assert status == 2 and "no two sides" in log and "envbridge eval" in log
    for arguments, words in (
        (["low"], "envbridge match low random"),
        (["low", "both@first"], "takes a step, 'best' or 'last'"),
        (["low", "both@15"], "A has 10, 20"),
        (["low", "typo"], "Runs in results: both, high, low, middle."),
    ):
        assert main(["match", *arguments]) == 2
        assert words in capsys.readouterr().err


def test_a_game_that_leaves_early_gives_no_figure(players, command):
    def brief(port):
        with Game(port, wait=120) as game:
            game.add_behavior("A", [Sensor.vector(1)], branches=[3]).decide(np.zeros((1, 1)))

    status, report, _ = command(brief, "match", "low", "high")
    assert (status, report["complete"], report["pairs"]) == (1, False, [])
