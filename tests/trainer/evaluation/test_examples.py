"""The examples that the docs go through: testing a game's levels, and making an opponent."""

import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

from envbridge_client import Game
from examples.python import connect_four
from tests.support import ROOT
from tests.trainer.evaluation.games import train

pytestmark = pytest.mark.slow


def test_the_example_finds_the_level_that_became_unbeatable(tmp_path):
    folder = shutil.copytree(ROOT / "examples/testing", tmp_path / "game")
    source = folder / "jumper.py"
    run = train(runpy.run_path(str(source))["play"], tmp_path, max_steps=2000)
    shutil.copytree(run, folder / "results/jumper", dirs_exist_ok=True)
    source.write_text(source.read_text("utf-8").replace('"__o  __ _', '"__o   _ _'), "utf-8")
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'temp'}"]
    said = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout
    assert "1 failed, 2 passed" in said and "test_the_level_can_be_beaten[1]" in said
    assert "its Arrived of 0 ± 0 is below 0.5." in said.replace("\\xb1", "±")
    assert "envbridge ui" in said and len(list(tmp_path.glob("temp/*0/*/*/episodes.json"))) == 1


def test_connect_four_is_won_by_four_in_a_line_and_by_nothing_else():
    def has_four(stones):
        padded = np.pad(stones, 3)
        return any(
            all(padded[3 + row + k * down, 3 + column + k * across] for k in range(4))
            for row, column in np.argwhere(stones)
            for down, across in ((0, 1), (1, 0), (1, 1), (1, -1))
        )

    rng, winners = np.random.default_rng(0), []
    for first in [0, 1] * 50:
        board = connect_four.Board(first)
        while not board.over:
            player = board.turn
            board.drop(connect_four.bot(board, rng) if player else rng.choice(board.free_columns()))
            assert has_four(board.seen_by(player).reshape(6, 7) == 1) == (board.winner == player)
        winners.append(board.winner)
    assert winners.count(1) > 90  # the bot, against random play


def test_connect_four_goes_from_no_config_to_three_levels(tmp_path, command, monkeypatch, capsys):
    def game(port, opponent=None):
        connect_four.play(Game(port, wait=120), opponent)

    run = train(game, tmp_path, max_steps=30_000)
    status, report, _ = command(game, "levels", run, "-o", tmp_path)
    assert status == 0
    hard, medium, easy = report["levels"]
    assert (hard["against"], medium["against"]) == ("medium", "easy")
    for level in (hard, medium):
        assert level["results"]["share"] == pytest.approx(0.7, abs=0.12)

    (entry,) = command(lambda port: game(port, connect_four.bot), "eval", run)[1]["behaviors"]
    assert sum(entry["results"][key] for key in ("wins", "draws", "losses")) == 100
    assert entry["reward"]["mean"] == pytest.approx(2 * entry["results"]["share"] - 1)

    answers = iter(["x", *"1234567" * 50])
    monkeypatch.setattr("builtins.input", lambda _: next(answers))
    connect_four.play_a_person(easy["files"]["ConnectFour"])
    assert capsys.readouterr().out.endswith(("It wins.\n", "You win.\n", "A draw.\n"))
