"""Where torch computes, and with how many threads."""

import os
from contextlib import suppress

import psutil
import torch

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.specs import BehaviorSpec


def resolve_device(name: str | None, origin: str = "--torch-device") -> torch.device:
    """None means CUDA or else MPS, if there is one. `origin` says where the name was given."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else _apple_gpu_or_cpu())
    try:
        device = torch.device(name)
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).strip().splitlines()[0][:200].rstrip(".")
        raise EnvbridgeError(
            f"{origin}: the torch device {name!r} cannot be used here: {cause}. "
            "Give --torch-device cpu, or install a build of torch that has it."
        ) from None
    return device


def _apple_gpu_or_cpu() -> str:
    """A virtual Mac may say that it has MPS and then have no memory there."""
    if torch.backends.mps.is_available():
        with suppress(RuntimeError):
            torch.ones(1, device="mps").item()
            return "mps"
    return "cpu"


def acts_on_gpu(spec: BehaviorSpec, device: torch.device) -> bool:
    """Only convolutions gain more from a GPU than copying each batch to it and back costs."""
    return device.type != "cpu" and any(len(each.shape) == 3 for each in spec.observation_specs)


def set_up_learning(seed: int) -> None:
    torch.set_num_threads(learner_threads())
    torch.manual_seed(seed)


def learner_threads() -> int:
    """For each operation. Half of the cores, since the policy and the critic may learn at once."""
    given = _usable_cores()
    cores = min(psutil.cpu_count(logical=False) or given, given)
    return _threads_asked_for() or max(1, min(cores // 2, 4))


def has_spare_core(device: torch.device) -> bool:
    """Whether a second network can learn on a thread of its own."""
    return device.type == "cpu" and _usable_cores() > 1 and not _threads_asked_for()


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # a container may allow fewer than the machine has
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _threads_asked_for() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(asked)) if asked.isdecimal() else 0
