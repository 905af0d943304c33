"""The agents that one policy plays, in all games."""

import copy
import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import BehaviorSteps, DecisionSteps, TerminalSteps
from envbridge_trainer.acting.decisions import ActingPolicy, Choice, Request, choose_together
from envbridge_trainer.acting.episodes import Episode, Outcome
from envbridge_trainer.acting.groups import Groups
from envbridge_trainer.acting.recorder import Recorder
from envbridge_trainer.acting.screening import Steps, find_blocked_branch, find_faults, zero_faults
from envbridge_trainer.interface.segments import Array
from envbridge_trainer.throttle import Throttle

log = logging.getLogger(__name__)

# Unity sends no ending for an agent that moves to another behavior, so absence is the only sign.
CUT_AFTER_EXCHANGES = 1_000
FORGET_AFTER_EXCHANGES = 100_000


class Part(NamedTuple):
    """One team's share of one game's message."""

    game: int
    team: int
    exchange: int
    steps: BehaviorSteps


class Decided(NamedTuple):
    replies: list[ActionBuffers | None]  # for each part; None for one with only endings
    record: Callable[[], None]  # due once they are sent, before the cast is used again


class _Asking(NamedTuple):
    steps: DecisionSteps
    faulty: list[int]
    request: Request


class _Ending(NamedTuple):
    steps: TerminalSteps
    episodes: list[Episode | None]  # None for an agent that ended before it decided
    faulty: list[int]


