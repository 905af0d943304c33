"""Plays a scene against a trainer, and reports how it went."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from envbridge_client.behavior import Behavior
from envbridge_client.errors import ConnectionLostError, TrainingFinished
from envbridge_client.game import Game
from envbridge_client.mock.academy import Academy
from envbridge_client.mock.scene import Scene
from envbridge_client.mock.scenes import make_scene

Ending = Literal["trainer", "disconnected", "target", "steps", "seconds"]

_TIMED_REPLIES = 100_000


@dataclass(frozen=True)
class Report:
    scene: str
    steps: int  # decisions, by all agents
    episodes: int
    resets: int
    seconds: float  # since the handshake
    score: float | None  # mean reward of the last 200 episodes; of the worst behavior, if several
    reached: bool  # whether the score stands at the target: the one asked for, else the scene's
    ended: Ending | None  # None while the game goes on
    wait_p50_ms: float | None  # for the trainer's reply
    wait_p99_ms: float | None


class MockGame:
    """A connected game that the caller steps. `connection` takes the keywords of `Game`.

    A reply that would break Unity, and a masked or non-finite action, raise ProtocolError.
    """

    def __init__(
        self,
        scene: Scene | str,
        port: int,
        *,
        seed: int | None = None,
        stream: bool = False,
        **connection: Any,
    ) -> None:
        self.scene = make_scene(scene) if isinstance(scene, str) else scene
        self.game = game = Game(port, stream=stream, **connection)
        self.ended: Ending | None = None
        self._waits: deque[float] = deque(maxlen=_TIMED_REPLIES)
        seed = game.seed if seed is None else seed
        self._academy = Academy(
            self.scene, self._declare, self._exchange, seed, game.parameters, game.stats
        )
        self._started = self._latest = time.perf_counter()
        self._target = self.scene.target

    @property
    def steps(self) -> int:
        return self._academy.steps

    @property
    def score(self) -> float | None:
        return self._academy.score

    def step(self) -> bool:
        """Runs the scene through one exchange. False once the trainer has finished or gone."""
        try:
            while not self._academy.tick():
                pass
        except TrainingFinished:
            self.ended = "trainer"
        except ConnectionLostError:
            self.ended = "disconnected"
        else:
            self.ended = None
        self._latest = time.perf_counter()
        return self.ended is None

    def run(
        self,
        *,
        steps: int | None = None,
        seconds: float | None = None,
        target: float | None = None,
        on_step: Callable[["MockGame"], object] | None = None,
    ) -> Report:
        """Steps until the first of the limits, which count from the game's start."""
        self._target = self.scene.target if target is None else target
        while self.step():
            if on_step is not None:
                on_step(self)
            if target is not None and self._academy.reached(target):
                self.ended = "target"
            elif steps is not None and self.steps >= steps:
                self.ended = "steps"
            elif seconds is not None and self._latest - self._started >= seconds:
                self.ended = "seconds"
            if self.ended:
                break
        return self.report()

    def report(self) -> Report:
        p50, p99 = np.percentile(self._waits, (50, 99)).tolist() if self._waits else (None, None)
        return Report(
            scene=self.scene.name,
            steps=self.steps,
            episodes=sum(agents.episodes for agents in self._academy.behaviors),
            resets=self._academy.resets,
            seconds=self._latest - self._started,
            score=self.score,
            reached=self._academy.reached(self._target),
            ended=self.ended,
            wait_p50_ms=p50,
            wait_p99_ms=p99,
        )

    def close(self) -> None:
        self.game.close()

    def __enter__(self) -> "MockGame":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _declare(self, part: Scene) -> Behavior:
        return self.game.add_behavior(
            part.behavior,
            part.sensors,
            continuous=part.actions.continuous_size,
            branches=part.actions.discrete_branches,
            team=part.team,
        )

    def _exchange(self) -> None:
        asked = time.perf_counter()
        self.game.step()
        self._waits.append(1000 * (time.perf_counter() - asked))


def play(
    scene: Scene | str,
    port: int,
    *,
    seed: int | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    stream: bool = False,
    on_step: Callable[[MockGame], object] | None = None,
    **connection: Any,
) -> Report:
    """Plays until the trainer finishes or a limit is met. The seed defaults to the trainer's."""
    with MockGame(scene, port, seed=seed, stream=stream, **connection) as game:
        return game.run(steps=steps, seconds=seconds, target=target, on_step=on_step)
