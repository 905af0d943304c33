"""Carries recordings to the service, which keeps them for as long as a run's config names them."""

import logging
import os
import shutil
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from grpc import StatusCode

from envbridge_protos.demos import find_demos, read_demo
from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_trainer.service.errors import ServiceError
from envbridge_trainer.service.records import STATE_FOLDER
from envbridge_trainer.service.transfer import pieces
from envbridge_trainer.settings import ConfigError
from envbridge_trainer.storage.atomic import append_whole
from envbridge_trainer.storage.names import file_stem

log = logging.getLogger(__name__)

KEY = "demo_path"

_MOST_FILES = 4096


def sections_with_recordings(data: object) -> Iterator[dict[str, Any]]:
    """The maps of a config's data that have a `demo_path`."""
    if isinstance(data, dict):
        if isinstance(data.get(KEY), str) and data[KEY]:
            yield data
        for value in data.values():
            yield from sections_with_recordings(value)


def on_this_machine(demo_path: str) -> Path:
    return Path(os.path.expanduser(demo_path.replace("\\", "/")))  # noqa: PTH111


def chunks_of(demo_path: str) -> Iterator[api.SubmitChunk]:
    """Only what reads as a recording is sent, whichever file a config names."""
    files = find_demos(on_this_machine(demo_path))
    for file in files:
        read_demo(file)
    size = sum(file.stat().st_size for file in files)
    log.info("Uploading %s: %d recording(s), %s bytes.", demo_path, len(files), f"{size:,}")
    for file in files:
        yield api.SubmitChunk(demo_path=demo_path, file_name=file.name)
        yield from (api.SubmitChunk(data=piece) for piece in pieces(file.read_bytes()))


class Uploads:
    """The folder `<results>/.service/recordings/`, with a folder in it for each submission."""

    def __init__(self, results: Path, most_megabytes: int) -> None:
        self._results, self._folder = results, results / STATE_FOLDER / "recordings"
        self._most_megabytes = most_megabytes
        self._arriving: set[str] = set()
        self._lock = threading.Lock()

    @contextmanager
    def receiving(
        self, chunks: Iterable[api.SubmitChunk]
    ) -> Iterator[tuple[api.SubmitRunRequest, dict[str, Path]]]:
        """Gives the request, and where each `demo_path` now is. Record the run before leaving."""
        name = uuid.uuid4().hex
        with self._lock:
            self._arriving.add(name)
        try:
            yield self._receive(chunks, self._folder / name)
        finally:
            with self._lock:
                self._arriving.remove(name)
            self.remove_unused()

    def remove_unused(self) -> None:
        """Removes nothing while a config cannot be read."""
        with self._lock, suppress(OSError):
            unused = {path.name for path in self._folder.iterdir()} - self._arriving
            records = self._folder.parent.glob("*.json")
            for config in [*records, *self._results.glob("*/configuration.yaml")] if unused else ():
                text = config.read_bytes()
                unused = {name for name in unused if os.fsencode(name) not in text}
            for name in unused:
                shutil.rmtree(self._folder / name, ignore_errors=True)

    def _receive(
        self, chunks: Iterable[api.SubmitChunk], folder: Path
    ) -> tuple[api.SubmitRunRequest, dict[str, Path]]:
        files: dict[str, list[Path]] = {}
        file, count, size = None, 0, 0
        for chunk in chunks:
            count, size = count + bool(chunk.demo_path), size + len(chunk.data)
            self._check_limits(count, size)
            if chunk.demo_path:
                own = files.setdefault(chunk.demo_path, [])
                parent = own[0].parent if own else folder / str(len(files))
                own.append(file := parent / _stored_name(chunk.file_name, len(own)))
            if chunk.demo_path or chunk.data:
                _append(file, chunk.data)
            if chunk.HasField("run"):  # it comes last, so an upload that was cut starts nothing
                places = {key: own[0].parent if own[1:] else own[0] for key, own in files.items()}
                return chunk.run, places
        raise ConfigError("The upload ended with no `run`. Send that in the last chunk.")

    def _check_limits(self, files: int, size: int) -> None:
        if size > self._most_megabytes * 2**20 or (files and not self._most_megabytes):
            fault = f"{self._most_megabytes} MB of recordings for a run (its --max-upload-mb)"
        elif files > _MOST_FILES:
            fault = f"{_MOST_FILES} recordings for a run"
        else:
            return
        raise ServiceError(
            StatusCode.RESOURCE_EXHAUSTED,
            f"This service takes at most {fault}. Send fewer, or copy them to a folder that its "
            "--allow-files names and add --no-upload.",
        )


def _stored_name(given: str, number: int) -> str:
    """The number keeps their order, and keeps apart names that differ only in case."""
    name = PurePosixPath(given.replace("\\", "/"))
    suffix = name.suffix.lower() if name.suffix.lower() in (".demo", ".json") else ""
    return f"{number:04}-{file_stem(name.stem)}{suffix}"


def _append(file: Path | None, data: bytes) -> None:
    if file is None:
        raise ConfigError("A recording's first chunk needs its `demo_path`.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        append_whole(file, data)
    except OSError as error:
        message = f"The service cannot store the recordings: {error.strerror}. Make room there."
        raise ServiceError(StatusCode.RESOURCE_EXHAUSTED, message) from None
