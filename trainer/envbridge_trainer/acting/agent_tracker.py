"""Runs a behavior's policy for its agents in all games, and follows each agent's episode."""

import logging
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.limits import Limits
from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import BehaviorSteps, DecisionSteps, TerminalSteps
from envbridge_server.episodes import Absences, Episode, EpisodeChanges, Episodes, endings_first
from envbridge_trainer.acting.episodes import Opponent, Outcome, TrackedEpisode
from envbridge_trainer.acting.groups import Groups
from envbridge_trainer.acting.policy import ActingPolicy, PolicyOutput, Request, choose_together
from envbridge_trainer.acting.referee import Ending, Referee
from envbridge_trainer.acting.sampler import Sampler
from envbridge_trainer.acting.screening import (
    SizeCheck,
    Steps,
    find_blocked_branch,
    find_faults,
    zero_faults,
)
from envbridge_trainer.acting.segment_builder import SegmentBuilder
from envbridge_trainer.acting.teams import MixedPolicy, Teams
from envbridge_trainer.data import Array
from envbridge_trainer.util.throttle import Throttle

log = logging.getLogger(__name__)

# An opponent whose episode never ends is replaced after so many decisions.
_LONGEST_OPPONENT_DECISIONS = 10_000


class TeamSteps(NamedTuple):
    """The steps of one team in one message of a game."""

    game: int
    team: int
    exchange: int
    steps: BehaviorSteps


class Decided(NamedTuple):
    replies: list[ActionBuffers | None]  # for each part; None for one with only endings
    record: Callable[[], None]  # call it once the replies are sent, before any other method


class Followed(NamedTuple):
    """What a tracker made of one `TeamSteps`. Faulty values are 0 in it."""

    steps: BehaviorSteps
    episodes: EpisodeChanges[TrackedEpisode]
    outcomes: list[Outcome]  # for each of `episodes.ended` that is not None
    memory: Array | None  # of the deciding agents, before they decided
    actions: ActionBuffers | None


class EpisodeListener(Protocol):
    """For a caller that picks episodes when they begin, which `Outcome`s cannot tell it."""

    def update(self, followed: Followed) -> None: ...

    def abandon(self, episodes: Sequence[Episode]) -> None: ...


class _Asking(NamedTuple):
    steps: DecisionSteps
    faulty: list[int]
    request: Request
    opponents: list[Opponent | None]  # of each agent in self-play, and otherwise empty


class _Terminals(NamedTuple):
    steps: TerminalSteps
    episodes: list[TrackedEpisode | None]  # None for an agent that ended before it decided
    faulty: list[int]


