"""Teaches all of a run's behaviors, and answers the run's messages between slices of work."""

from collections.abc import Callable
from contextlib import suppress

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.devices import acts_on_gpu, resolve_device
from envbridge_trainer.export.acting_graph import acting_graph
from envbridge_trainer.interface.messages import (
    Began,
    Begin,
    Experience,
    Failed,
    FromLearner,
    LearnerSetup,
    Occasion,
    Save,
    ToLearner,
)
from envbridge_trainer.learning.algorithms import make_algorithm
from envbridge_trainer.learning.archive import Archive
from envbridge_trainer.learning.origins import restore
from envbridge_trainer.learning.student import Student
from envbridge_trainer.storage.folder import RunFolder

# Also about the longest that a game waits while the learner is behind.
_SLICE_SECONDS = 0.01


class Learner:
    """Plain synchronous code. Call `work` for as long as it is `busy`."""

    def __init__(self, setup: LearnerSetup, send: Callable[[FromLearner], None]) -> None:
        self._setup = setup
        self._send = send
        self._device = resolve_device(setup.device)
        self._folder = RunFolder(setup.folder)
        self._students: dict[str, Student] = {}
        self._archives: dict[str, Archive] = {}
        self._last_saves: dict[str, Save] = {}  # those that wait for the updates that are due

    @property
    def busy(self) -> bool:
        return any(student.busy for student in self._students.values())

    def receive(self, message: ToLearner) -> None:
        match message:
            case Begin():
                try:
                    self._begin(message)
                except EnvbridgeError as error:
                    self._send(Failed(message.behavior, str(error)))
            case Experience():
                student = self._students[message.behavior]
                try:
                    student.add(message.segments)
                except EnvbridgeError as error:
                    self._send(Failed(None, f"{message.behavior}: {error}"))
                else:
                    self._send(student.pace())
            case Save() if message.occasion is Occasion.FINISH:
                self._last_saves[message.behavior] = message
                self._finish_if_done(self._students[message.behavior])
            case Save():
                self._save(message)

    def work(self) -> None:
        for student in self._students.values():
            if student.busy:
                if updated := student.work(_SLICE_SECONDS):
                    self._send(student.weights())
                    self._send(updated)
                self._send(student.pace())
                self._finish_if_done(student)

    def _begin(self, begin: Begin) -> None:
        name, settings = begin.behavior, begin.settings
        self._check_folder(name)
        algorithm = make_algorithm(begin.spec, settings, self._device)
        student = Student(name, algorithm, restore(algorithm, begin, self._setup))
        shelf = self._folder.shelf(name)
        self._archives[name] = Archive(shelf, begin, student)
        self._students[name] = student
        with suppress(OSError):  # the first save will say so
            shelf.folder.mkdir(parents=True, exist_ok=True)
        best, weights = shelf.best(), student.weights()
        graph = None if acts_on_gpu(begin.spec, self._device) else acting_graph(weights)
        self._send(Began(name, student.step, weights, graph, student.pace(), best and best.info))

    def _check_folder(self, name: str) -> None:
        """Windows and macOS take `Walker` and `walker` for one folder."""
        folder = self._folder.shelf(name).folder
        for other in self._students if folder.exists() else ():
            with suppress(OSError):
                if folder.samefile(self._folder.shelf(other).folder):
                    raise EnvbridgeError(
                        f"The behaviors {other!r} and {name!r} would share one folder on this "
                        "disk, and overwrite each other's checkpoints. Rename one of them."
                    )

    def _finish_if_done(self, student: Student) -> None:
        if not student.busy and student.behavior in self._last_saves:
            self._save(self._last_saves[student.behavior])

    def _save(self, request: Save) -> None:
        if request.occasion in (Occasion.STOP, Occasion.FINISH):
            self._students[request.behavior].stopped = True
            self._last_saves.pop(request.behavior, None)
        self._send(self._archives[request.behavior].save(request))
