"""What `eval` says of each episode, and which it keeps."""

import itertools
import json
from functools import partial

import numpy as np
import pytest
import torch

from envbridge_client import Game, Sensor
from envbridge_protos.side_channels import StatsAggregationMethod as Method
from envbridge_trainer.cli import main
from envbridge_trainer.evaluation import evaluator, playback
from envbridge_trainer.evaluation.expectations import expected_returns
from envbridge_trainer.evaluation.scores import Tally, _spread, judge
from envbridge_trainer.export.verify import probe
from envbridge_trainer.networks.loading import policy_from
from envbridge_trainer.results.results import find_runs
from envbridge_trainer.storage.checkpoint import read_checkpoint
from envbridge_trainer.storage.folder import RunFolder
from tests.integration.commands import against
from tests.support import ROOT
from tests.trainer.evaluation.games import CLIFF_PRIZE, choosing, cliff, episodes, run_of, train

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    return run_of(tmp_path / "run", choosing([0.0, 1.0]))


def kept(folder):
    (entry,) = json.loads(RunFolder(folder).episodes.read_bytes())["behaviors"]
    return {each["title"]: each for each in entry["kept"]}


def test_episodes_are_listed_and_the_worst_typical_and_best_are_kept(run, command, capsys):
    scores = [7, 3, 20, 1, 9, 4, 8, 2, 6, 5, 30]

    def script(game, number):
        return [0.5] * number + [scores[number] - 0.5 * number], number == 1

    _, report, log = command(episodes(script), "eval", run, "--episodes", 11)
    rows = report["behaviors"][0]["list"]
    assert [(row["score"], row["length"]) for row in rows] == [
        (x, n + 1) for n, x in enumerate(scores)
    ]
    assert [row["ending"] for row in rows[:3]] == ["ended", "cut short", "ended"]
    titles = {row["kept"]: row["score"] for row in rows if row["kept"]}
    assert titles == {"worst": 1, "typical": 6, "best": 30}
    assert f'envbridge ui "{run}"' in log
    worst = kept(run)["worst"]
    assert (worst["number"], worst["rewards"]) == (4, [0.5, 0.5, 0.5, -0.5])
    assert worst["sensors"][0]["values"] == [[0, 1, 2, 3, 4]]
    assert worst["discrete"] == [[1] * 4] and "expected" not in worst

    for flags, listed in ([], [1, 2, 3, 4, 5, 6, 7, 20, 30]), (["--list"], scores):
        against(episodes(script), "eval", run, "--episodes", 11, *flags)
        lines = [line.split() for line in capsys.readouterr().out.splitlines()]
        assert [int(line[1]) for line in lines if line and line[0].isdigit()] == listed


def test_a_lone_agent_has_all_the_statistics_of_its_episode(run, command):
    def script(game, number):
        for _ in range(number):
            game.stats.add("Coins", 2, Method.SUM)
        for speed in (number, number + 1):
            game.stats.add("Speed", speed)
        game.stats.add("Broken", float("nan"))
        return [0, 0], False

    (entry,) = command(episodes(script), "eval", run, "--episodes", 3)[1]["behaviors"]
    assert [row["statistics"] for row in entry["list"]] == [
        {"Coins": 2 * number, "Speed": number + 0.5} for number in range(3)
    ]
    assert entry["statistics"]["Coins"]["mean"] == 2


def test_of_many_agents_only_statistics_that_come_with_each_ending_are_assigned(run, command):
    def game(port):
        with Game(port, wait=120) as game:
            agents, seen = game.add_behavior("Agent", [Sensor.vector(1)], branches=[2]), np.ones
            for tick in itertools.count():
                agents.decide(seen((4, 1)))
                game.stats.add("Wind", 5)  # at some steps, as often as there are endings
                ended = [[3, 1], [], [0], [2]][tick % 4]
                for agent in ended:
                    game.stats.add("Coins", 10 * agent)
                agents.end(seen((len(ended), 1)), ids=ended, reward=np.array(ended))

    (entry,) = command(game, "eval", run, "--episodes", 12)[1]["behaviors"]
    assert {row["score"] for row in entry["list"]} == {0, 1, 2, 3}
    assert all(row["statistics"] == {"Coins": 10 * row["score"]} for row in entry["list"])
    assert entry["game_statistics"] == {"Wind": 5}
    for statistic, words in ("Wind", "once as each episode ends"), ("coins", "It sent: Coins."):
        status, _, log = command(game, "eval", run, "--fail-below", 1, "--by", statistic)
        assert status == 2 and words in log


