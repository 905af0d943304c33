"""Settings that need more memory than there is are refused, naming the key."""

import re
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import pytest
import torch

from envbridge_client.mock import make_scene
from envbridge_client.mock.demonstration import record_expert
from envbridge_protos.demos import read_demo
from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.algorithms.common import memory_budget
from envbridge_trainer.algorithms.common.memory_budget import explaining_memory_errors, memory_limit
from envbridge_trainer.algorithms.factory import make_algorithm
from envbridge_trainer.settings import BehaviorSettings
from tests.trainer.algorithms.segments import make_segments
from tests.trainer.algorithms.test_poca import in_groups
from tests.trainer.policies import behavior, sensor

CAMERA, VECTOR = behavior(sensor(3, 20, 20)), behavior(sensor(300))  # 1,200 bytes each


@pytest.fixture(autouse=True)
def one_gigabyte(monkeypatch):
    """Of which a quarter is left to the program itself."""
    monkeypatch.setattr(memory_budget, "memory_limit", lambda: (10**9, "this machine"))
    monkeypatch.setattr(memory_budget, "_reserved", WeakKeyDictionary())


def make(spec=CAMERA, trainer_type="ppo", sizes=None, **settings):
    settings |= {"trainer_type": trainer_type, "hyperparameters": sizes, "max_steps": 10**10}
    return make_algorithm(spec, BehaviorSettings.model_validate(settings), torch.device("cpu"))


def in_bytes(segments):
    obs, last_obs = (
        tuple(column.astype(np.uint8) for column in each)
        for each in (segments.obs, segments.last_obs)
    )
    return replace(segments, obs=obs, last_obs=last_obs)


@pytest.mark.parametrize("trainer_type", ["ppo", "poca", "sac"])
def test_a_buffer_is_refused_with_a_size_that_fits(trainer_type):
    with pytest.raises(EnvbridgeError, match=r"this machine has 1\.0 GB") as caught:
        make(CAMERA, trainer_type, {"buffer_size": 50_000_000})
    fitting = int(re.search(r"Lower buffer_size to about (\d+)", str(caught.value))[1])
    assert fitting > 50_000
    assert make(CAMERA, trainer_type, {"buffer_size": fitting}).room > 0


def test_the_copies_of_an_update_count():
    make(VECTOR, sizes={"buffer_size": 230_000})
    with pytest.raises(EnvbridgeError, match="buffer_size"):  # 0.3 GB, and two copies
        make(VECTOR, sizes={"buffer_size": 230_000}, network_settings={"normalize": True})


@pytest.mark.parametrize(("trainer_type", "size"), [("ppo", 150_000), ("sac", 400_000)])
@pytest.mark.slow
def test_what_the_game_turns_out_to_send_counts(trainer_type, size):
    algorithm = make(CAMERA, trainer_type, {"buffer_size": size})
    algorithm.add(in_bytes(make_segments(CAMERA, [64] * 20)))
    with pytest.raises(EnvbridgeError, match="Lower buffer_size"):  # images that are floats
        algorithm.add(make_segments(CAMERA, [64]))
    del algorithm
    with pytest.raises(EnvbridgeError, match="Lower buffer_size"):  # a last observation each step
        make(CAMERA, trainer_type, {"buffer_size": size}, time_horizon=1)


def test_groupmates_count():
    algorithm = make(VECTOR, "poca", {"buffer_size": 200_000})
    few = in_groups(VECTOR, [64] * 20, 2)
    algorithm.add(few)
    others = make_segments(VECTOR, [4000])
    many = replace(few.groupmates, obs=others.obs, continuous=others.continuous)
    with pytest.raises(EnvbridgeError, match="Lower buffer_size"):
        algorithm.add(replace(few, groupmates=many))


def test_behaviors_share_the_memory_for_as_long_as_they_live():
    first = make(sizes={"buffer_size": 120_000})
    with pytest.raises(EnvbridgeError, match="The rest of the run needs"):
        make(sizes={"buffer_size": 120_000})
    del first
    assert make(sizes={"buffer_size": 120_000}).room == 120_000


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"network_settings": {"hidden_units": 8192}}, "Lower hidden_units"),
        ({"network_settings": {"hidden_units": 65536}}, "hidden_units"),
        ({"reward_signals": {"rnd": {"encoding_size": 8192}}}, "Lower hidden_units"),
        ({"trainer_type": "sac", "sizes": {"batch_size": 10**6}}, "Lower batch_size"),
        ({"sizes": {"batch_size": 150_000, "buffer_size": 150_000}}, "Lower batch_size"),
        ({"self_play": {"window": 10**5}}, "Lower self_play.window"),
    ],
)
@pytest.mark.slow
def test_the_other_sizes_are_bounded_too(settings, fix):
    with pytest.raises(EnvbridgeError, match=fix):
        make(VECTOR, **settings)


def test_demonstrations_are_refused_before_they_are_read(tmp_path, monkeypatch):
    demo = record_expert(make_scene("hybrid"), tmp_path / "a.demo", episodes=2)
    spec = read_demo(demo).spec
    monkeypatch.setattr(memory_budget, "memory_limit", lambda: (10**7, "this machine"))
    demo.write_bytes(bytes(5_000_000))
    with pytest.raises(EnvbridgeError, match="Point demo_path at fewer"):
        make(spec, behavioral_cloning={"demo_path": str(demo)})


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/a/b", "a/memory.max"), ("4:memory:/docker/x", "memory/memory.limit_in_bytes")],
)
def test_a_container_has_its_own_limit(tmp_path, line, file):
    files = {"proc/self/cgroup": f"1:cpu:/\n{line}\n", "sys/fs/cgroup/a/b/memory.max": "max\n"}
    for name, text in (files | {f"sys/fs/cgroup/{file}": "1000\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")
    assert memory_limit(tmp_path) == (1000, "this container")


@pytest.mark.parametrize("empty", [np.empty, torch.empty])
def test_a_failed_allocation_names_the_fix_and_other_errors_pass(empty):
    message = "ran out of memory while updating A. Lower buffer_size"
    with pytest.raises(EnvbridgeError, match=message), explaining_memory_errors("updating A"):
        empty(2**58)
    with pytest.raises((ValueError, RuntimeError)), explaining_memory_errors("updating A"):
        empty(-1)