class Cast:
    """Holds each agent's episode under (game, team) and id, so that leaving is one deletion."""

    def __init__(
        self,
        behavior: str,
        spec: BehaviorSpec,
        policy: ActingPolicy,
        recorder: Recorder | None,
        follows_groups: bool = False,
    ) -> None:
        self.policy = policy
        self.recorder = recorder
        self.outcomes: list[Outcome] = []
        self.transitions = 0
        self._behavior = behavior
        self._spec = spec
        self._episodes: dict[tuple[int, int], dict[int, Episode]] = {}
        self._warnings, self._mask_warnings, self._crowd_warnings = (Throttle() for _ in range(3))
        with_groupmates = bool(recorder and recorder.with_groupmates)
        self._groups = Groups(with_groupmates) if follows_groups or with_groupmates else None

    def decide(self, parts: Sequence[Part]) -> Decided:
        """One forward pass for all parts. Whatever the games need not wait for is put off."""
        asking = [self._ask(part) if len(part.steps.decisions) else None for part in parts]
        chosen = iter(choose_together(self.policy, [asked.request for asked in asking if asked]))
        choices = [next(chosen) if asked else None for asked in asking]

        def record() -> None:
            for each in zip(parts, asking, choices, strict=True):
                self._record(*each)

        return Decided([choice.for_game if choice else None for choice in choices], record)

    def cut(self, game: int) -> None:
        """Closes a game's open segments, while its episodes go on."""
        if self.recorder:
            for agents in self._teams(game):
                for episode in agents.values():
                    self.recorder.cut(episode)

    def forget(self, game: int | None = None) -> None:
        """Closes the episodes of one game or of all, which have no ending and so no outcome."""
        for key in [key for key in self._episodes if game in (None, key[0])]:
            for episode in self._episodes.pop(key).values():
                self._abandon(episode)

    def sweep(self, game: int, exchange: int) -> None:
        """Deals with agents that have not been heard of for long."""
        for agents in self._teams(game):
            for agent, episode in list(agents.items()):
                absence = exchange - episode.last_exchange
                if self.recorder and absence >= CUT_AFTER_EXCHANGES:
                    self.recorder.cut(episode)
                if self._groups and absence >= CUT_AFTER_EXCHANGES:
                    self._groups.hide(episode)
                if absence >= FORGET_AFTER_EXCHANGES:
                    self._abandon(agents.pop(agent))

    def trim(self, game: int, team: int, most: int) -> None:
        """Bounds the table of a game whose agents come under new ids and never end."""
        agents = self._episodes.get((game, team), {})
        if len(agents) <= most:
            return
        if self._crowd_warnings.due():
            log.warning(
                "Game %d has over %d agents of %s with no ending, so those absent longest are "
                "forgotten. End their episodes, or raise `agents` under `limits` in the config.",
                *(game, most, self._behavior),
            )
        # A quarter more than needed, so that this sort is rare.
        by_absence = sorted(agents, key=lambda agent: agents[agent].last_exchange)
        for agent in by_absence[: len(agents) - most + most // 4]:
            self._abandon(agents.pop(agent))

    def _abandon(self, episode: Episode) -> None:
        if self.recorder:
            self.recorder.close(episode)
        if self._groups:
            self._groups.remove(episode)

    def _teams(self, game: int) -> list[dict[int, Episode]]:
        return [agents for (owner, _), agents in self._episodes.items() if owner == game]

    def _ask(self, part: Part) -> _Asking:
        steps, faulty = self._screen(part, part.steps.decisions)
        memory = self._recall(part) if self.policy.memory_size else None
        return _Asking(steps, faulty, Request(steps.compact_obs, steps.forbidden, memory))

    def _recall(self, part: Part) -> Array:
        agents = self._episodes.get((part.game, part.team), {})
        ended = set(part.steps.terminals.agent_id.tolist())
        ids = part.steps.decisions.agent_id.tolist()
        episodes = [None if agent in ended else agents.get(agent) for agent in ids]
        blank = np.zeros(self.policy.memory_size, np.float32)
        return np.array([blank if e is None or e.memory is None else e.memory for e in episodes])

    def _record(self, part: Part, asked: _Asking | None, choice: Choice | None) -> None:
        # Endings first: an id that ends may ask again in the same message, for a new episode.
        ended = self._take_ended(part) if len(part.steps.terminals) else None
        episodes = self._continue(part, asked.steps) if asked else []
        if self._groups:
            _update_groups(self._groups, ended, episodes, asked)
        if ended:
            self._end(ended)
        if not (asked and choice):
            return
        if choice.memory is not None:
            for episode, row in zip(episodes, choice.memory, strict=True):
                episode.memory = row
        if self._groups:
            self._groups.acted(episodes, choice.continuous, choice.for_game.discrete)
        if self.recorder:
            decided = self._decided(part, choice, asked.request.memory)
            self.recorder.add_decisions(episodes, asked.steps, decided, asked.faulty)

    def _continue(self, part: Part, steps: DecisionSteps) -> list[Episode]:
        if (blocked := find_blocked_branch(steps, self._spec)) and self._mask_warnings.due():
            log.warning(
                "Game %d, %s: agent %d forbids every choice of branch %d, so it gets any of them. "
                "Always leave one choice allowed.",
                *(part.game, self._behavior, *blocked),
            )
        agents = self._episodes.setdefault((part.game, part.team), {})
        episodes, exchange, begun = [], part.exchange, 0
        for agent, reward, group_reward in zip(
            steps.agent_id.tolist(), steps.reward.tolist(), steps.group_reward.tolist(), strict=True
        ):
            episode = agents.get(agent)
            if episode is None:  # a reward on the first decision belongs to no action
                episode = agents[agent] = Episode(part.game, part.team)
                begun += 1
            else:
                episode.reward += reward
                episode.group_reward += group_reward
                episode.transitions += 1
            episode.last_exchange = exchange
            episodes.append(episode)
        self.transitions += len(episodes) - begun
        return episodes

    def _take_ended(self, part: Part) -> _Ending:
        steps, faulty = self._screen(part, _endings(part.steps))
        agents = self._episodes.get((part.game, part.team), {})
        return _Ending(steps, [agents.pop(a, None) for a in steps.agent_id.tolist()], faulty)

    def _end(self, ended: _Ending) -> None:
        steps, episodes, faulty = ended
        columns = steps.reward.tolist(), steps.group_reward.tolist(), steps.interrupted.tolist()
        for episode, reward, group_reward, interrupted in zip(episodes, *columns, strict=True):
            if episode is not None:
                self.transitions += 1
                self.outcomes.append(
                    Outcome(
                        episode.reward + reward,
                        episode.group_reward + group_reward,
                        episode.transitions + 1,
                        reward + group_reward,
                        interrupted,
                        episode.company.outlived,
                        episode.groupmates_reward,
                    )
                )
        if self.recorder:
            self.recorder.add_endings(episodes, steps, faulty)

    def _screen(self, part: Part, steps: Steps) -> tuple[Steps, list[int]]:
        faults = find_faults(steps, self._spec)
        if faults is None:
            return steps, []
        if self._warnings.due():
            log.warning(
                "Game %d, %s: %s. The agent gets an action, and its recent steps are not learned "
                "from. Look for a division by zero or an unset value in the game.",
                *(part.game, self._behavior, faults.first),
            )
        return zero_faults(steps), faults.agents

    def _decided(self, part: Part, choice: Choice, memory: Array | None) -> dict[str, Array | int]:
        decided: dict[str, Array | int] = {
            "exchange": part.exchange,
            "version": self.policy.version,
        }
        if self._spec.action_spec.continuous_size:
            decided["continuous"] = choice.continuous
        if self._spec.action_spec.discrete_branches:
            decided["discrete"] = choice.for_game.discrete
        if memory is not None:
            decided["memory"] = memory
        return decided


def _update_groups(
    groups: Groups, ended: _Ending | None, episodes: list[Episode], asked: _Asking | None
) -> None:
    if ended:
        groups.note(ended.episodes, ended.steps)
    if asked:
        groups.note(episodes, asked.steps)
    if ended:
        groups.end(ended.episodes)
    if asked:
        groups.regroup(episodes, asked.steps)


def _endings(steps: BehaviorSteps) -> TerminalSteps:
    """An agent that asked and then ended in one message left its last reward with the request."""
    if steps.ended_after_deciding is None:
        return steps.terminals
    endings = copy.copy(steps.terminals)
    endings.reward, endings.group_reward = endings.reward.copy(), endings.group_reward.copy()
    for row in np.flatnonzero(steps.ended_after_deciding):
        request = steps.decisions.agent_id_to_index[int(endings.agent_id[row])]
        endings.reward[row] += steps.decisions.reward[request]
        endings.group_reward[row] += steps.decisions.group_reward[request]
    return endings
