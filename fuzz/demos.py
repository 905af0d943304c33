"""Recordings in .demo files."""

import tempfile
from pathlib import Path

import numpy as np

from envbridge_client import Recorder, Sensor
from envbridge_protos.demos import DemoError, read_demo


def seeds() -> list[bytes]:
    found = []
    for sensor in (Sensor.vector(2), Sensor.image(3, 2, 2), Sensor.image(1, 2, 2, png=False)):
        obs = np.zeros((1, *sensor.spec.shape))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "seed.demo")
            with Recorder(path, "Walker", [sensor], continuous=1, branches=[2]) as recorder:
                recorder.add(obs, continuous=[[0.5]], discrete=[[1]], forbidden=[[True, False]])
                recorder.end(obs, ids=[0], reward=1)
            found.append(path.read_bytes())
    return found


def check(data: bytes) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.demo")
        path.write_bytes(data)
        try:
            recording = read_demo(path)
        except DemoError:
            return False
    for column, sensor in zip(recording.obs, recording.spec.observation_specs, strict=True):
        assert column.shape == (len(recording.reward), *sensor.shape)
    return True
