"""A run's summaries as columns, read as the file grows."""

import math
import threading
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from envbridge_trainer.data import Array
from envbridge_trainer.metrics.scores import Estimate, Returns, recent_score
from envbridge_trainer.metrics.statistics import GROUP_REWARD_TAG, REWARD_TAG, score_of
from envbridge_trainer.storage.atomic import version_of
from envbridge_trainer.storage.checkpoint_dir import CheckpointDir
from envbridge_trainer.storage.events import first_step, is_ours, read_figures
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.names import as_text
from envbridge_trainer.storage.summaries import SummaryRecord, parse_summaries

SCORE = "Score"  # the return of an episode, with the group's

_LESSON_TAG = "Environment/Lesson Number/"
_LONGEST_GAP_SECONDS = 600.0
_SUMMARIES_IN_A_SCORE = 5  # where their episodes were not counted


@dataclass(frozen=True)
class Curve:
    """One statistic of one behavior. The last two are NaN where they were not recorded."""

    steps: Array
    seconds: Array  # of play since the run began
    values: Array
    episodes: Array
    spread: Array  # the score's standard deviation between episodes

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, rows: slice | Array) -> "Curve":
        return Curve(*(column[rows] for column in vars(self).values()))

    def thinned(self, most: int) -> "Curve":
        """Means of neighbouring points. It keeps its last step."""
        if len(self) <= most:
            return self
        starts = np.linspace(0, len(self), most, endpoint=False).astype(int)
        ends = np.append(starts[1:], len(self))
        values, episodes, spread = (
            np.add.reduceat(each, starts) for each in (self.values, self.episodes, self.spread)
        )
        last, sizes = self[ends - 1], ends - starts
        return Curve(last.steps, last.seconds, values / sizes, episodes, spread / sizes)


class Extent(NamedTuple):
    """How far a behavior's summaries go."""

    step: int
    time: float  # Unix time
    next_step: int  # at which the next one was due


class _Table:
    """One behavior's rows. A tag's column ends at the last row that has it."""

    def __init__(self) -> None:
        self.steps, self.seconds, self.episodes, self.spread = (array("d") for _ in range(4))
        self.columns: dict[str, array[float]] = {}
        self._estimates: list[dict[str, Any] | None] = []
        self._time = math.inf

    def add(self, record: SummaryRecord) -> None:
        if (row := bisect_left(self.steps, record.step)) < len(self.steps):  # a resume went back
            for column in (self.steps, self.seconds, self.episodes, self.spread):
                del column[row:]
            for column in self.columns.values():
                del column[row:]
            del self._estimates[row:]
        self._estimates.append(record.estimate)
        seconds = record.seconds
        if seconds is None:  # an older run has only the time of day
            seconds = min(max(0.0, record.time - self._time), _LONGEST_GAP_SECONDS)
        self._time = record.time
        self.steps.append(record.step)
        self.seconds.append(seconds + (self.seconds[-1] if row else 0.0))
        self.episodes.append(math.nan if record.episodes is None else record.episodes)
        self.spread.append(math.nan if record.score_std is None else record.score_std)
        scalars = record.scalars
        if (score := score_of(record)) is not None:
            if SCORE in scalars:  # the game has a statistic of that name
                scalars[f"Game/{SCORE}"] = scalars[SCORE]
            scalars[SCORE] = score
        elif SCORE in scalars:
            scalars[f"Game/{SCORE}"] = scalars.pop(SCORE)
        for tag, value in scalars.items():
            if tag not in self.columns:
                self.columns[tag] = array("d")
            column = self.columns[tag]
            if len(column) < row:
                column.extend([math.nan] * (row - len(column)))
            column.append(value)

    def extent(self) -> Extent:
        before, last = map(int, [0, *self.steps[-2:]][-2:])
        return Extent(last, self._time, 2 * last - before)

    def curve(self, tag: str) -> Curve:
        values = self.columns.get(tag, array("d"))
        columns = self.steps, self.seconds, values, self.episodes, self.spread
        whole = Curve(*(np.array(each[: len(values)]) for each in columns))
        return whole[np.isfinite(whole.values)]

    def lessons(self, rows: int) -> dict[str, int]:
        """Each parameter's lesson number at the end of the first `rows`."""
        return {name: int(known[-1]) for name, _, known in self._lesson_columns(rows)}

    def in_lesson(self, rows: int, tag: str = SCORE) -> tuple[Curve, float]:
        """The scores of the first `rows` that are wholly of their last lesson, and from what step.

        The summary in which a lesson began also has episodes of the one before.
        """
        start = 0.0
        for _, steps, known in self._lesson_columns(rows):
            if len(changes := np.flatnonzero(np.diff(known))):
                start = max(start, steps[changes[-1] + 1])
        curve = self.curve(tag)
        end = self.steps[rows - 1] if rows else 0.0
        return curve[(curve.steps > start) & (curve.steps <= end)], start

    def score(self, rows: int) -> Estimate | None:
        if not any(self._estimates[:rows]):
            return _estimated(*self.in_lesson(rows))
        with suppress(ValueError):  # its lesson has no score yet
            return Estimate.model_validate(self._estimates[rows - 1])
        return None

    def _lesson_columns(self, rows: int) -> Iterator[tuple[str, Array, Array]]:
        for tag in self.columns:
            if tag.startswith(_LESSON_TAG) and rows:
                curve = self.curve(tag)
                if len(curve := curve[curve.steps <= self.steps[rows - 1]]):
                    yield tag.removeprefix(_LESSON_TAG), curve.steps, curve.values


