"""Writes checkpoints as files for a game, without replacing a file that is not ours."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.export.formats import export_checkpoint, export_source
from envbridge_trainer.export.source.javascript import declarations
from envbridge_trainer.storage.atomic import write_atomically
from envbridge_trainer.storage.checkpoint import Checkpoint, write_checkpoint
from envbridge_trainer.storage.names import file_stem

SUFFIXES = {"onnx": ".onnx", "gdscript": ".gd", "c": ".h", "csharp": ".cs", "js": ".js"}
_FORMATS = {suffix: kind for kind, suffix in SUFFIXES.items()} | {".mjs": "js"}
_DECLARATIONS = {".js": ".d.ts", ".mjs": ".d.mts"}  # where TypeScript looks for a module's types
# Extensions of a language that we write, but not of the kind of file.
_INSTEAD = dict.fromkeys((".c", ".cc", ".cpp", ".hpp"), ("C is one header", ".h"))
_INSTEAD |= dict.fromkeys((".cjs", ".ts", ".mts"), ("JavaScript is an ES module with types", ".js"))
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
        for types in _declarations_of(path):
            with _writing(types):
                write_atomically(types, declarations())
    return targets


def check_levels(
    checkpoints: dict[str, Checkpoint], levels: Sequence[str], kind: str, folder: Path, force: bool
) -> None:
    """Raises now, before the levels are measured, for what `write_level` could not do later."""
    if _extension(folder) or folder.is_file():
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


def _check_targets(targets: Iterable[Path], kind: str, output: Path, force: bool) -> None:
    for target in targets:
        for path in target, *_declarations_of(target):
            if kind != "onnx" and not (force and path == output) and _is_users_source(path):
                raise EnvbridgeError(
                    f"{path} is not a file that envbridge wrote, so it is left alone. Give "
                    f"--output another name, such as {target.with_stem(f'{target.stem}_policy')}"
                )
            if path.exists() and not force:
                raise EnvbridgeError(
                    f"{path} exists already. Add --force, or choose another --output."
                )


def _declarations_of(path: Path) -> list[Path]:
    suffix = _DECLARATIONS.get(path.suffix.lower())
    return [path.with_suffix(suffix)] if suffix else []


def _is_users_source(path: Path) -> bool:
    """A game's own `player.gd` has the name that the behavior `player` is exported under."""
    try:
        return b"written by `envbridge export" not in path.read_bytes()
    except OSError:
        return False


def choose_format(given: str | None, output: Path) -> str:
    """Raises for an extension that is of no format, or of another than the given one."""
    if not given and output.suffix.lower() in _FORMATS and output.is_dir():
        raise EnvbridgeError(f"{output} is a folder. Remove it, or give --format to write into it.")
    extension = _extension(output)
    if extension in _INSTEAD:
        reason, suffix = _INSTEAD[extension]
        raise EnvbridgeError(f"A policy in {reason}. Give --output {output.with_suffix(suffix)}")
    implied = _FORMATS.get(extension)
    if extension and not implied:
        raise EnvbridgeError(
            f"No format is written as a {extension} file. End --output in one of "
            f"{', '.join(_FORMATS)}. If {output} is to be a folder, make it first."
        )
    if given and implied and given != implied:
        raise EnvbridgeError(
            f"--format {given} writes a {SUFFIXES[given]} file, but --output is {output}. "
            "Change one of them."
        )
    return given or implied or "onnx"


def _extension(output: Path) -> str:
    """Empty for a folder: one that exists, or a name with no letter after its dot, as in v1.2."""
    is_file = any(map(str.isalpha, output.suffix)) and not output.is_dir()
    return output.suffix.lower() if is_file else ""


def _targets(checkpoints: dict[str, Checkpoint], output: Path, suffix: str) -> dict[str, Path]:
    if not _extension(output):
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
