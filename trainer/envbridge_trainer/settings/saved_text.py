"""From a file as an editor saved it to text that a YAML parser takes."""

import codecs
import logging
import re
from pathlib import Path

from envbridge_trainer.settings.errors import ConfigError
from envbridge_trainer.settings.file_limits import SIZE

logger = logging.getLogger(__name__)

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # Before UTF-16, whose mark it starts with.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_QUOTED_PATH = re.compile(
    r"""(?P<key>\b(?:\w+_path|results_dir|initialize_from): +|(?<=[\s\[,])(?="[A-Za-z]:\\))"""
    r'"(?P<path>[^"\n]*)"'
)
# What a YAML writer puts in a double-quoted path. Any other backslash was typed as a separator.
_DELIBERATE_ESCAPE = re.compile(r"\\(\\|x[89A-F][\dA-F]|u[\dA-F]{4}|U000[\dA-F]{5})")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(SIZE.value + 1)
    except FileNotFoundError:
        raise ConfigError(f"{path}: no such file. {_similar_file(path)}") from None
    except OSError as error:
        reason = "it is a folder; name a YAML file" if path.is_dir() else error.strerror
        raise ConfigError(f"{path}: cannot be read: {reason}.") from None
    _check_size(len(data), str(path))
    return _decode(data, str(path))


def _similar_file(path: Path) -> str:
    # Notepad adds .txt, and Explorer hides it.
    for name in (f"{path.name}.txt", f"{path.stem}.yaml", f"{path.stem}.yml"):
        if (path.parent / name).is_file():
            return f"Did you mean {path.parent / name}?"
    return f"The working folder is {Path.cwd()}."


def _check_size(size: int, source: str) -> None:
    if size > SIZE.value:
        raise ConfigError(f"{source}: is too large to be a config. The limit in bytes is {SIZE}.")


def _decode(data: bytes, source: str) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:2].count(0) == 1:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8" or 0 in data:
            raise ConfigError(f"{source}: is not a text file, or is cut short.") from None
    text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    for number, line in enumerate(text.splitlines(), start=1):
        if not line.partition("#")[0].isascii():
            logger.warning(
                "%s:%d: is not UTF-8, so it was read as Windows-1252. "
                "Save the file as UTF-8 if this is wrong: %s",
                *(source, number, line.strip()),
            )
    return text


def tidy(text: str, source: str) -> str:
    """Mends what has one meaning, and refuses what has several. Line numbers stay the same."""
    _check_size(len(text), source)
    text = re.sub("[\ufeff\u200b]", "", text).rstrip("\x1a\x00")
    lines = re.split(r"\r?\r?\n|\r", text)
    return "\n".join(_tidy_line(line, f"{source}:{n}") for n, line in enumerate(lines, start=1))


def _tidy_line(line: str, place: str) -> str:
    if re.match(r"(<{7}|={7}|>{7}|\|{7})( |$)", line):
        raise ConfigError(
            f"{place}: a merge-conflict mark. Keep one side of the conflict and delete the marks."
        )
    line = line.rstrip()
    content = line.lstrip()
    if content.startswith(("#", "```")):  # A fence comes along when a config is pasted.
        return ""
    if "\t" in line[: len(line) - len(content)]:
        raise ConfigError(f"{place}: is indented with a tab. YAML needs spaces.")
    # Text pasted from a web page has no-break spaces.
    line = re.sub("[\t\u00a0\u202f]", " ", line)
    if re.search("(^ *|: +|- +)[\u2018\u2019\u201c\u201d\u201e]", line.partition(" #")[0]):
        raise ConfigError(f"{place}: has curly quotes. Use straight ones (\" or '), or none.")
    return _QUOTED_PATH.sub(_keep_backslashes, line) if "\\" in line else line


def _keep_backslashes(match: re.Match[str]) -> str:
    r"""In double quotes, YAML would read the \n of "C:\new" as a line break."""
    if "\\" not in _DELIBERATE_ESCAPE.sub("", match["path"]):
        return match[0]
    return match["key"] + '"' + match["path"].replace("\\", "\\\\") + '"'
