"""From the path that a user gives to the file that runs, by Unity's conventions."""

import os
import sys
from pathlib import Path

from envbridge_protos.errors import EnvbridgeError

_SYSTEM_OF_SUFFIX = {".x86_64": "Linux", ".x86": "Linux", ".app": "macOS", ".exe": "Windows"}
_SYSTEM_OF_PLATFORM = {"win32": "Windows", "darwin": "macOS"}


def find_executable(path: str | Path, *, platform: str = sys.platform) -> Path:
    """The absolute path of the build's executable. `path` may have any system's suffix or none."""
    system = _SYSTEM_OF_PLATFORM.get(platform, "Linux")
    text = str(path).strip()
    if not text:
        raise EnvbridgeError("The build's path is empty. Give the path of the game's executable.")
    try:
        # A config written on Windows has backslashes.
        for spelling in (text, text.replace("\\", "/")):
            given = Path(os.path.expanduser(spelling)).absolute()  # noqa: PTH111 - never raises
            if found := next(filter(Path.is_file, _candidates(given, system)), None):
                break
        else:
            raise EnvbridgeError(f"Found no {system} build at {given}. {_advice(given, system)}")
    except (OSError, ValueError) as error:
        raise EnvbridgeError(f"Cannot look for a build at {text!r}: {error}.") from None
    if system != "Windows" and not os.access(found, os.X_OK):
        raise EnvbridgeError(f"The build {found} may not be executed. Allow it with chmod +x.")
    return found


def _candidates(given: Path, system: str) -> list[Path]:
    made_for = _SYSTEM_OF_SUFFIX.get(given.suffix.lower())
    stem = _stem(given)
    if system == "Windows":
        inside = [exe for exe in _children(stem, ".exe") if "UnityCrashHandler" not in exe.name]
        usual = [Path(f"{stem}.exe"), *inside]
    elif system == "macOS":
        folder = Path(f"{stem}.app", "Contents", "MacOS")
        usual = [folder / stem.name, *_children(folder)]
    else:
        usual = [Path(f"{stem}.x86_64"), Path(f"{stem}.x86")]
    # The bare stem comes last: a wrapper script, or a player without a suffix.
    return [given, *usual, stem] if made_for == system else [*usual, stem]


def _advice(given: Path, system: str) -> str:
    for suffix, made_for in _SYSTEM_OF_SUFFIX.items():
        if (other := Path(f"{_stem(given)}{suffix}")).exists() and made_for != system:
            return f"{other.name} is for {made_for}: build the game for {system}."
    folder = given if given.is_dir() else given.parent
    nearby = [
        child
        for child in _children(folder)
        if _SYSTEM_OF_SUFFIX.get(child.suffix) == system and child != given
    ]
    if nearby:
        return f"Did you mean {nearby[0]}?"
    return "Give the path of the game's executable, or no path to train in the editor."


def _stem(given: Path) -> Path:
    """Only the last suffix goes, so a folder such as `my.apps` keeps its name."""
    return given.with_suffix("") if given.suffix.lower() in _SYSTEM_OF_SUFFIX else given


def _children(folder: Path, suffix: str = "") -> list[Path]:
    if not folder.is_dir():
        return []
    return sorted(
        child
        for child in folder.iterdir()
        if child.name.lower().endswith(suffix) and not child.name.startswith(".")
    )
