import logging
from itertools import count, islice, pairwise
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import safetensors.numpy
import torch

from envbridge_client.sensors import Sensor
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.specs import ActionSpec, BehaviorSpec
from envbridge_trainer.algorithms.replay import ReplayBuffer
from envbridge_trainer.algorithms.replay_file import load_replay, save_replay
from envbridge_trainer.data import Segments
from envbridge_trainer.networks import Policy
from envbridge_trainer.storage.checkpoint_dir import CheckpointDir
from tests.support import ROOT
from tests.trainer.algorithms.segments import make_segments
from tests.trainer.policies import behavior, sensor

CPU = torch.device("cpu")
SPEC = BehaviorSpec([Sensor.vector(1).spec, Sensor.image(1, 2, 2).spec], ActionSpec(1, (3,)))
ONE = behavior(sensor(1))
STORED = ROOT / "tests/reliability/stored_runs"


def numbered(first, lengths, memory_size=0):
    """Row i sees i and earns i. A segment whose last row is i ends on -i, and terminates if odd."""
    rows = np.arange(first, first + sum(lengths), dtype="f")
    lasts = rows[np.cumsum(lengths) - 1]

    def seen(values):
        image = np.tile((np.abs(values) % 256).astype(np.uint8)[:, None, None, None], (1, 1, 2, 2))
        return values[:, None], image

    return make_segments(
        SPEC,
        lengths,
        obs=seen(rows),
        last_obs=seen(-lasts),
        reward=rows,
        terminated=lasts % 2 == 1,
        memory=np.tile(rows[:, None], memory_size),
    )


def everything(buffer):
    """(observation, next observation, terminated), by observation."""
    rows = buffer.batch(np.arange(len(buffer)), CPU)
    assert torch.equal(rows.obs[0][:, 0], rows.reward)
    assert torch.equal(rows.next_obs[1][:, 0, 0, 0].float(), rows.next_obs[0][:, 0].abs() % 256)
    columns = rows.reward, rows.next_obs[0][:, 0], rows.terminated
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize("capacity", [1, 7, 50])
def test_the_newest_rows_are_kept_with_their_true_successors(capacity):
    rng = np.random.default_rng(0)
    buffer, expected = ReplayBuffer(SPEC, capacity), []
    for _ in range(60):
        lengths = rng.integers(1, rng.choice([2, 9]), rng.integers(1, 5)).tolist()
        buffer.add(numbered(len(expected), lengths))
        for length in lengths:
            expected += [
                (i, i + 1, False) for i in range(len(expected), len(expected) + length - 1)
            ]
            expected.append((len(expected), -len(expected), len(expected) % 2 == 1))
        assert everything(buffer) == expected[-capacity:]


def test_images_are_stored_once_and_in_bytes():
    buffer = ReplayBuffer(SPEC, 1000)
    for first in range(0, 5000, 100):
        buffer.add(numbered(first, [100]))
    assert buffer.columns["obs.1"].nbytes + buffer.last_obs["obs.1"].nbytes < 1.02 * 1000 * 4


def test_an_image_that_bytes_cannot_hold_widens_those_before_it():
    buffer = ReplayBuffer(SPEC, 10)
    buffer.add(numbered(51, [1]))
    buffer.add(floats := make_segments(SPEC, [1]))
    buffer.add(numbered(102, [1]))
    rows = buffer.batch(np.arange(3), CPU)
    for stored, sent in ((rows.obs, floats.obs), (rows.next_obs, floats.last_obs)):
        assert stored[1][:, 0, 0, 0].tolist() == pytest.approx([0.2, sent[1][0, 0, 0, 0], 0.4])


