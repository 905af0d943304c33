import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from pytest import approx

from envbridge_client.mock import make_scene
from envbridge_client.mock.demonstration import record_expert
from envbridge_protos.demos import read_demo
from envbridge_trainer.algorithms import descent
from envbridge_trainer.algorithms.factory import make_algorithm
from envbridge_trainer.graphs.tape import kernels, replay, taped
from envbridge_trainer.graphs.tape.replay import Tape
from envbridge_trainer.learner.behavior import BehaviorLearner
from envbridge_trainer.settings import BehaviorSettings
from tests.trainer.algorithms.segments import finish, make_segments
from tests.trainer.algorithms.test_poca import in_groups
from tests.trainer.policies import behavior, disturbed, sensor

CONTINUOUS = behavior(sensor(3), branches=())
DISCRETE = behavior(sensor(3), continuous=0, branches=(4,))
HYBRID = behavior(sensor(3), sensor(0), sensor(2), continuous=1)
CURIOUS = {"reward_signals": {"extrinsic": {}, "curiosity": {}}}
MEMORY = {
    "network_settings": {"hidden_units": 8, "memory": {"memory_size": 8, "sequence_length": 4}}
}


class Counted:
    def __init__(self, work):
        self.work, self.calls = work, 0

    def __call__(self, given):
        self.calls += 1
        return [self.work(given)]


def train(spec, trainer, hyperparameters=None, **settings):
    """Three updates, with masks from the second on, at a rate that makes the clip bite."""
    torch.manual_seed(0)
    own = {"buffer_size": 32} if trainer != "sac" else {"buffer_size": 99, "steps_per_update": 8}
    settings = {
        "trainer_type": trainer,
        "max_steps": 10,
        "hyperparameters": {"batch_size": 8, "learning_rate": 0.01} | own | (hyperparameters or {}),
        "network_settings": {"hidden_units": 8, "normalize": True},
    } | settings
    algorithm = make_algorithm(spec, BehaviorSettings.model_validate(settings), torch.device("cpu"))
    disturbed(algorithm.policy)
    metrics = []
    for update in range(3):
        segments = make_segments(spec, [20, 13 + update], algorithm.policy.memory_size, update)
        if trainer == "poca":
            segments = in_groups(spec, [20, 13 + update], 2, algorithm.policy.memory_size)
        segments.discrete[::2], segments.terminated[0] = 1, False
        segments.forbidden[::2, :1] = update > 0
        algorithm.add(segments)
        metrics.append(finish(algorithm.update(step=update))[1].metrics)
    return BehaviorLearner("A", algorithm, 0).last_good, metrics


@pytest.fixture
def compare(monkeypatch, caplog):
    """Trains with tapes and without, and gives the number of replays and the complaints."""
    replay._warn.cache_clear()

    def compare(*arguments, **settings):
        replays, run = [], replay._Replay.run
        monkeypatch.setattr(replay._Replay, "run", lambda self: replays.append(1) or run(self))
        state, metrics = train(*arguments, **settings)
        monkeypatch.setattr(replay, "_LARGEST", 0)
        expected_state, expected_metrics = train(*arguments, **settings)
        for name, expected in expected_state.items():
            # Attention ignores its keys' bias, so Adam magnifies mere rounding there.
            if not name.endswith("key.bias"):
                np.testing.assert_allclose(state[name], expected, 1e-3, 1e-4, err_msg=name)
        assert metrics == [approx(each, 1e-3, 1e-4) for each in expected_metrics]
        return len(replays), [r.message for r in caplog.records if r.name == replay.__name__]

    return compare


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
@pytest.mark.parametrize(
    ("spec", "settings"),
    [(CONTINUOUS, {}), (DISCRETE, {}), (HYBRID, {}), (HYBRID, CURIOUS)],
    ids=["continuous", "discrete", "hybrid", "two signals"],
)
@pytest.mark.slow
def test_replays_learn_what_torch_does(compare, trainer, spec, settings):
    replays, complaints = compare(spec, trainer, **settings)
    assert replays > 30 and not complaints