class Curves:
    """Each call first reads what has been appended. Any thread may call it."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._path = folder, folder.summaries
        # The event files that were read, with their versions, and whether there were summaries.
        self._sources: tuple[dict[Path, int | None], bool] = {}, False
        self._lock = threading.Lock()
        self._tables: dict[str, _Table] = {}
        self._offset, self._last_line = 0, b""

    def tags(self) -> dict[str, list[str]]:
        """By behavior."""
        with self._lock:
            self._read_on()
            return {name: sorted(table.columns) for name, table in self._tables.items()}

    def curve(self, behavior: str, tag: str = SCORE) -> Curve:
        with self._lock:
            self._read_on()
            return self._tables.get(behavior, _Table()).curve(tag)

    def score(self, behavior: str, step: float = math.inf) -> Estimate | None:
        """The behavior's score at its last summary up to `step`."""
        with self._up_to(behavior, step) as (table, rows):
            return table.score(rows)

    def lessons(self, behavior: str, step: float = math.inf) -> dict[str, int]:
        """Each parameter's lesson number at the last summary up to `step`."""
        with self._up_to(behavior, step) as (table, rows):
            return table.lessons(rows)

    def in_lesson(self, behavior: str, step: float, tag: str = SCORE) -> Curve:
        """A curve up to `step`, from the last change of lesson on."""
        with self._up_to(behavior, step) as (table, rows):
            return table.in_lesson(rows, tag)[0]

    def extents(self) -> dict[str, Extent]:
        """By behavior."""
        with self._lock:
            self._read_on()
            return {name: table.extent() for name, table in self._tables.items()}

    @contextmanager
    def _up_to(self, behavior: str, step: float) -> Iterator[tuple[_Table, int]]:
        with self._lock:
            self._read_on()
            table = self._tables.get(behavior, _Table())
            yield table, bisect_right(table.steps, step)

    def _read_on(self) -> None:
        """TensorBoard's files have what ML-Agents trained, and stand in for lost summaries."""
        summarized, files = self._path.exists(), {}
        with suppress(OSError):
            paths = (path for each in self._folder.checkpoint_dirs() for path in each.event_files())
            files = {p: version_of(p) for p in sorted(paths) if not (summarized and is_ours(p))}
        lines, continues = [], not self._offset
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(self._offset - len(self._last_line))
            continues = file.read(len(self._last_line)) == self._last_line
            if not continues or (files, summarized) != self._sources:
                file.seek(0)
            lines = file.readlines()
        if not continues or (files, summarized) != self._sources:  # as after a resume or --force
            self._tables, self._sources = {}, (files, summarized)
            self._offset, self._last_line = 0, b""
            for path in files:
                self._add(_logged(path))
        if lines and not lines[-1].endswith(b"\n"):  # it is still being written
            lines.pop()
        if lines:
            self._offset, self._last_line = self._offset + sum(map(len, lines)), lines[-1]
        self._add(parse_summaries(lines, self._path))

    def _add(self, records: Iterable[SummaryRecord]) -> None:
        for record in records:
            if record.behavior not in self._tables:
                self._tables[record.behavior] = _Table()
            self._tables[record.behavior].add(record)


def _logged(path: Path) -> Iterator[SummaryRecord]:
    """An event file's summaries. Those of ML-Agents end at the checkpoint that we resumed from."""
    ours = [] if is_ours(path) else filter(is_ours, CheckpointDir(path.parent).event_files())
    last, name = min(map(first_step, ours), default=math.inf), as_text(path.parent.name)
    for step, time, scalars, histograms in read_figures(path):
        if step <= last:
            record = SummaryRecord(behavior=name, step=step, time=time, scalars=scalars)
            tags = [tag for tag in (REWARD_TAG, GROUP_REWARD_TAG) if tag in scalars]
            parts = [histograms[key] for tag in tags if (key := f"{tag}_hist") in histograms]
            # If both rewards vary, the deviation of their sum is unknown.
            if parts and len(parts) == len(tags) and sum(std > 0 for _, std in parts) <= 1:
                record.episodes, record.score_std = max(parts, key=lambda part: part[1])
            yield record


def _estimated(curve: Curve, start: float) -> Estimate | None:
    """For ML-Agents and version 0.1.0, whose summaries have no score. `curve` begins at `start`."""
    if not len(curve):
        return None
    steps = np.diff(curve.steps, prepend=start).astype(int).tolist()
    spread = np.where(curve.episodes == 1, 0.0, curve.spread)  # a single episode has none stored
    counted = (curve.episodes >= 1) & np.isfinite(spread)
    periods = []
    for row in reversed(range(len(curve))):
        if counted[-1] and not counted[row]:
            break
        count, std = (int(curve.episodes[row]), spread[row]) if counted[-1] else (1, 0.0)
        mean, deviations = float(curve.values[row]), float(count * std**2)
        periods.append(Returns(steps[row], count, mean, deviations, lengths=steps[row]))
    if counted[-1]:
        window = recent_score(periods, sum(steps))
        return window.score if window else None
    window = recent_score(periods, sum(steps), _SUMMARIES_IN_A_SCORE, fewest=1)
    return window.score.model_copy(update={"unit": "summaries"}) if window else None
