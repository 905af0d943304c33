"""The agents that one policy plays, in all games."""

import logging
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.limits import Limits
from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import BehaviorSteps, DecisionSteps, TerminalSteps
from envbridge_server.episodes import Absences, Episodes, endings_first
from envbridge_trainer.acting.decisions import ActingPolicy, Choice, Request, choose_together
from envbridge_trainer.acting.episodes import Episode, Outcome
from envbridge_trainer.acting.groups import Groups
from envbridge_trainer.acting.screening import Steps, find_blocked_branch, find_faults, zero_faults
from envbridge_trainer.acting.segment_builder import SegmentBuilder
from envbridge_trainer.acting.size_check import SizeCheck
from envbridge_trainer.data.segments import Array
from envbridge_trainer.util.throttle import Throttle

log = logging.getLogger(__name__)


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


class AgentTracker:
    """Decides for them, and passes their episodes on to the groups and the recorder."""

    def __init__(
        self,
        behavior: str,
        spec: BehaviorSpec,
        policy: ActingPolicy,
        recorder: SegmentBuilder | None,
        follows_groups: bool = False,
        limits: Limits | None = None,
    ) -> None:
        self.policy = policy
        self.recorder = recorder
        self.outcomes: list[Outcome] = []
        self.transitions = 0
        self._behavior = behavior
        self._spec = spec
        self.limits = limits
        self.size_check: SizeCheck | None = None
        self._episodes = Episodes(Episode, behavior, limits, policy.memory_size)
        if recorder:
            self._episodes.weigh_entries(recorder.row_bytes)
        self._absent: dict[Episode, None] = {}  # with a pending decision, the longest absent first
        self._warnings, self._mask_warnings = Throttle(), Throttle()
        with_groupmates = bool(recorder and recorder.with_groupmates)
        self._groups = Groups(with_groupmates) if follows_groups or with_groupmates else None

    def decide(self, parts: Sequence[Part]) -> Decided:
        """One forward pass for all parts. Whatever the games need not wait for is put off."""
        for part in parts:
            if part.steps.ended_after_deciding is not None:
                parts = [each._replace(steps=endings_first(each.steps)) for each in parts]
                break
        asking = [self._ask(part) if len(part.steps.decisions.agent_id) else None for part in parts]
        chosen = iter(choose_together(self.policy, [asked.request for asked in asking if asked]))
        choices = [next(chosen) if asked else None for asked in asking]

        def record() -> None:
            for each in zip(parts, asking, choices, strict=True):
                self._record(*each)

        return Decided([choice.for_game if choice else None for choice in choices], record)

    def cut(self, game: int) -> None:
        """Closes a game's open segments, while its episodes go on."""
        if self.recorder:
            for episode in self._episodes.of(game):
                self.recorder.cut(episode)

    def forget(self, game: int | None = None) -> None:
        """Closes the episodes of one game or of all, which have no ending and so no outcome."""
        for episode in self._episodes.forget(game):
            self._abandon(episode)

    def sweep(self, game: int, exchange: int) -> None:
        """Deals with agents that have not been heard of for long."""
        self._let_go(self._episodes.sweep(game, exchange))

    def _let_go(self, found: Absences[Episode]) -> None:
        """Absent agents' steps go to the learner. Their pending decisions stay, up to a limit."""
        recorder = self.recorder
        for episode in found.absent:
            if recorder:
                recorder.cut(episode)
                self._absent[episode] = None
            if self._groups:
                self._groups.hide(episode)
        for episode in found.forgotten:
            self._abandon(episode)
        if recorder and found.absent:
            excess = len(self._absent) - self._episodes.share_bytes // recorder.row_bytes
            for episode in list(islice(self._absent, max(0, excess))):
                self._episodes.warn("absent_bytes")
                del self._absent[episode]
                recorder.give_up(episode)

    def _abandon(self, episode: Episode) -> None:
        self._absent.pop(episode, None)
        if self.recorder:
            self.recorder.close(episode)
        if self._groups:
            self._groups.remove(episode)

    def _ask(self, part: Part) -> _Asking:
        steps, faulty = self._screen(part, part.steps.decisions)
        size = self.policy.memory_size
        memory = self._episodes.memories(part.game, part.team, part.steps, size) if size else None
        return _Asking(steps, faulty, Request(steps.compact_obs, steps.forbidden, memory))

    def _record(self, part: Part, asked: _Asking | None, choice: Choice | None) -> None:
        steps, faulty_endings = part.steps, None
        if len(steps.terminals.agent_id):
            terminals, faulty_endings = self._screen(part, steps.terminals)
            if faulty_endings:
                steps = steps._replace(terminals=terminals)
        if asked and asked.faulty:
            steps = steps._replace(decisions=asked.steps)
        news = self._episodes.follow(part.game, part.team, part.exchange, steps)
        episodes = news.deciding
        self.transitions += len(episodes) - len(news.begun)
        for episode in news.returned:
            self._absent.pop(episode, None)
        ended = _Ending(steps.terminals, news.ended, faulty_endings or []) if news.ended else None
        if self._groups:
            _update_groups(self._groups, ended, episodes, asked)
        if ended:
            self._end(ended)
        if asked and choice:
            self._continue(part, episodes, asked, choice)
        if news.crowded:
            self._relieve()

    def _relieve(self) -> None:
        if self.recorder:
            self._episodes.weigh_entries(self.recorder.row_bytes)
        self._let_go(self._episodes.relieve())

    def _continue(
        self, part: Part, episodes: list[Episode], asked: _Asking, choice: Choice
    ) -> None:
        if (blocked := find_blocked_branch(asked.steps, self._spec)) and self._mask_warnings.due():
            log.warning(
                "Game %d, %s: agent %d forbids every choice of branch %d, so it gets any of them. "
                "Always leave one choice allowed.",
                *(part.game, self._behavior, *blocked),
            )
        if self.size_check:
            self.size_check.look(asked.steps)
        if choice.memory is not None:
            for episode, row in zip(episodes, choice.memory, strict=True):
                episode.memory = row
        if self._groups:
            self._groups.acted(episodes, choice.continuous, choice.for_game.discrete)
        if self.recorder:
            decided = self._decided(part, choice, asked.request.memory)
            self.recorder.add_decisions(episodes, asked.steps, decided, asked.faulty)

    def _end(self, ended: _Ending) -> None:
        steps, episodes, faulty = ended
        columns = steps.reward.tolist(), steps.group_reward.tolist(), steps.interrupted.tolist()
        for episode, reward, group_reward, interrupted in zip(episodes, *columns, strict=True):
            if episode is not None:
                self.transitions += 1
                self.outcomes.append(
                    Outcome(
                        episode.reward,
                        episode.group_reward,
                        episode.decisions,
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