@pytest.mark.parametrize(
    ("plays", "results"),
    [
        ([[0, 1], [0, 0, 1], [0, 0, 0, 0], [0, 0, -1]], (2, 1, 1)),
        ([[-0.01, 1], [-0.01] * 5, [-0.01, -1], [-0.01, -1]], (1, 1, 2)),  # with a time penalty
        ([[0, -1], [0, 0, 0, -1]] * 2, (0, 0, 4)),
        ([[1, 1, -1], [-1, 0, 0], [1, -1, 0], [0, 2, 0]], (2, 1, 1)),  # on points
        ([[1, 1], [1, 1, 1, 1]] * 2, None),  # balancing a pole
        ([[0.1, -1], [0.1] * 5] * 2, None),  # balancing a ball
        ([[0.3, -0.1, -0.25], [0.1, 0.1, 0.1, -0.2, 0.2], [0.9, -0.8, 0.2], [2, 0, 0]], None),
        ([[0, 0.2], [0, 0, 0, 0.9], [0, -0.1], [0, -0.7]], None),  # how near a throw lands
        ([[-0.3, 0.1], [0.7, 0.2]] * 2, None),
    ],
)
def test_a_game_with_an_opponent_of_its_own_has_wins_draws_and_losses(run, command, plays, results):
    game = episodes(lambda _, number: (plays[number], False))
    (entry,) = command(game, "eval", run, "--episodes", 4)[1]["behaviors"]
    assert entry["results"] == (results and Tally(*results).as_json())
    if results:
        endings = [row["ending"] for row in entry["list"]]
        assert tuple(map(endings.count, ("won", "drew", "lost"))) == results


@pytest.mark.parametrize("chances", [(0.7, 0, 0.3), (0.98, 0, 0.02), (0.2, 0.7, 0.1)])
@pytest.mark.parametrize("games", [20, 200])
def test_a_tallys_interval_holds_the_true_share(chances, games):
    drawn = np.random.default_rng(0).multinomial(games, chances, 2000)
    low, high = np.transpose([Tally(*each).interval for each in drawn])
    true = chances[0] + chances[1] / 2
    assert np.mean((low <= true) & (true <= high)) > 0.93
    assert np.mean(high - low) < 2 / games**0.5


def test_recordings_are_bounded_and_keep_their_sums_and_last_steps(run, command, monkeypatch):
    monkeypatch.setattr("envbridge_trainer.evaluation.scores.RUNNING_BYTES", 400_000)
    monkeypatch.setattr(playback, "CANDIDATE_BYTES", 400_000)
    monkeypatch.setattr(evaluator, "KEPT_BYTES", 3000)
    held, add = [], playback.Recordings.add

    def adding(recordings, recording, score):
        add(recordings, recording, score)
        held.append((recording.bytes, sum(each.bytes for each in recordings._kept.values())))

    monkeypatch.setattr(playback.Recordings, "add", adding)
    game = episodes(lambda _, number: ([1] * 299 + [number + np.arange(4) / 4], False), agents=4)
    command(game, "eval", run, "--episodes", 12)
    assert (np.max(held, 0) < [102_000, 400_000]).all()
    recorded = kept(run)
    assert len(json.dumps(recorded, separators=(",", ":"))) < 3200
    totals = {title: sum(each["rewards"]) - 299 for title, each in recorded.items()}
    assert (totals["worst"], totals["best"]) == (0, 2.75) and 0.5 < totals["typical"] < 2.25
    steps = recorded["best"]["steps"]
    assert steps[0] == 0 and steps[-5:] == [296, 297, 298, 299, 300] and 20 < len(steps) < 100
    assert recorded["best"]["sensors"][0]["values"] == [steps]


def test_thinning_leaves_what_was_then_earned_as_it_was(run, command, monkeypatch):
    monkeypatch.setattr("envbridge_trainer.evaluation.scores.EPISODE_BYTES", 20_000)
    monkeypatch.setattr(
        "envbridge_trainer.evaluation.expectations.expected_returns",
        lambda _, strength, obs, *rest: np.full(len(obs[0]), 100.0),
    )
    command(episodes(lambda *_: ([1] * 100, True)), "eval", run, "--episodes", 1)
    episode = kept(run)["typical"]
    assert len(episode["steps"]) < 22  # and with gamma 0.99, a reward of 1 forever is worth 100
    assert episode["followed"] == pytest.approx([100] * len(episode["steps"]))
    assert episode["surprises"] == pytest.approx([0] * len(episode["rewards"]), abs=1e-6)


