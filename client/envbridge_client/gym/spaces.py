"""Walks through nested Tuple and Dict spaces."""

from collections.abc import Iterator
from typing import Any

from gymnasium import Space, spaces

Path = tuple[str | int, ...]


def leaves(space: Space[Any], path: Path = ()) -> Iterator[tuple[Path, Space[Any]]]:
    """The spaces that hold no others, in the space's own order, with the keys that lead to each."""
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from leaves(part, (*path, index))
    else:
        yield path, space


def pick(value: Any, path: Path) -> Any:
    for key in path:
        value = None if value is None else value[key]
    return value


def assemble(space: Space[Any], values: Iterator[Any]) -> Any:
    """A member of the space, from its leaves' values in the order of `leaves`."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(part, values) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, values) for part in space.spaces)
    return next(values)
