"""A replay buffer as one safetensors file."""

import json
import logging
import math
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from envbridge_trainer.algorithms.replay import ReplayBuffer, pieces
from envbridge_trainer.data import Array
from envbridge_trainer.storage.atomic import version_of, wait_until_readable, write_atomically
from envbridge_trainer.storage.checkpoint_dir import replay_files

log = logging.getLogger(__name__)

_FORMAT = "1"
_TYPES = {"bool": "BOOL", "uint8": "U8", "float32": "F32", "int64": "I64"}


def save_replay(buffer: ReplayBuffer, path: Path, most_bytes: float = math.inf) -> None:
    """The library's writer would need a second copy of what may fill most of the memory."""
    # Widest type first, which keeps every tensor aligned.
    contents = sorted(buffer.contents(most_bytes).items(), key=lambda item: -item[1][0].itemsize)
    header: dict[str, Any] = {"__metadata__": {"format": _FORMAT}}
    offset = 0
    for name, (array, rows) in contents:
        end = offset + len(rows) * array[:1].nbytes
        header[name] = {
            "dtype": _TYPES[array.dtype.name],
            "shape": [len(rows), *array.shape[1:]],
            "data_offsets": [offset, end],
        }
        offset = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    data = (array[piece].tobytes() for _, (array, rows) in contents for piece in pieces(rows))
    content = chain([len(text).to_bytes(8, "little") + text], data)
    write_atomically(path, content, if_held=replay_files(path)[1])


def load_replay(buffer: ReplayBuffer, path: Path) -> None:
    """Fills an empty buffer of any capacity. A file that cannot be used costs only a warning."""
    path = max(replay_files(path), key=lambda each: version_of(each) or 0)
    try:
        wait_until_readable(path)
        with safetensors.safe_open(path, framework="numpy") as file:
            if (file.metadata() or {}).get("format") != _FORMAT:
                raise ValueError("it is not in a format that this envbridge reads")
            _fill(buffer, file)
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        buffer.clear()
        log.warning("The replay buffer starts empty: %s cannot be used (%s).", path, str(error))
    else:
        log.info("Loaded %d steps from %s.", len(buffer), path)


def _fill(buffer: ReplayBuffer, file: Any) -> None:
    def read(name: str, like: Array, start: int, stop: int) -> Array:
        stored = file.get_slice(name)
        count, *shape = stored.get_shape()
        types = ("U8", "F32") if like.ndim == 4 else (_TYPES[like.dtype.name],)
        if tuple(shape) != like.shape[1:] or count < stop or stored.get_dtype() not in types:
            raise ValueError(f"its {name} does not fit this behavior")
        part = stored[start:stop] if all(shape) else np.empty((stop - start, *shape), like.dtype)
        if part.dtype == np.float32 and not np.isfinite(part).all():
            raise ValueError(f"its {name} is damaged")
        return np.asarray(part)

    stops = np.flatnonzero(file.get_tensor("ends")) + 1
    branches = np.array(buffer.spec.action_spec.discrete_branches)
    names, row, segment = file.keys(), 0, 0
    for piece in pieces(np.arange(stops.max(initial=0))):
        following = int(np.searchsorted(stops, piece[-1] + 1, side="right"))
        if following == segment:
            continue
        stop = int(stops[following - 1])
        # Files of earlier releases name no episodes, so their segments are not linked.
        rows = {
            "episode": np.zeros(stop - row, np.int64),
            "episode_over": np.ones(stop - row, bool),
            "joint": np.zeros(stop - row, np.int64),
        }
        for name, like in buffer.columns.items():
            if name in names or name not in rows:
                rows[name] = read(name, like, row, stop)
        if ((rows["discrete"] < 0) | (rows["discrete"] >= branches)).any():
            raise ValueError("its actions are damaged")
        # Nor do they have last masks. As at an ending, what was forbidden throughout stands in.
        starts = np.append(row, stops[segment : following - 1]) - row
        lasts = {"forbidden": np.logical_and.reduceat(rows["forbidden"], starts)}
        for name, like in buffer.last_obs.items():
            if f"last_{name}" in names or name not in lasts:
                lasts[name] = read(f"last_{name}", like, segment, following)
        buffer.extend(rows, lasts)
        row, segment = stop, following
    buffer.forget_episodes()
