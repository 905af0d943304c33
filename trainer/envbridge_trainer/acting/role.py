"""One behavior on the acting side: its policy, its agents, and its experience on the way out."""

from collections.abc import Sequence
from typing import NamedTuple

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.acting.cast import Cast, Part
from envbridge_trainer.acting.decisions import ActingPolicy
from envbridge_trainer.acting.episodes import Outcome
from envbridge_trainer.acting.pacing import Pacer
from envbridge_trainer.acting.recorder import Recorder
from envbridge_trainer.interface.messages import Pace
from envbridge_trainer.interface.segments import Segments


class Recording(NamedTuple):
    """How a behavior that is being trained is recorded."""

    time_horizon: int
    pace: Pace
    realtime: bool = False  # drop experience when the learner is behind, rather than wait


class Progress(NamedTuple):
    """What a behavior has done since it last reported."""

    steps: int  # as ML-Agents counts: a segment's steps count when it closes
    outcomes: list[Outcome]
    segments: Segments | None


class Role:
    """All teams of a behavior share one policy."""

    def __init__(
        self, name: str, spec: BehaviorSpec, policy: ActingPolicy, recording: Recording | None
    ) -> None:
        recorder = None
        if recording:
            recorder = Recorder(spec, policy.memory_size, recording.time_horizon)
        self.cast = Cast(name, spec, policy, recorder)
        self.pacer = Pacer(recording.pace) if recording else None
        self.dropped_steps = 0
        self.realtime = bool(recording and recording.realtime)
        self.discarding = False
        self._reported = 0

    @property
    def may_act(self) -> bool:
        return self.pacer is None or self.realtime or self.pacer.may_act

    def decide(self, parts: Sequence[Part]) -> list[ActionBuffers | None]:
        if self.pacer and not self.realtime:
            self.pacer.acted(sum(len(part.steps.decisions) for part in parts))
        return self.cast.decide(parts)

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
        if not (steps or segments or self.cast.outcomes):
            return None
        outcomes, self.cast.outcomes = self.cast.outcomes, []
        return Progress(steps, outcomes, segments)

    def _recorded(
        self, recorder: Recorder, pacer: Pacer, flush: bool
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
