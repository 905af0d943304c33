"""Each scene's ceiling on this machine: the bare wire, and the update's floating-point work.

Acting overlaps learning, so the lower of the two binds. The update is given two cores, as if
the game and the actor needed none.
"""

import argparse
import os
import statistics
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing.queues import Queue
from typing import Any
from unittest.mock import patch

import grpc
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.processes import SPAWN
from benchmarks.speed.scenes import SCENES, TimedScene
from benchmarks.speed.table import markdown
from envbridge_protos.codec import encode_actions
from envbridge_protos.game_codec import Entries, EntryEncoder, encode_step
from envbridge_protos.names import full_behavior_name
from envbridge_protos.rpc import EXCHANGE_METHOD
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.algorithms.factory import make_algorithm
from envbridge_trainer.data import Groupmates, Segments
from envbridge_trainer.graphs.tape import Tape
from envbridge_trainer.settings import BehaviorSettings

_WIRE_SECONDS = 2
_CORES = 2


@dataclass(frozen=True)
class Limits:
    agents: int
    request_bytes: int
    reply_bytes: int
    round_trip_seconds: float
    flops_per_step: float
    flops_per_second: float

    @property
    def wire(self) -> float:
        return self.agents / self.round_trip_seconds

    @property
    def update(self) -> float:
        return _CORES * self.flops_per_second / self.flops_per_step

    @property
    def ceiling(self) -> float:
        return min(self.wire, self.update)


def measure(scene: TimedScene) -> Limits:
    torch.set_num_threads(1)
    scene.begin(np.arange(scene.agents))
    spec = BehaviorSpec([sensor.spec for sensor in scene.sensors], scene.actions)
    request, reply = _messages(scene, spec)
    seconds, flops = _round_trip_seconds(request, reply), _flops_per_step(scene, spec)
    return Limits(scene.agents, len(request), len(reply), seconds, flops, _flops_per_second())


def ceiling(scene: TimedScene) -> float:
    return measure(scene).ceiling


def _messages(scene: TimedScene, spec: BehaviorSpec) -> tuple[bytes, bytes]:
    name, ids, obs = full_behavior_name(scene.behavior, 0), np.arange(scene.agents), scene.observe()
    encoder = EntryEncoder(spec, [i for i, sensor in enumerate(scene.sensors) if sensor.png])
    entries = encoder.encode(Entries(ids, obs, forbidden=scene.forbidden()))
    return encode_step({name: entries}, {}), encode_actions({name: scene.expert(obs, ids)})


def _round_trip_seconds(request: bytes, reply: bytes) -> float:
    """The median, against a plain grpcio server in another process that parses nothing."""
    ports: Queue[int] = SPAWN.Queue()
    server = SPAWN.Process(target=_serve, args=(reply, ports))
    server.start()
    try:
        address = f"127.0.0.1:{ports.get(timeout=120)}"
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            exchange: Any = channel.unary_unary(EXCHANGE_METHOD)
            times, end = [], time.perf_counter() + _WIRE_SECONDS
            while (asked := time.perf_counter()) < end:
                exchange(request)
                times.append(time.perf_counter() - asked)
        return statistics.median(times)
    finally:
        server.kill()
        server.join()


def _serve(reply: bytes, ports: "Queue[int]") -> None:
    _, service, method = EXCHANGE_METHOD.split("/")
    answer: Any = grpc.unary_unary_rpc_method_handler(lambda request, context: reply)
    handler = grpc.method_handlers_generic_handler(service, {method: answer})
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    ports.put(port)
    server.wait_for_termination()


def _flops_per_step(scene: TimedScene, spec: BehaviorSpec) -> float:
    """Of matrix products and convolutions in the real update. A small buffer gives the same."""
    steps = max(512, scene.config["hyperparameters"]["batch_size"])
    small = scene.config["hyperparameters"] | {"buffer_size": steps}
    settings = BehaviorSettings.model_validate(scene.config | {"hyperparameters": small})
    with patch.dict(os.environ, OMP_NUM_THREADS="1"):  # the counter would miss a second thread
        algorithm = make_algorithm(spec, settings, torch.device("cpu"))
    algorithm.add(_segment(scene, steps, algorithm.policy.memory_size))
    untaped = patch("envbridge_trainer.graphs.tape.replay._LARGEST", 0)  # it would miss replays
    unfused = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)  # and an LSTM's products
    with untaped, unfused, FlopCounterMode(display=False) as counter:
        for _ in algorithm.update(0):
            pass
    return float(counter.get_total_flops() / steps)


def _segment(scene: TimedScene, steps: int, memory_size: int) -> Segments:
    rows = np.arange(steps) % scene.agents
    obs = tuple(batch[rows] for batch in scene.observe())
    actions, zeros, one_zero = scene.expert(obs, rows), np.zeros(steps, int), np.zeros(1, int)
    itself = np.arange(steps)[:, None]  # as its one groupmate
    mates = Groupmates(
        obs=obs,
        continuous=actions.continuous,
        discrete=actions.discrete,
        entries=itself,
        reward=np.zeros(steps, np.float32),
        last_entries=itself[:1],
        outlived=np.array([False]),
    )
    return Segments(
        obs=obs,
        forbidden=np.zeros((steps, sum(scene.actions.discrete_branches)), bool),
        memory=np.zeros((steps, memory_size), np.float32),
        continuous=actions.continuous,
        discrete=actions.discrete.astype(np.int64),
        reward=np.ones(steps, np.float32),
        group_reward=np.zeros(steps, np.float32),
        group=zeros,
        exchange=np.arange(steps),
        version=zeros,
        lengths=np.array([steps]),
        last_obs=tuple(batch[:1] for batch in obs),
        last_forbidden=np.zeros((1, sum(scene.actions.discrete_branches)), bool),
        terminated=np.array([False]),
        episode_over=np.array([True]),
        episode=one_zero,
        game=one_zero,
        team=one_zero,
        groupmates=None if scene.groups() is None else mates,
    )


def _flops_per_second(size: int = 768) -> float:
    """The best of many float32 matrix products on one core, in torch or in onnxruntime."""
    left, right = torch.randn(2, size, size)

    def multiply(_: None) -> list[torch.Tensor]:
        return [left @ right]

    works = partial(multiply, None), partial(Tape(multiply), None)
    seconds = min(min(timeit.repeat(work, number=1, repeat=40)) for work in works)
    return 2 * size**3 / seconds


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.limits", description=__doc__)
    parser.add_argument("--only", action="append", choices=SCENES, help="may be repeated")
    header = ["Scene", "Bytes, request and reply", "Round trip, ms", "Wire, steps/s"]
    header += ["MFLOP per step", "GFLOP/s, a core", "Update, steps/s", "Ceiling, steps/s"]
    rows = []
    for name in parser.parse_args().only or SCENES:
        found = measure(SCENES[name]())
        rows.append(
            [
                name,
                f"{found.request_bytes:,} and {found.reply_bytes:,}",
                f"{1000 * found.round_trip_seconds:.2f}",
                f"{found.wire:,.0f}",
                f"{found.flops_per_step / 1e6:.2f}",
                f"{found.flops_per_second / 1e9:.0f}",
                f"{found.update:,.0f}",
                f"{found.ceiling:,.0f}",
            ]
        )
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
