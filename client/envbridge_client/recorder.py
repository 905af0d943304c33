"""Records what a person, a script or a policy does, for imitation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from envbridge_client.declaration import Declaration, Observations
from envbridge_client.errors import UsageError
from envbridge_client.sensors import Sensor, as_numbers
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.demos import DemoWriter


class Recorder:
    """Writes a .demo file, with or without a trainer. It never overwrites one.

    The arguments mean what they do in `Game.add_behavior` and in `Behavior`.
    """

    def __init__(
        self,
        path: Path | str,
        name: str,
        sensors: Sequence[Sensor],
        *,
        continuous: int = 0,
        branches: Sequence[int] = (),
    ) -> None:
        self._declared = Declaration(name, sensors, continuous, branches, team=0)
        self._writer = DemoWriter(path, self._declared.name, self._declared.spec)

    def add(
        self,
        obs: Observations,
        *,
        continuous: ArrayLike | None = None,
        discrete: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        reward: ArrayLike = 0.0,
        forbidden: ArrayLike | None = None,
    ) -> None:
        """What these agents see, and the actions that they take on it: a row for each agent."""
        entries = self._declared.check(obs, ids, reward, None, 0.0, forbidden=forbidden)
        self._writer.add_entries(entries, self._actions(continuous, discrete, len(entries.ids)))

    def end(
        self,
        obs: Observations,
        *,
        ids: ArrayLike,
        reward: ArrayLike = 0.0,
        interrupted: ArrayLike = False,
    ) -> None:
        """Ends these agents' episodes, with what they saw last."""
        entries = self._declared.check(obs, ids, reward, None, 0.0, interrupted=interrupted)
        self._writer.add_entries(entries)

    def close(self) -> None:
        """Writes the episodes that have not ended, too."""
        self._writer.close()

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _actions(
        self, continuous: ArrayLike | None, discrete: ArrayLike | None, count: int
    ) -> ActionBuffers:
        name, (size, branches) = self._declared.name, self._declared.spec.action_spec
        parts = []
        for what, given, width in (
            ("continuous", continuous, size),
            ("discrete", discrete, len(branches)),
        ):
            part = np.zeros((count, 0)) if given is None else as_numbers(given, f"{what}=")
            if part.shape != (count, width):
                raise UsageError(
                    f"{what}= of {name!r} takes shape {(count, width)}, not {part.shape}: "
                    "a row for each agent."
                )
            parts.append(part)
        if not ((parts[1] >= 0) & (parts[1] < branches)).all():
            raise UsageError(
                f"discrete= of {name!r} has a choice outside its branches {branches}. "
                "Choices count from 0."
            )
        return ActionBuffers(*parts)
