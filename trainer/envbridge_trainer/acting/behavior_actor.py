"""One behavior on the acting side: its policy, its agents, and its experience on the way out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from envbridge_protos.limits import Limits
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.acting.agent_tracker import AgentTracker, Decided, Part
from envbridge_trainer.acting.decisions import ActingPolicy
from envbridge_trainer.acting.episodes import Outcome
from envbridge_trainer.acting.rate_limiter import RateLimiter
from envbridge_trainer.acting.segment_builder import SegmentBuilder
from envbridge_trainer.acting.teams import Teams
from envbridge_trainer.data.credits import Credits
from envbridge_trainer.data.segments import Segments


class Recording(NamedTuple):
    """How a behavior that is being trained is recorded."""

    time_horizon: int
    pace: Credits
    realtime: bool = False  # drop experience when the learner is behind, rather than wait
    with_groupmates: bool = False


class Progress(NamedTuple):
    """What a behavior has done since it last reported."""

    steps: int  # as ML-Agents counts: a segment's steps count when it closes
    outcomes: list[Outcome]
    segments: Segments | None
    team_steps: Mapping[int, int] = {}  # in self-play; the opponents' too, and counted at once
    greeting: int | None = None  # the number of the one in force, from an actor that may lag


class BehaviorActor:
    """All teams of a behavior share one policy, unless it is given `teams`, for self-play."""

    def __init__(
        self,
        name: str,
        spec: BehaviorSpec,
        policy: ActingPolicy,
        recording: Recording | None,
        follows_groups: bool = False,
        limits: Limits | None = None,
    ) -> None:
        recorder = None
        if recording:
            recorder = SegmentBuilder(
                spec, policy.memory_size, recording.time_horizon, recording.with_groupmates
            )
        self.cast = AgentTracker(name, spec, policy, recorder, follows_groups, limits)
        self.teams: Teams | None = None
        self.pacer = RateLimiter(recording.pace) if recording else None
        self.dropped_steps = 0
        self.realtime = bool(recording and recording.realtime)
        self.discarding = False
        self._reported = 0

    @property
    def may_act(self) -> bool:
        return self.pacer is None or self.realtime or self.pacer.may_act

    @property
    def casts(self) -> list[AgentTracker]:
        return [self.cast, *self.teams.opponents.values()] if self.teams else [self.cast]

    def decide(self, parts: Sequence[Part]) -> Decided:
        teams = self.teams
        if self.pacer and not self.realtime:
            recorded = [part for part in parts if part.team == teams.learning] if teams else parts
            self.pacer.acted(sum(len(part.steps.decisions) for part in recorded))
        return (teams or self.cast).decide(parts)

    def stop_recording(self) -> None:
        self.cast.recorder = self.pacer = None
        self._reported = self.cast.transitions

    def progress(self, flush: bool = False) -> Progress | None:
        """News, if there is any. `flush` gives up closed segments however few they are."""
        if self.cast.recorder and self.pacer:
            steps, segments = self._recorded(self.cast.recorder, self.pacer, flush)
        else:
            steps, segments = self.cast.transitions - self._reported, None
            self._reported = self.cast.transitions
        team_steps = self.teams.take_steps() if self.teams else {}
        if not (steps or segments or self.cast.outcomes or team_steps):
            return None
        outcomes, self.cast.outcomes = self.cast.outcomes, []
        return Progress(steps, outcomes, segments, team_steps)

    def _recorded(
        self, recorder: SegmentBuilder, pacer: RateLimiter, flush: bool
    ) -> tuple[int, Segments | None]:
        self.dropped_steps += recorder.dropped_steps
        recorder.dropped_steps = 0
        closed = recorder.closed_steps
        if not closed:
            return 0, None
        if self.realtime:  # which steps count is known only as they are sent
            if self.discarding or not pacer.may_act:
                self.dropped_steps += len(recorder.take())
                return 0, None
            pacer.acted(closed)
        elif not (flush or pacer.worth_sending(closed)):
            steps, self._reported = closed - self._reported, closed
            return steps, None
        steps, self._reported = closed - self._reported, 0
        pacer.sent(closed)
        return steps, recorder.take()