@pytest.mark.parametrize("option", [{"shared_critic": True}, {"max_grad_norm": 0.1}])
def test_ppos_options_are_replayed(compare, option):
    replays, complaints = compare(HYBRID, "ppo", option)
    assert replays > 30 and not complaints


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_replays_follow_the_weights_that_cloning_borrows(compare, trainer, tmp_path):
    demo = str(record_expert(make_scene("hybrid"), tmp_path / "expert.demo", episodes=8))
    cloning = {"demo_path": demo, "num_epoch": 1, "samples_per_update": 8}
    replays, complaints = compare(read_demo(demo).spec, trainer, behavioral_cloning=cloning)
    assert replays > 30 and not complaints


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
@pytest.mark.parametrize(
    ("spec", "settings"),
    [(HYBRID, MEMORY), (behavior(sensor(1, 20, 20)), {})],
    ids=["memory", "image"],
)
@pytest.mark.slow
def test_other_networks_stay_in_torch(compare, trainer, spec, settings):
    replays, complaints = compare(spec, trainer, **settings)
    assert not (complaints or replays)


GRID = {"network_settings": {"hidden_units": 8, "vis_encode_type": "match3"}}


@pytest.mark.parametrize("trainer", ["ppo", "sac", "poca"])
@pytest.mark.parametrize(
    ("spec", "settings"),
    [(behavior(sensor(2, 6, 7), sensor(2)), GRID), (behavior(sensor(4, 2), sensor(2)), {})],
    ids=["grid", "entities"],
)
@pytest.mark.slow
def test_grids_entities_and_groups_are_replayed(compare, trainer, spec, settings):
    replays, complaints = compare(spec, trainer, {"learning_rate": 1e-3}, **settings)
    assert replays > 30 and not complaints


@pytest.mark.parametrize(
    ("trainer", "option"), [("ppo", {}), ("ppo", {"shared_critic": True}), ("poca", {})]
)
def test_two_tapes_side_by_side_learn_what_one_thread_does(trainer, option, monkeypatch):
    monkeypatch.setattr(replay, "_SMALL", 0)
    settings, states = option | {"batch_size": 7, "max_grad_norm": 0.1}, []
    for two in False, True:
        monkeypatch.setattr(descent, "has_spare_core", lambda _, two=two: two)
        states.append(train(HYBRID, trainer, settings)[0])
    for name, expected in states[0].items():
        np.testing.assert_allclose(states[1][name], expected, 1e-3, 1e-3, err_msg=name)


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_a_recording_serves_later_updates_of_other_sizes_and_rates(trainer, monkeypatch):
    recordings, record = [], Tape._record
    monkeypatch.setattr(Tape, "_record", lambda *given: recordings.append(1) or record(*given))
    train(CONTINUOUS, trainer)
    assert len(recordings) == 1


def test_a_replay_reads_new_tables_and_keeps_no_old_ones():
    tape, rows, calls = Tape(Counted(None)), torch.tensor([1, 0]), []
    for size, width in (3, 2), (5, 2), (5, 4):
        table = torch.randn(width, size).T if width == 4 else torch.randn(size, width)
        work, wanted, kept = Counted(table.__getitem__), table[rows], weakref.ref(table)
        with tape.reading([table, None], work):
            assert all(tape(rows)[0].equal(wanted) for _ in range(2))
        calls.append(work.calls)
        del table, work
        assert kept() is None
    assert calls == [1, 0, 1]


@pytest.mark.parametrize("signal", ["curiosity", "rnd", "gail"])
def test_a_reward_signal_is_replayed(compare, signal, tmp_path):
    demo = str(record_expert(make_scene("hybrid"), tmp_path / "expert.demo", episodes=8))
    own = {"demo_path": demo, "use_actions": True} if signal == "gail" else {}
    signals = {"extrinsic": {}, signal: own}
    replays, complaints = compare(read_demo(demo).spec, "ppo", reward_signals=signals)
    assert replays > 2 * 30 and not complaints  # the policy's are under 40


@pytest.mark.parametrize(("stride", "padding"), [(1, 0), (1, (2, 1)), (2, 1)])
@pytest.mark.parametrize("kernel", [(1, 1), (3, 2)])
def test_a_convolution_and_its_gradients_are_replayed(kernel, stride, padding):
    layer, calls = torch.nn.Conv2d(3, 4, kernel, stride, padding), []

    def work(x):
        calls.append(x := x.detach().requires_grad_())
        y = torch.nn.functional.leaky_relu(layer(x))
        return [y.detach(), *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])]

    tape, (first, second) = Tape(work), torch.randn(2, 2, 3, 5, 6)
    tape(first)
    replayed = list(tape(second))
    assert len(calls) == 1
    torch.testing.assert_close(replayed, work(second), rtol=1e-4, atol=1e-4)


