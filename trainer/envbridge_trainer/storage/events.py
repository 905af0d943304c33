"""TensorBoard's event files."""

import os
import struct
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from tensorboardX import summary as summaries
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from envbridge_trainer.storage.atomic import append_whole

_HISTOGRAM_BINS = 30


class EventFile:
    """Writes in the caller's thread, where `SummaryWriter` would start a thread and a process.

    A write that fails leaves no part of a record, since TensorBoard reads nothing after one.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        self._path = folder / f"events.out.tfevents.{time.time():.0f}.envbridge.{os.getpid()}"
        self._opening = _record(Event(file_version="brain.Event:2"))
        # Hides what an earlier run wrote after the checkpoint that this one resumes from.
        start = Event(step=first_step + 1, session_log=SessionLog(status=SessionLog.START))
        self._opening += _record(start)

    def add_text(self, step: int, tag: str, text: str) -> None:
        summary = summaries.text(tag, text)
        summary.value[0].tag = tag
        self._write(Event(step=step, summary=summary))

    def add_figures(
        self, step: int, scalars: Mapping[str, float], histograms: Mapping[str, Sequence[float]]
    ) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        for tag, samples in histograms.items():
            array = np.array(samples, np.float64)
            margin = 1e-6 * max(1.0, np.abs(array).max())  # equal values still need distinct edges
            edges = np.linspace(array.min() - margin, array.max() + margin, _HISTOGRAM_BINS + 1)
            values.append(Summary.Value(tag=tag, histo=summaries.make_histogram(array, edges)))
        self._write(Event(step=step, summary=Summary(value=values)))

    def _write(self, event: Event) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        append_whole(self._path, self._opening + _record(event))
        self._opening = b""


def _record(event: Event) -> bytes:
    event.wall_time = time.time()
    data = event.SerializeToString()
    parts = struct.pack("<Q", len(data)), data
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
