"""Which of a fleet's actors play which behavior, and what one that comes late must be told."""

from dataclasses import dataclass, field, replace

from envbridge_protos.limits import Limits
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.acting.actor import objection_to
from envbridge_trainer.acting.behavior_actor import Progress
from envbridge_trainer.data.credits import Credits
from envbridge_trainer.data.weights import Lineup, Weights
from envbridge_trainer.workers.commands import Assign, Found, Listener, Reject, StopRecording
from envbridge_trainer.workers.handle import WorkerHandle
from envbridge_trainer.workers.shares import Shares


@dataclass
class _Entry:
    spec: BehaviorSpec
    members: dict[int, WorkerHandle] = field(default_factory=dict)  # by serial
    assignment: Assign | None = None  # kept up to date
    shares: Shares | None = None  # while it is recorded


class BehaviorRegistry:
    """Makes many actors look like one, which finds each behavior once."""

    def __init__(self, listener: Listener, limits: Limits) -> None:
        self._listener, self._limits = listener, limits
        self._entries: dict[str, _Entry] = {}

    def found(self, member: WorkerHandle, found: Found) -> None:
        name = found.behavior
        specs = {known: entry.spec for known, entry in self._entries.items()}
        if objection := objection_to(name, found.spec, specs, self._limits):
            member.send(Reject(name, str(objection)))
            return
        entry = self._entries.setdefault(name, _Entry(found.spec))
        entry.members[member.posting.serial] = member
        if name not in specs:
            self._listener.found(found)
        elif entry.assignment:
            _assign(member, entry.assignment, entry.shares)

    def progressed(self, member: WorkerHandle, name: str, progress: Progress) -> None:
        if progress.segments and (shares := self._entries[name].shares):
            shares.sent(member.posting.serial, len(progress.segments))
        self._listener.progressed(name, progress)

    def remove(self, member: WorkerHandle) -> None:
        for entry in self._entries.values():
            entry.members.pop(member.posting.serial, None)
            if entry.shares:
                entry.shares.leave(member.posting.serial)

    def send(self, command: Assign | Reject | Weights | Credits | Lineup | StopRecording) -> None:
        entry = self._entries[command.behavior]
        match command:
            case Assign():
                entry.assignment = command
                entry.shares = Shares(command.recording.pace) if command.recording else None
                for member in entry.members.values():
                    _assign(member, command, entry.shares)
                if command.recording:
                    self.send(command.recording.pace)
                return
            case Credits():
                if entry.shares:
                    games = {k: m.games_with(command.behavior) for k, m in entry.members.items()}
                    for serial, pace in entry.shares.split(command, games).items():
                        entry.members[serial].send(pace)
                return
            case Reject():
                del self._entries[command.behavior]
            case Weights() if entry.assignment:
                entry.assignment = replace(entry.assignment, weights=command)
            case Lineup() if entry.assignment:
                entry.assignment = replace(entry.assignment, lineup=command)
            case StopRecording() if entry.assignment:
                entry.assignment, entry.shares = replace(entry.assignment, recording=None), None
        for member in entry.members.values():
            member.send(command)


def _assign(member: WorkerHandle, assignment: Assign, shares: Shares | None) -> None:
    if assignment.recording and shares:
        recording = assignment.recording._replace(pace=shares.join(member.posting.serial))
        assignment = replace(assignment, recording=recording)
    member.send(assignment)