def test_a_replay_sees_its_argument_and_changes_in_place_without_running_the_work():
    weight = torch.tensor([1.0, 2.0])
    tape = Tape(work := Counted(lambda x: (x * weight).sum()))
    first = torch.ones(2)
    assert tape(first)[0] == 3
    weight *= 10
    assert tape(torch.tensor([2.0, 1.0]))[0] == 40
    assert (work.calls, first.tolist()) == (1, [1, 1])


def _with_gradient(function):
    def work(x):
        x = x.detach().requires_grad_()
        return [(y := function(x)).detach(), *torch.autograd.grad(y.sum(), x)]

    return work


@pytest.mark.parametrize(
    "work",
    [
        _with_gradient(lambda x: x.clamp(-1, 2) + x.clamp_min(0) + x.clamp_max(1)),
        _with_gradient(lambda x: x.abs().sqrt() + x.reciprocal() + x.clone()),
        _with_gradient(lambda x: torch.minimum(x, x * x) + torch.maximum(x, -x)),
        lambda x: [x.sigmoid(), torch.where((x > 1).logical_or(x != -3).logical_not(), x, -x)],
    ],
)
def test_kernels_that_another_release_of_torch_may_use_are_replayed(work):
    calls = []
    tape = Tape(lambda x: calls.append(x) or work(x))
    for x in torch.tensor([[0.5, -3, 4], [-3, 1.5, -0.5]]):
        torch.testing.assert_close(list(tape(x)), work(x))
    assert len(calls) == 1


def test_another_shape_or_setting_is_recorded_anew():
    tape = Tape(work := Counted(lambda given: given[0].mean() * given[1]))
    givens = [(torch.full((n,), x), k) for n, k in [(2, 1), (3, 1), (3, 2)] for x in (1.0, 4.0)]
    assert [tape(given)[0].item() for given in givens] == [1, 4, 1, 4, 2, 8]
    assert work.calls == 3


def _read_through_an_older_view(x):
    doubled = x * 2
    view = doubled[1:]
    doubled.mul_(x)
    return view.sum()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x < 0].sum(),
        lambda x: x * x.sum().item(),
        lambda x: x if x.sum() < 0 else -x,
        lambda x: x + torch.rand(3),
        _read_through_an_older_view,
    ],
)
def test_what_a_replay_would_get_wrong_stays_in_torch(function):
    tape = Tape(work := Counted(function))
    for x in torch.tensor([[1.0, 1, 1], [-1, -2, 3], [-4, 5, -6]]):
        torch.manual_seed(0)
        expected = function(x)
        torch.manual_seed(0)
        assert torch.equal(tape(x)[0], expected)
    assert work.calls == 3


def test_a_lasting_change_is_made_once_in_each_call():
    total = torch.zeros(1)
    tape = Tape(lambda x: [total.add_(x) * 2])
    assert [tape(torch.ones(1))[0].item() for _ in range(3)] == [2, 4, 6]


def test_a_kernel_that_onnxruntime_gets_wrong_is_found_out_beside_larger_values(monkeypatch):
    monkeypatch.setitem(kernels.KERNELS, "exp", kernels.KERNELS["tanh"])
    tape = Tape(lambda x: [torch.cat([x.exp(), x + 1e6])])
    assert [tape(torch.zeros(100))[0][0].item() for _ in range(2)] == [1, 1]


def test_a_first_call_that_overflows_only_puts_the_recording_off():
    tape = Tape(work := Counted(torch.exp))
    results = [tape(torch.tensor(x))[0].item() for x in (1e9, 0.0, 0.0)]
    assert (results, work.calls) == ([float("inf"), 1, 1], 2)


def test_huge_work_and_that_on_another_device_is_not_taped():
    work, network = Counted(None), torch.nn.Linear(100, 10)
    assert taped(work, [network], 64) is not work
    assert taped(work, [network], 64_000_000) is work
    assert taped(work, [network.to("meta")], 64) is work


def test_a_torch_whose_kernels_cannot_be_replayed_is_reported(compare, monkeypatch):
    monkeypatch.delitem(kernels.KERNELS, "addmm")
    replays, (complaint,) = compare(CONTINUOUS, "ppo")
    assert not replays
    assert "slower than it could be" in complaint and "addmm" in complaint


@pytest.mark.slow
def test_recording_does_not_import_the_compiler():
    program = (
        "import sys, torch; from envbridge_trainer.graphs.tape.replay import Tape;"
        "Tape(lambda x: [x + 1])(torch.ones(1)); sys.exit('torch._dynamo' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
