"""Where torch computes, and with how many threads."""

import os

import psutil
import torch

from envbridge_protos.errors import EnvbridgeError


def resolve_device(name: str | None) -> torch.device:
    """None means CUDA if there is one, as in ML-Agents."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).strip().splitlines()[0][:200].rstrip(".")
        raise EnvbridgeError(
            f"The torch device {name!r} cannot be used here: {cause}. "
            "Give --torch-device cpu, or install a build of torch that has it."
        ) from None
    return device


def learner_threads() -> int:
    """One core is left to acting and the games, and small networks gain little from many."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(asked))
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    return max(1, min(cores - 1, 4))