def test_sequences_stay_within_an_episode_and_start_from_the_stored_memory():
    torch.manual_seed(0)
    buffer = ReplayBuffer(SPEC, 8, memory_size=2, sequence_length=3)
    buffer.add(numbered(0, [5], 2))
    buffer.add(numbered(5, [4], 2))  # over row 0, whose sequence goes with it
    sample = buffer.sample(300, CPU)
    rewards, valid = sample.reward.view(100, 3), sample.valid.view(100, 3)
    drawn = {tuple(row[real].tolist()) for row, real in zip(rewards, valid, strict=True)}
    assert drawn == {(3, 4), (5, 6, 7), (8,)}
    assert torch.equal(sample.memory[:, 0], rewards[:, 0])


def test_n_step_sums_stop_at_an_episodes_end_and_bootstrap_unless_it_terminated():
    numbers = np.arange(6, dtype="f")[:, None]
    segments = make_segments(
        behavior(sensor(1)),
        [4, 2],
        obs=(numbers,),
        last_obs=(np.array([[40], [60]], "f"),),
        reward=np.array([1, 2, 4, 8, 16, 32], "f"),
        terminated=np.array([False, True]),
    )
    replay = ReplayBuffer(behavior(sensor(1)), 10)
    replay.add(segments)
    sample = replay.sample(200, CPU, 3, 0.5)
    columns = sample.obs[0][:, 0], sample.reward, sample.discount, sample.next_obs[0][:, 0]
    assert set(zip(*(column.tolist() for column in columns), strict=True)) == {
        (0, 3, 0.125, 3),
        (1, 6, 0.125, 40),
        (2, 8, 0.25, 40),
        (3, 8, 0.5, 40),
        (4, 32, 0, 60),
        (5, 32, 0, 60),
    }


@pytest.mark.parametrize("n", [1, 3])
def test_a_target_has_the_mask_of_the_observation_that_it_values(n):
    spec, turns = behavior(sensor(1), branches=[2]), np.arange(9, dtype="f")[:, None]
    masks = turns % 2 == [0, 1]
    columns = {"obs": (turns[:8],), "last_obs": (turns[[3, 4, 8]],), "forbidden": masks[:8]}
    replay = ReplayBuffer(spec, 10)
    replay.add(make_segments(spec, [3, 1, 4], last_forbidden=masks[[3, 4, 8]], **columns))
    sample = replay.sample(200, CPU, n, 0.5)
    assert torch.equal(sample.next_forbidden[:, 1], sample.next_obs[0][:, 0] % 2 == 1)


def interleaved(rng, steps=400):
    """Segments of three agents at once, and each step's successor in its episode, if one came.

    A step sees and earns its own number. One segment in five is followed by a lost step.
    """
    parts, successor, numbers = [], {}, count(1)
    agents = [(episode, next(numbers), None) for episode in range(3)]
    while len(successor) < steps:
        episode, first, before = agents.pop(rng.integers(3))
        seen = [first, *islice(numbers, rng.integers(1, 5))]
        successor |= dict(pairwise(seen[:-1])) | {seen[-2]: None}
        if before:
            successor[before] = first
        over, lost = rng.random(2) < 0.2
        column = np.array(seen, "f")[:, None]
        columns = {"obs": (column[:-1],), "last_obs": (column[-1:],), "reward": column[:-1, 0]}
        flags = {"terminated": np.array([over]), "episode_over": np.array([over])}
        parts.append(
            make_segments(ONE, [len(seen) - 1], episode=np.array([episode]), **columns, **flags)
        )
        goes_on = (next(numbers), None) if over or lost else (seen[-1], seen[-2])
        agents.append((episode + 3 * over, *goes_on))
    return parts, successor


def followed(step, successor, most):
    steps = [step]
    while len(steps) < most and successor[steps[-1]]:
        steps.append(successor[steps[-1]])
    return steps


