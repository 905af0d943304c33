"""Copies a run's folder from the service to another machine. Neither side trusts the other's."""

import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from grpc import StatusCode

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_trainer.results.hub_contents import disarm, portable_files, without_build
from envbridge_trainer.service.errors import ServiceError
from envbridge_trainer.storage.atomic import describe_failure, remove, with_retries
from envbridge_trainer.storage.checkpoint_dir import replay_files
from envbridge_trainer.storage.folder import RunFolder, RunLock

CHUNK_BYTES = 2**20

# One name that every system takes for a plain file or folder, and none for a drive or a device.
_NAME = r'(?!(?i:con|prn|aux|nul|com\d|lpt\d) *[./]|[. ])[^<>:"/\\|?*\x00-\x1f]+(?<![. ])'
_RUN_FILE = re.compile(
    rf"configuration\.yaml|({_NAME}/){{0,2}}(?=.*\.(safetensors|onnx|pt|jsonl?|log)\Z"
    rf"|events\.out\.tfevents\.){_NAME}"
)


def pieces(data: bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


def send_run(folder: RunFolder, with_replay: bool) -> Iterator[api.FileChunk]:
    """The run may be training. Its config goes without its build, whose arguments may be secret."""
    replays = [path for each in folder.trained_dirs() for path in replay_files(each.replay_buffer)]
    extra = [folder.configuration, folder.report, folder.episodes, folder.older_log, folder.log]
    sent: set[Path] = set()
    complete = False
    while not complete:
        complete = True
        for path in set(portable_files(folder, *extra, *replays * with_replay)) - sent:
            try:
                content = _content(path, folder, streamed=path in replays)
                yield api.FileChunk(
                    path=path.relative_to(folder.path).as_posix(), data=next(content, b"")
                )
                sent.add(path)
                yield from (api.FileChunk(data=piece) for piece in content)
            except FileNotFoundError:  # a newer checkpoint has taken its place
                complete = False
            except OSError as error:
                message = f"The service cannot read {path.name}: {error.strerror}. Try again."
                raise ServiceError(StatusCode.UNAVAILABLE, message) from None


def _content(path: Path, folder: RunFolder, streamed: bool) -> Iterator[bytes]:
    if path == folder.configuration and (text := without_build(path)):
        yield from pieces(text.encode())
    elif streamed:
        with path.open("rb") as file:
            yield from iter(partial(file.read, CHUNK_BYTES), b"")
    else:  # at once, as Windows cannot replace an open file
        yield from pieces(with_retries(path.read_bytes))


def receive_run(chunks: Iterable[api.FileChunk], target: Path, force: bool) -> tuple[int, int]:
    """Gives the number of files and of bytes. `target` is changed only once all have come."""
    try:
        if not force and target.exists() and any(target.iterdir()):
            raise EnvbridgeError(
                f"{target} exists already. Add --force to replace that run, or give another -o."
            )
        with (
            RunLock(RunFolder(target)),
            tempfile.TemporaryDirectory(prefix=".download-", dir=target) as temporary,
        ):
            fetched = RunFolder(Path(temporary))
            names = _write(chunks, fetched.path)
            if not fetched.holds_training():
                raise EnvbridgeError("The service sent no checkpoint. Try again.")
            disarm(fetched)
            files = [name for name in names if (fetched.path / name).exists()]
            size = sum((fetched.path / name).stat().st_size for name in files)
            _move_in(files, fetched, RunFolder(target))
    except OSError as error:
        raise EnvbridgeError(f"Cannot write {describe_failure(error, target)}") from None
    return len(files), size


def _write(chunks: Iterable[api.FileChunk], folder: Path) -> list[str]:
    names: list[str] = []
    with ExitStack() as opened:
        file = None
        for chunk in chunks:
            if chunk.path or file is None:
                if not _RUN_FILE.fullmatch(chunk.path):
                    raise EnvbridgeError(
                        f"The service sent {chunk.path[:200]!r}, which is no file of a run. "
                        "Nothing was saved."
                    )
                opened.close()
                (folder / chunk.path).parent.mkdir(parents=True, exist_ok=True)
                file = opened.enter_context((folder / chunk.path).open("xb"))
                names.append(chunk.path)
            file.write(chunk.data)
    return names


def _move_in(names: list[str], fetched: RunFolder, target: RunFolder) -> None:
    """As `train --force` does, it replaces the files that envbridge wrote, and keeps others."""
    root = target.path.resolve()
    for name in names:
        if (target.path / name).parent.resolve() != (root / name).parent:
            raise EnvbridgeError(f"{(target.path / name).parent} is a link. Give another -o.")
    outdated = {*target.own_files(), *target.opponents.glob("*.safetensors")}
    outdated |= {target.heartbeat, target.log, target.older_log}
    for name in names:
        (target.path / name).parent.mkdir(parents=True, exist_ok=True)
        with_retries(partial((fetched.path / name).replace, target.path / name))
    for path in outdated - {target.path / name for name in names}:
        remove(path)
