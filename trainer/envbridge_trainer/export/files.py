"""Writes checkpoints as files for a game, without replacing a file that is not ours."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.export.formats import export_checkpoint, export_source
from envbridge_trainer.storage.atomic import write_atomically
from envbridge_trainer.storage.checkpoint import Checkpoint, write_checkpoint
from envbridge_trainer.storage.names import file_stem

SUFFIXES = {"onnx": ".onnx", "gdscript": ".gd", "c": ".h"}
_CHECKPOINT = ".safetensors"


def write_exports(
    checkpoints: dict[str, Checkpoint], kind: str, output: Path, force: bool
) -> dict[str, Path]:
    """Gives each behavior's file. `output` is a file or a folder, and `kind` one of `SUFFIXES`."""
    targets = _targets(checkpoints, output, SUFFIXES[kind])
    _check_targets(targets.values(), kind, output, force)
    # All come first, so that a behavior which is refused leaves no half of a set.
    contents = {name: _content(each, kind) for name, each in checkpoints.items()}
    for name, path in targets.items():
        with _writing(path):
            write_atomically(path, contents[name])
    return targets


def check_levels(
    checkpoints: dict[str, Checkpoint], levels: Sequence[str], kind: str, folder: Path, force: bool
) -> None:
    """Raises now, before the levels are measured, for what `write_level` could not do later."""
    if folder.suffix.lower() in SUFFIXES.values() or folder.is_file():
        raise EnvbridgeError(f"Each level is a file of its own, so --output is a folder: {folder}")
    for level in levels:
        paths = _targets(_as_level(checkpoints, level), folder, SUFFIXES[kind]).values()
        _check_targets(paths, kind, folder, force)
        _check_targets([each.with_suffix(_CHECKPOINT) for each in paths], "onnx", folder, force)
    for checkpoint in checkpoints.values():
        _content(checkpoint, kind)
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)


def write_level(
    checkpoints: dict[str, Checkpoint], level: str, kind: str, folder: Path
) -> dict[str, Path]:
    """Beside each file goes a checkpoint of its policy, from which to export other formats."""
    named = _as_level(checkpoints, level)
    targets = write_exports(named, kind, folder, force=True)
    for name, path in targets.items():
        with _writing(path := path.with_suffix(_CHECKPOINT)):
            write_checkpoint(path, named[name])
    return targets


def _as_level(checkpoints: dict[str, Checkpoint], level: str) -> dict[str, Checkpoint]:
    return {
        name: Checkpoint(
            each.with_info(level=level, reward=None, progress={}).info,
            {f"policy.{key}": tensor for key, tensor in each.part("policy").items()},
        )
        for name, each in checkpoints.items()
    }


def _content(checkpoint: Checkpoint, kind: str) -> bytes:
    return export_checkpoint(checkpoint) if kind == "onnx" else export_source(checkpoint, kind)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EnvbridgeError(f"Cannot write {path}: {error.strerror}.") from None


def _check_targets(paths: Iterable[Path], kind: str, output: Path, force: bool) -> None:
    for path in paths:
        if kind != "onnx" and path != output and _is_users_source(path):
            raise EnvbridgeError(
                f"{path} is not a file that envbridge wrote, so it is left alone. Give --output "
                f"another name, such as {path.with_stem(f'{path.stem}_policy')}"
            )
        if path.exists() and not force:
            raise EnvbridgeError(f"{path} exists already. Add --force, or choose another --output.")


def _is_users_source(path: Path) -> bool:
    """A game's own `player.gd` has the name that the behavior `player` is exported under."""
    try:
        return b"written by `envbridge export" not in path.read_bytes()
    except OSError:
        return False


def choose_format(given: str | None, output: Path) -> str:
    if output.suffix.lower() in (".c", ".cpp", ".hpp") and not output.is_dir():
        raise EnvbridgeError(
            f"A policy in C is one header. Give --output {output.with_suffix('.h')}"
        )
    implied = next((kind for kind, end in SUFFIXES.items() if output.suffix.lower() == end), None)
    if given and implied and given != implied:
        raise EnvbridgeError(
            f"--format {given} writes a {SUFFIXES[given]} file, but --output is {output}. "
            "Change one of them."
        )
    return given or implied or "onnx"


def _targets(checkpoints: dict[str, Checkpoint], output: Path, suffix: str) -> dict[str, Path]:
    if output.suffix.lower() != suffix:
        # A scene or an #include names a source file, so its name stays from export to export.
        steps = {
            name: f"-{each.info.step}" * (suffix == ".onnx" and not each.info.level)
            for name, each in checkpoints.items()
        }
        stems = {name: file_stem(each.info.title) for name, each in checkpoints.items()}
        return {name: output / f"{stems[name]}{step}{suffix}" for name, step in steps.items()}
    if len(checkpoints) > 1:
        raise EnvbridgeError(
            f"The run has the behaviors {', '.join(map(repr, checkpoints))}, and a model holds "
            "one. Choose it with --behavior, or give --output a folder."
        )
    return dict.fromkeys(checkpoints, output)