PPO = {"batch_size": 128, "buffer_size": 512, "learning_rate": 0.003, "scale_rewards": True}
SMALL = {"hidden_units": 32, "num_layers": 1}
SIGNALS = {"extrinsic": {"gamma": 0.9, "strength": 0.5}}
LEARNERS = {
    "auto": {"max_steps": 3000},
    "ppo": {"hyperparameters": PPO, "network_settings": SMALL, "reward_signals": SIGNALS},
    "shared critic with memory": {
        "hyperparameters": PPO | {"shared_critic": True},
        "network_settings": SMALL | {"memory": {"memory_size": 16, "sequence_length": 4}},
    },
    "sac": {
        "trainer_type": "sac",
        "hyperparameters": {"learning_rate": 0.01, "tau": 0.1, "steps_per_update": 10},
        "network_settings": SMALL,
        "reward_signals": {"extrinsic": {"gamma": 0.9, "strength": 0.1}},
    },
}


@pytest.mark.parametrize("learner", LEARNERS)
def test_it_expects_the_true_return_and_is_surprised_where_it_slips(learner, tmp_path, command):
    run = train(cliff, tmp_path, **{"max_steps": 10_000} | LEARNERS[learner])
    command(cliff, "eval", run, "--episodes", 32)
    worst = kept(run)["worst"]
    gamma = worst["gamma"]
    true = CLIFF_PRIZE * np.array([0.5 * gamma**3, 0.5 * gamma**2, -gamma, -1, 0])
    assert worst["expected"] == pytest.approx(true, abs=0.25 * CLIFF_PRIZE)
    assert worst["followed"][0] == pytest.approx(-CLIFF_PRIZE * gamma**3, rel=1e-3)
    assert np.argmin(worst["surprises"]) == 1


def test_a_lone_model_keeps_episodes_only_where_it_is_told(run, tmp_path, command, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    assert main(["export", str(run), "-o", "a.onnx"]) == 0
    evaluate = partial(command, episodes(lambda *_: ([1], False)), "eval", "a.onnx")
    assert "--keep DIR" in evaluate()[2]
    assert [path.name for path in home.iterdir()] == ["a.onnx"]
    evaluate("--keep", "seen/first")
    assert list(find_runs(home / "seen")) == ["first"] and len(kept(home / "seen/first")) == 3
    status, report, log = evaluate("--keep", "a.onnx")
    assert (status, report["complete"]) == (0, True) and "No episodes are kept" in log


def test_eval_fails_only_when_the_score_is_clearly_too_low(run, command):
    def script(game, number):
        game.stats.add("Coins", 5)
        return [number % 2], False

    for flags, wanted, words in (
        ([0.5], 0, "0.5 ± 0.1 reaches 0.5"),
        ([0.58], 0, "within noise"),
        ([0.62], 3, "0.5 ± 0.1 is below 0.62."),
        ([5, "--by", "Coins"], 0, "its Coins of 5"),
        ([5.1, "--by", "Coins"], 3, "is below 5.1."),
    ):
        status, _, log = command(episodes(script), "eval", run, "--fail-below", *flags)
        assert status == wanted and words in log
    for flags in (["--by", "Coins"], ["--fail-below", "1", "--episodes", "3"]):
        assert main(["eval", str(run), *flags]) == 2


@pytest.mark.parametrize("chance", [0.3, 0.6, 0.95])
def test_false_alarms_are_rare_and_a_real_drop_is_caught(chance):
    def alarms(true):
        drawn = np.random.default_rng(0).random((500, 100)) < true
        entries = ([{"behavior": "A", "score": _spread(row.tolist())}] for row in drawn)
        return np.mean([judge(each, chance)[0] for each in entries])

    assert alarms(chance) < 0.05
    assert alarms(min(1, chance + 0.1)) < 0.005
    assert alarms(chance - 0.2) > 0.95


STORED = sorted((ROOT / "tests/reliability/stored_runs").glob("*/*/*/*-*[0-9].safetensors"))


@pytest.mark.parametrize("path", STORED, ids=lambda path: "/".join(path.parts[-4:]))
def test_the_critic_of_an_earlier_release_is_read(path):
    checkpoint = read_checkpoint(path)
    policy = policy_from(checkpoint.info.blueprint, checkpoint.part("policy"))
    obs, forbidden, memory = probe(policy, torch.Generator().manual_seed(0))
    seen = [each.numpy() for each in obs], forbidden.numpy()
    values = expected_returns(
        checkpoint, 1, *seen, memory.numpy() if memory.numel() else None, True
    )
    if checkpoint.info.trainer_type == "poca":
        assert values is None
    else:
        assert values.shape == (len(memory),) and values.std() > 0
