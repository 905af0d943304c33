"""Event files, checked against tensorboardX's framing and message classes."""

import struct
import subprocess
import sys

from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.types_pb2 import DT_STRING

from envbridge_trainer.storage.events import EventFile


def records(folder):
    (path,) = folder.glob("events.out.tfevents.*")
    data, offset = path.read_bytes(), 0
    while offset < len(data):
        (size,) = struct.unpack_from("<Q", data, offset)
        yield data[offset + 12 : offset + 12 + size]
        offset += size + 16


def test_another_library_reads_each_kind_of_event(tmp_path):
    events = EventFile(tmp_path, first_step=100)
    events.add_text(0, "Notes", "Bär")
    events.add_figures(200, {"Zero": 0.0, "Half": 0.5}, {"Spread": [1, 1, 4], "Same": [2, 2]})
    version, start, text, figures = map(Event.FromString, records(tmp_path))

    assert version.file_version == "brain.Event:2"
    assert (start.step, start.session_log.status) == (101, SessionLog.START)
    (note,) = text.summary.value
    assert (note.tag, note.metadata.plugin_data.plugin_name) == ("Notes", "text")
    assert (note.tensor.dtype, note.tensor.string_val) == (DT_STRING, ["Bär".encode()])
    zero, half, spread, same = figures.summary.value
    assert (figures.step, zero.WhichOneof("value"), half.simple_value) == (200, "simple_value", 0.5)
    histogram = spread.histo
    assert (histogram.min, histogram.max, histogram.num) == (1, 4, 3)
    assert (histogram.sum, histogram.sum_squares) == (6, 18)
    assert histogram.bucket == [2, *[0] * 28, 1]
    assert (
        1 < histogram.bucket_limit[0] < histogram.bucket_limit[-2] < 4 < histogram.bucket_limit[-1]
    )
    assert sum(same.histo.bucket) == 2


def test_lengths_and_checksums_are_those_of_a_tfrecord_file(tmp_path):
    EventFile(tmp_path, 0).add_figures(1, {"Reward": 1.0}, {})
    writer = RecordWriter(str(tmp_path / "expected"))
    for record in records(tmp_path):
        writer.write(record)
    writer.close()
    (path,) = tmp_path.glob("events.*")
    assert path.read_bytes() == (tmp_path / "expected").read_bytes()


def test_writing_events_needs_no_torch():
    program = "import sys, envbridge_trainer.storage.events; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
