"""Turns a missing optional library into an error that says how to get it."""

from collections.abc import Iterator
from contextlib import contextmanager

from envbridge_protos.errors import EnvbridgeError


class MissingExtraError(EnvbridgeError, ImportError):
    pass


@contextmanager
def gym_extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"This view needs envbridge's `gym` extra ({error}). "
            'Install it with: pip install "gymnasium>=1.1" "pettingzoo>=1.25"'
        ) from None
