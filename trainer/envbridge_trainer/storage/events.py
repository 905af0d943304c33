"""TensorBoard's event files."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from tensorboardX import summary as summaries
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

_HISTOGRAM_BINS = 30


class EventFile:
    """Writes in the caller's thread, where `SummaryWriter` would start a thread and a process."""

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder.absolute() / f"events.out.tfevents.{time.time():.0f}.envbridge.{os.getpid()}"
        self._records = RecordWriter(str(path))
        self._write(Event(file_version="brain.Event:2"))
        # Hides what an earlier run wrote after the checkpoint that this one resumes from.
        self._write(Event(step=first_step + 1, session_log=SessionLog(status=SessionLog.START)))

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

    def close(self) -> None:
        self._records.close()

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        self._records.write(event.SerializeToString())
        self._records.flush()
