"""One behavior on the acting side: when it may act, and when its segments are sent."""

from collections.abc import Sequence
from typing import NamedTuple

from envbridge_protos.limits import Limits
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.acting.agent_tracker import AgentTracker, Decided, TeamSteps
from envbridge_trainer.acting.events import StepsTaken
from envbridge_trainer.acting.policy import ActingPolicy
from envbridge_trainer.acting.segment_builder import SegmentBuilder
from envbridge_trainer.data import Credits, Segments

_STEPS_BETWEEN_LOOKS = 200  # at the running episodes


class RecordingConfig(NamedTuple):
    """How the steps of a behavior in training are recorded."""

    time_horizon: int
    credits: Credits  # the first ones
    realtime: bool = False  # drop experience when the learner is behind, rather than wait
    with_groupmates: bool = False


class RateLimiter:
    """Slows the games evenly while the learner is behind, so that they never freeze for an update.

    It is a token bucket, which applies only once more steps were sent than the learner wants.
    Each step then spends one credit, and the learner earns credits as its update advances.
    """

    def __init__(self, credits: Credits) -> None:
        self._credits = credits
        self._sent = 0
        self._spent = 0.0

    @property
    def may_act(self) -> bool:
        return not self._throttled or self._spent < self._credits.earned + self._credits.grain

    def should_send(self, steps: int) -> bool:
        """Whether this many steps fill a batch, or are all that the learner still waits for."""
        completes = not self._throttled and self._sent + steps > self._credits.wanted
        return completes or steps >= self._credits.grain

    def follow(self, credits: Credits) -> None:
        """Takes the learner's latest credits. None are saved up while there is no throttling."""
        self._credits = credits
        if not self._throttled:
            self._spent = credits.earned

    def acted(self, steps: int) -> None:
        if self._throttled:
            self._spent += steps

    def sent(self, steps: int) -> None:
        self._sent += steps

    @property
    def _throttled(self) -> bool:
        return self._sent > self._credits.wanted


class BehaviorActor:
    """All teams of a behavior share one policy, unless its tracker has `teams` for self-play."""

    def __init__(
        self,
        name: str,
        spec: BehaviorSpec,
        policy: ActingPolicy,
        recording: RecordingConfig | None,
        follows_groups: bool = False,
        limits: Limits | None = None,
    ) -> None:
        builder = None
        if recording:
            builder = SegmentBuilder(
                spec, policy.memory_size, recording.time_horizon, recording.with_groupmates
            )
        self.tracker = AgentTracker(name, spec, policy, builder, follows_groups, limits)
        self.limiter = RateLimiter(recording.credits) if recording else None
        self.dropped_steps = 0
        self.paused = False
        self._name = name
        self._realtime = bool(recording and recording.realtime)
        self._counted = 0  # steps that are in a `StepsTaken` already
        self._played = self._next_look = 0  # both in the tracker's transitions

    @property
    def may_act(self) -> bool:
        return self.limiter is None or self._realtime or self.limiter.may_act

    def decide(self, parts: Sequence[TeamSteps]) -> Decided:
        before = self.tracker.decisions
        decided = self.tracker.decide(parts)
        if self.limiter and not self._realtime:
            self.limiter.acted(self.tracker.decisions - before)
        return decided

    def stop_recording(self) -> None:
        self.tracker.builder = self.limiter = None
        self._counted = self.tracker.transitions

    def take_steps(self, flush: bool = False) -> StepsTaken | None:
        """What is new, if anything. `flush` includes closed segments that do not fill a batch."""
        tracker = self.tracker
        if tracker.builder and self.limiter:
            steps, segments = self._take_recorded(tracker.builder, self.limiter, flush)
        else:
            steps, segments = tracker.transitions - self._counted, None
            self._counted = tracker.transitions
        team_steps = tracker.teams.take_steps() if tracker.teams else {}
        running = None
        if tracker.transitions > self._next_look:
            running = tracker.running()
            self._next_look = tracker.transitions + max(_STEPS_BETWEEN_LOOKS, 4 * len(running))
        if not (steps or segments or tracker.outcomes or team_steps or running):
            return None
        played, self._played = tracker.transitions - self._played, tracker.transitions
        outcomes, tracker.outcomes = tracker.outcomes, []
        return StepsTaken(self._name, steps, outcomes, segments, team_steps, None, played, running)

    def _take_recorded(
        self, builder: SegmentBuilder, limiter: RateLimiter, flush: bool
    ) -> tuple[int, Segments | None]:
        self.dropped_steps += builder.dropped_steps
        builder.dropped_steps = 0
        closed = builder.closed_steps
        if not closed:
            return 0, None
        if self._realtime:  # a segment is sent or dropped as soon as it closes
            if self.paused or not limiter.may_act:
                self.dropped_steps += len(builder.take())
                return 0, None
            limiter.acted(closed)
        elif not (flush or limiter.should_send(closed)):
            steps, self._counted = closed - self._counted, closed
            return steps, None
        steps, self._counted = closed - self._counted, 0
        limiter.sent(closed)
        return steps, builder.take()