@pytest.mark.parametrize("capacity", [3, 37, 1000])
@pytest.mark.parametrize("saved", [False, True])
def test_sums_and_sequences_go_on_across_cuts_but_not_across_lost_steps(capacity, saved, tmp_path):
    torch.manual_seed(0)
    parts, successor = interleaved(np.random.default_rng(0))
    buffer = ReplayBuffer(ONE, capacity, sequence_length=6)
    for first in range(0, len(parts), 4):
        buffer.add(Segments.join(parts[first : first + 4]))
    if saved:
        save_replay(buffer, tmp_path / "replay")
        load_replay(buffer := ReplayBuffer(ONE, capacity, sequence_length=6), tmp_path / "replay")

    batch = buffer.batch(np.arange(len(buffer)), CPU, n_step=5, gamma=0.5)
    for row, step in enumerate(batch.obs[0][:, 0].tolist()):
        steps = followed(step, successor, 5)
        assert batch.reward[row] == sum(each * 0.5**i for i, each in enumerate(steps))
        assert batch.discount[row] == (0 if batch.terminated[row] else 0.5 ** len(steps))

    batch = buffer.sample(6000, CPU)
    sequences, valid = batch.reward.view(1000, -1), batch.valid.view(1000, -1)
    drawn = {tuple(row[real].tolist()) for row, real in zip(sequences, valid, strict=True)}
    assert all(list(each) == followed(each[0], successor, 6) for each in drawn)
    if capacity == 1000:  # every step is in exactly one sequence
        assert sorted(step for each in drawn for step in each) == sorted(successor)


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*/*/last_replay_buffer.safetensors")))
def test_the_files_of_earlier_releases_load_whole(path):
    policy = Policy.from_blueprint(CheckpointDir(path.parent).load().info.blueprint)
    stored = safetensors.numpy.load_file(path)
    load_replay(buffer := ReplayBuffer(policy.spec, 10_000, policy.memory_size), path)
    batch = buffer.batch(np.arange(len(buffer)), CPU)
    assert batch.reward.tolist() == stored["reward"].tolist() != []
    np.testing.assert_array_equal(batch.obs[0], stored["obs.0"])
    np.testing.assert_array_equal(batch.next_obs[0][stored["ends"]], stored["last_obs.0"])


def test_a_buffer_too_large_for_the_machine_is_refused(monkeypatch):
    with pytest.raises(EnvbridgeError, match=r"GB\. Lower buffer_size to about \d+"):
        ReplayBuffer(SPEC, 10**13)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=4000))
    with pytest.raises(EnvbridgeError, match="Lower buffer_size"):  # It fits only in bytes.
        ReplayBuffer(SPEC, 100).add(make_segments(SPEC, [1]))


@pytest.fixture
def saved(tmp_path):
    buffer = ReplayBuffer(SPEC, 3000)
    buffer.add(numbered(0, [3, 1, 40] * 30))
    buffer.add(numbered(1320, [2100, 1, 5]))
    save_replay(buffer, tmp_path / "replay")
    return buffer, tmp_path / "replay"


@pytest.mark.parametrize("capacity", [100, 3000, 5000])
def test_a_saved_buffer_loads_into_any_capacity(saved, capacity):
    buffer, path = saved
    load_replay(loaded := ReplayBuffer(SPEC, capacity), path)
    assert everything(loaded) == everything(buffer)[-capacity:]


@pytest.mark.parametrize("fault", ["cut short", "no reward", "reward", "discrete", "memory"])
def test_a_file_that_cannot_be_used_leaves_the_buffer_empty(saved, caplog, fault):
    _, path = saved
    tensors = {name: np.array(t) for name, t in safetensors.numpy.load_file(path).items()}
    if fault == "no reward":
        del tensors["reward"]
    elif fault in ("reward", "discrete"):
        tensors[fault][-1] = np.nan if fault == "reward" else 3
    content = safetensors.numpy.save(tensors, {"format": "1"})
    path.write_bytes(content[:-9] if fault == "cut short" else content)
    buffer = ReplayBuffer(SPEC, 5000, memory_size=2 * (fault == "memory"))
    with caplog.at_level(logging.WARNING):
        load_replay(buffer, path)
    assert len(buffer) == 0
    assert "starts empty" in caplog.text
