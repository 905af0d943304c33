"""Whole updates on a device that is not the CPU, under the rules of CUDA and MPS.

Torch's meta device stands in for them. It holds no values, so this shows nothing about numerics.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from envbridge_client.mock import make_scene
from envbridge_client.mock.demonstration import record_expert
from envbridge_protos.demos import read_demo
from envbridge_trainer.algorithms import dsac
from envbridge_trainer.algorithms.factory import make_algorithm
from envbridge_trainer.settings import BehaviorSettings
from tests.trainer.algorithms.segments import finish
from tests.trainer.algorithms.test_poca import in_groups

aten = torch.ops.aten


class Accelerator(TorchDispatchMode):
    """Refuses mixed devices and float64, and makes up the values that are read back."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if op is aten.copy_.default and not args[0].is_meta and args[1].is_meta:
            return args[0].fill_(1)
        if op is not aten.copy_.default:
            devices = {x.device for x in tensors if x.is_meta or x.ndim}
            assert len(devices) < 2, f"{op} mixes devices"
        result = self._read_back(op, *args, **kwargs) if tensors and tensors[0].is_meta else None
        if result is None:
            result = op(*args, **kwargs)
        for x in tree_leaves(result):
            if isinstance(x, torch.Tensor) and x.is_meta:
                assert x.dtype != torch.float64, f"{op} gives float64"
        return result

    def _read_back(self, op, x, *args, **kwargs):
        if op is aten._local_scalar_dense.default:
            return torch.ones((), dtype=x.dtype).item()
        if op is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
            return torch.ones(x.shape, dtype=kwargs.get("dtype", x.dtype))
        if op is aten._unique2.default:
            return x.new_empty(x.numel()), torch.empty_like(x), x.new_empty(0)
        if op in (aten.index.Tensor, aten.index_put.default, aten.index_put_.default):
            # A mask counts as all true.
            every = [i if i is None or i.dtype != torch.bool else i.long() for i in args[0]]
            return op(x, every, *args[1:], **kwargs)
        return None


def test_the_stand_in_refuses_what_an_accelerator_would():
    with Accelerator():
        there = torch.ones(2).to("meta")
        with pytest.raises(AssertionError, match="mixes devices"):
            torch.cat([there, torch.ones(2)])
        with pytest.raises(AssertionError, match="float64"):
            torch.from_numpy(np.ones(2)).to("meta")


@pytest.mark.parametrize("trainer_type", ["ppo", "sac", "poca"])
@pytest.mark.slow
def test_an_update_stays_on_its_device(tmp_path, trainer_type):
    demo = str(record_expert(make_scene("everything", 2), tmp_path / "expert.demo", episodes=2))
    spec = read_demo(demo).spec
    memory = {"sequence_length": 2, "memory_size": 8}
    network = {"hidden_units": 8, "num_layers": 1, "normalize": True, "memory": memory}
    pace = {"steps_per_update": 512} if trainer_type == "sac" else {"num_epoch": 1}
    signal = {"network_settings": network}
    gail = signal | {"demo_path": demo, "use_actions": True, "use_vail": True}
    extras = {
        "reward_signals": {"curiosity": signal, "rnd": signal, "gail": gail},
        "behavioral_cloning": {"demo_path": demo, "num_epoch": 1},
    }
    settings = {
        "trainer_type": trainer_type,
        "hyperparameters": {"batch_size": 8, "buffer_size": 8, **pace},
        "network_settings": network,
    } | (extras if trainer_type == "ppo" else {})
    with Accelerator():
        algorithm = make_algorithm(
            spec, BehaviorSettings.model_validate(settings), torch.device("meta")
        )
        algorithm.add(in_groups(spec, [3, 2], 2, 8))
        _, report = finish(algorithm.update(0))
    assert report.gradient_steps == 1
    assert all(p.is_meta for part in algorithm.networks.values() for p in part.parameters())


@pytest.mark.slow
def test_dsac_stays_on_its_device_with_every_sensor_and_part(tmp_path, monkeypatch):
    monkeypatch.setattr(dsac, "_GRADIENT_STEPS", 2)
    monkeypatch.setattr(dsac, "_TRIAL_ROWS", 4)
    demo = record_expert(make_scene("everything", 2), tmp_path / "expert.demo", episodes=1)
    spec = read_demo(demo).spec
    settings = {
        "trainer_type": "dsac",
        "hyperparameters": {"batch_size": 8, "buffer_size": 64, "buffer_init_steps": 4},
        "network_settings": {"hidden_units": 8, "normalize": True, "traces": True},
    }
    with Accelerator():
        algorithm = make_algorithm(
            spec, BehaviorSettings.model_validate(settings), torch.device("meta")
        )
        segments = in_groups(spec, [3, 2], 2, algorithm.policy.memory_size)
        algorithm.add(replace(segments, group_reward=np.ones(len(segments), np.float32)))
        algorithm._experience._rate_novelty()
        algorithm._anchored = True
        for gate in (0, 1):  # the stand-in cannot hold a value
            monkeypatch.setattr(algorithm.policy.traces.gate, "item", lambda gate=gate: gate)
            _, report = finish(algorithm.update(0))
    assert report.gradient_steps == 2
    assert algorithm._trial._rounds == 1
    assert all(p.is_meta for p in (*algorithm.policy.parameters(), *algorithm.critics.parameters()))
