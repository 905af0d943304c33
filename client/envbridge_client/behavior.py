"""One kind of agent: checks its batches, and queues them for the game's next step."""

from collections.abc import Callable

from numpy.typing import ArrayLike

from envbridge_client.declaration import Declaration, Observations
from envbridge_client.errors import UsageError
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.game_codec import Entries, EntryEncoder


class Behavior:
    """Made by `Game.add_behavior`.

    Wherever there is a value per agent, one value stands for all. `ids` tell the agents apart
    from step to step, and default to 0, 1, 2... `reward` is what each agent has earned since its
    last decision.
    """

    def __init__(self, declaration: Declaration, step: Callable[[], None]) -> None:
        self.name, self.spec = declaration.name, declaration.spec
        self._check = declaration.check
        png = [index for index, sensor in enumerate(declaration.sensors) if sensor.png]
        self._encoder = EntryEncoder(self.spec, png)
        self._step = step
        self._queued: list[bytes] = []
        self._waiting: set[int] = set()
        self._last_ids: list[int] = []
        self._no_actions = self.spec.action_spec.empty_action(0)
        self._actions: ActionBuffers | None = self._no_actions

    @property
    def actions(self) -> ActionBuffers:
        """What the last step brought: a row per agent, in the order of the requests."""
        if self._actions is None:
            raise UsageError(f"{self.name!r} has no actions yet. Call game.step() first.")
        return self._actions

    def decide(
        self,
        obs: Observations,
        *,
        ids: ArrayLike | None = None,
        reward: ArrayLike = 0.0,
        forbidden: ArrayLike | None = None,
        group: ArrayLike | None = None,
        group_reward: ArrayLike = 0.0,
    ) -> ActionBuffers:
        """`request`, `game.step()` and `actions` in one call."""
        self.request(
            obs, ids=ids, reward=reward, forbidden=forbidden, group=group, group_reward=group_reward
        )
        self._step()
        return self.actions

    def request(
        self,
        obs: Observations,
        *,
        ids: ArrayLike | None = None,
        reward: ArrayLike = 0.0,
        forbidden: ArrayLike | None = None,
        group: ArrayLike | None = None,
        group_reward: ArrayLike = 0.0,
    ) -> None:
        """Asks for these agents' actions. `forbidden` is [agents, all branches' choices]."""
        entries = self._check(obs, ids, reward, group, group_reward, forbidden=forbidden)
        self._last_ids = entries.ids.tolist()
        waiting = self._waiting.union(self._last_ids)
        if len(waiting) < len(self._waiting) + len(entries.ids):
            raise UsageError(
                f"An agent of {self.name!r} asks for two decisions in one step. "
                "Give each agent its own number in ids=, and call game.step() between decisions."
            )
        self._queue(entries)
        self._waiting = waiting
        self._actions = None

    def end(
        self,
        obs: Observations,
        *,
        ids: ArrayLike | None = None,
        reward: ArrayLike = 0.0,
        interrupted: ArrayLike = False,
        group: ArrayLike | None = None,
        group_reward: ArrayLike = 0.0,
    ) -> None:
        """Ends these agents' episodes, with what they saw last. Their ids may start anew at once.

        `interrupted` means that the episode was cut short, as by a time limit, and could have
        gone on; the trainer then estimates what would have followed. With no `ids`, these are all
        the agents of the last request, in its order.
        """
        entries = self._check(obs, ids, reward, group, group_reward, interrupted=interrupted)
        if ids is None:
            if len(entries.ids) != len(self._last_ids):
                raise UsageError(
                    f"end() got {len(entries.ids)} agents, but the last request had "
                    f"{len(self._last_ids)}. Say which ones have ended, with ids=."
                )
            entries = self._check(
                obs, self._last_ids, reward, group, group_reward, interrupted=interrupted
            )
        self._queue(entries)

    def _queue(self, entries: Entries) -> None:
        if len(entries.ids):
            self._queued.append(self._encoder.encode(entries))

    def _take(self) -> tuple[bytes, int]:
        """For the game: the queued entries, and how many of them wait for an action."""
        taken = b"".join(self._queued), len(self._waiting)
        self._queued, self._waiting, self._actions = [], set(), self._no_actions
        return taken