class AgentTracker:
    """With a `builder`, the agents' steps are also recorded as segments."""

    def __init__(
        self,
        behavior: str,
        spec: BehaviorSpec,
        policy: ActingPolicy,
        builder: SegmentBuilder | None,
        follows_groups: bool = False,
        limits: Limits | None = None,
    ) -> None:
        self.policy = policy
        self.builder = builder
        self.outcomes: list[Outcome] = []
        self.transitions = self.decisions = 0  # like the outcomes, without opponents'
        self.teams: Teams | None = None  # in self-play
        self.referee: Referee | None = None
        self._behavior = behavior
        self._spec = spec
        self.size_check: SizeCheck | None = None
        self.listener: EpisodeListener | None = None
        self.sampler = Sampler(behavior)
        self._episodes = Episodes(TrackedEpisode, behavior, limits, policy.memory_size)
        if builder:
            self._episodes.weigh_entries(builder.row_bytes)
        self._absent: dict[TrackedEpisode, None] = {}  # the longest absent first
        self._warnings, self._mask_warnings = Throttle(), Throttle()
        with_groupmates = bool(builder and builder.with_groupmates)
        self._groups = Groups(with_groupmates) if follows_groups or with_groupmates else None

    def decide(self, parts: Sequence[TeamSteps]) -> Decided:
        """One forward pass for all parts. All work that the replies do not need is in `record`."""
        for part in parts:
            if part.steps.ended_after_deciding is not None:
                parts = [each._replace(steps=endings_first(each.steps)) for each in parts]
                break
        asking = [self._ask(part) if len(part.steps.decisions.agent_id) else None for part in parts]
        policy, requests = self.policy, [asked.request for asked in asking if asked]
        if self.teams and any(opponents := [o for a in asking if a for o in a.opponents]):
            policy = MixedPolicy(policy, opponents)
        chosen = iter(choose_together(policy, requests))
        choices = [next(chosen) if asked else None for asked in asking]

        def record() -> None:
            for each in zip(parts, asking, choices, strict=True):
                self._record(*each)

        return Decided([choice.for_game if choice else None for choice in choices], record)

    def running(self) -> list[tuple[float, int]]:
        """The return so far, with the group's, and the length of each unfinished episode."""
        own = (each for each in self._episodes.present() if not each.opponent)
        return [(e.reward + e.group_reward, e.decisions - 1) for e in own]

    def cut(self, game: int) -> None:
        """Closes a game's open segments, while its episodes go on."""
        if self.builder:
            for episode in self._episodes.of(game):
                self.builder.cut(episode)

    def forget(self, game: int | None = None) -> None:
        """Closes the unfinished episodes of one game, or of all. They give no `Outcome`."""
        for episode in self._episodes.forget(game):
            self._abandon(episode)

    def sweep(self, game: int, exchange: int) -> None:
        """Looks for agents that have been absent from the game's messages for long."""
        self._release_absent(self._episodes.sweep(game, exchange))

    def _release_absent(self, found: Absences[TrackedEpisode]) -> None:
        """Closes absent agents' segments. Their pending decisions are kept, up to a byte limit."""
        builder = self.builder
        for episode in found.absent:
            if builder:
                builder.cut(episode)
                self._absent[episode] = None
            if self._groups:
                self._groups.hide(episode)
        for episode in found.forgotten:
            self._abandon(episode)
        if builder and found.absent:
            excess = len(self._absent) - self._episodes.share_bytes // builder.row_bytes
            for episode in list(islice(self._absent, max(0, excess))):
                self._episodes.warn("absent_bytes")
                del self._absent[episode]
                builder.evict(episode)

    def _abandon(self, episode: TrackedEpisode) -> None:
        self._absent.pop(episode, None)
        if self.listener:
            self.listener.abandon([episode])
        if self.builder:
            self.builder.close(episode)
        if self._groups:
            self._groups.remove(episode)

    def _ask(self, part: TeamSteps) -> _Asking:
        steps, faulty = self._screen(part, part.steps.decisions)
        size = self.policy.memory_size
        memory = self._episodes.memories(part.game, part.team, part.steps, size) if size else None
        opponents = self._opponents(part, self.teams) if self.teams else []
        self.decisions += opponents.count(None) if opponents else len(steps.agent_id)
        request = Request(steps.compact_obs, steps.forbidden, memory)
        return _Asking(steps, faulty, request, opponents)

    def _opponents(self, part: TeamSteps, teams: Teams) -> list[Opponent | None]:
        """An episode keeps the policy with which it began, and a group has one policy."""
        steps, opponents = part.steps, []
        episodes = self._episodes.continued(part.game, part.team, steps)
        for row, episode in enumerate(episodes):
            if episode and (
                episode.decisions % _LONGEST_OPPONENT_DECISIONS or not episode.opponent
            ):
                opponents.append(episode.opponent)
                continue
            agent, group = int(steps.decisions.agent_id[row]), int(steps.decisions.group_id[row])
            if not episode and group and (mate := self._groupmate(part, group)):
                opponents.append(mate.opponent)
            else:
                opponents.append(teams.opponent_for(part.team, agent))
        return opponents

    def _groupmate(self, part: TeamSteps, group: int) -> TrackedEpisode | None:
        """One whose episode goes on after this message."""
        members = self._groups.members(part.game, part.team, group) if self._groups else ()
        ending = set(self._episodes.find(part.game, part.team, part.steps.terminals.agent_id))
        return next((each for each in members if each not in ending), None)

    def _record(self, part: TeamSteps, asked: _Asking | None, choice: PolicyOutput | None) -> None:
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
        if self.teams and asked:
            self.teams.count(part.team, asked.steps.agent_id)
            for episode, opponent in zip(episodes, asked.opponents, strict=True):
                self.transitions -= episode.opponent is not None  # which is not set in a new one
                episode.opponent = opponent
        for episode in news.returned:
            self._absent.pop(episode, None)
        ended = (
            _Terminals(steps.terminals, news.ended, faulty_endings or []) if news.ended else None
        )
        if self._groups:
            _update_groups(self._groups, ended, episodes, asked)
        earlier = len(self.outcomes)
        if ended:
            self._record_endings(part, ended)
        if asked and choice:
            self._record_decisions(part, episodes, asked, choice)
        if self.listener:
            acted = (asked.request.memory, choice.for_game) if asked and choice else (None, None)
            self.listener.update(Followed(steps, news, self.outcomes[earlier:], *acted))
        if news.crowded:
            self._free_memory()

    def _free_memory(self) -> None:
        if self.builder:
            self._episodes.weigh_entries(self.builder.row_bytes)
        self._release_absent(self._episodes.relieve())

    def _record_decisions(
        self, part: TeamSteps, episodes: list[TrackedEpisode], asked: _Asking, choice: PolicyOutput
    ) -> None:
        if (blocked := find_blocked_branch(asked.steps, self._spec)) and self._mask_warnings.due():
            log.warning(
                "Game %d, %s: agent %d forbids every choice of branch %d, so it gets any of them. "
                "Always leave one choice allowed.",
                *(part.game, self._behavior, *blocked),
            )
        if self.size_check:
            self.size_check.check(asked.steps)
        if self.sampler.wants_more and not any(asked.opponents):
            self.sampler.add(asked.steps, choice.for_game, episodes, asked.faulty)
        if choice.memory is not None:
            for episode, row in zip(episodes, choice.memory, strict=True):
                episode.memory = row
        if self._groups:
            self._groups.acted(episodes, choice.continuous, choice.for_game.discrete)
        if self.builder:
            decided = self._policy_columns(part, choice, asked.request.memory)
            self.builder.add_decisions(episodes, asked.steps, decided, asked.faulty)

    def _record_endings(self, part: TeamSteps, ended: _Terminals) -> None:
        steps, episodes, faulty = ended
        referee = self.referee if self.referee and self.referee.watches(part.game) else None
        finals, interrupted = steps.reward + steps.group_reward, steps.interrupted.tolist()
        for row, (episode, final) in enumerate(zip(episodes, finals.tolist(), strict=True)):
            if episode is None:
                continue
            outcome = Outcome(
                episode.reward,
                episode.group_reward,
                episode.decisions,
                final,
                interrupted[row],
                episode.group_snapshot.outlived,
                episode.groupmates_reward,
            )
            if not episode.opponent:
                self.transitions += 1
                self.outcomes.append(outcome)
            if referee:
                who = self._behavior, part.team, int(steps.agent_id[row]), int(steps.group_id[row])
                referee.add(part.game, Ending(*who, part.exchange, outcome, episode.opponent))
        if self.builder:
            self.builder.add_endings(episodes, steps, faulty)

    def _screen(self, part: TeamSteps, steps: Steps) -> tuple[Steps, list[int]]:
        faults = find_faults(steps, self._spec)
        if faults is None:
            return steps, []
        self.sampler.fault = faults.first
        if self._warnings.due():
            log.warning(
                "Game %d, %s: %s. The agent acts as if it were 0, and its recent steps are not "
                "learned from. Look for a division by zero or an unset value in the game.",
                *(part.game, self._behavior, faults.first),
            )
        return zero_faults(steps), faults.agents

    def _policy_columns(
        self, part: TeamSteps, choice: PolicyOutput, memory: Array | None
    ) -> dict[str, Array | int]:
        assert choice.log_prob is not None
        decided: dict[str, Array | int] = {
            "log_prob": choice.log_prob,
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
    groups: Groups, ended: _Terminals | None, episodes: list[TrackedEpisode], asked: _Asking | None
) -> None:
    groups.in_use = groups.in_use or bool(asked and asked.steps.group_id.any())
    if not groups.in_use:
        return
    if ended:
        groups.note(ended.episodes, ended.steps)
    if asked:
        groups.note(episodes, asked.steps)
    if ended:
        groups.end(ended.episodes)
    if asked:
        groups.regroup(episodes, asked.steps)
