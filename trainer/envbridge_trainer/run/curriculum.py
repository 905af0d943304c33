"""Which lesson each environment parameter is in, and when it moves on."""

import logging
import math
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from unicodedata import normalize

from envbridge_protos.side_channels import EnvironmentParametersChannel, SideChannelManager
from envbridge_trainer.settings import ConfigError, ParameterSettings
from envbridge_trainer.settings.errors import SettingError, nearest, quoted
from envbridge_trainer.settings.parameters import (
    CompletionCriteria,
    ConstantSampler,
    GaussianSampler,
    MultiRangeUniformSampler,
    SamplerParameters,
    UniformSampler,
)
from envbridge_trainer.settings.values import to_float32

log = logging.getLogger(__name__)

# A game's behaviors seldom all appear in its first message. One counts as absent after this many
# checks, or once another has done this share of its max_steps.
_CHECKS_UNTIL_ABSENT = 200
_PROGRESS_UNTIL_ABSENT = 0.05


class Advance(NamedTuple):
    """The parameters that began a new lesson, and whether the games must reset for it."""

    parameters: tuple[str, ...]
    reset: bool


class Curriculum:
    """Follows ML-Agents' rules. `lessons` restores the lesson numbers of an earlier run."""

    def __init__(
        self,
        parameters: Mapping[str, ParameterSettings],
        seed: int,
        lessons: Mapping[str, int] | None = None,
    ) -> None:
        self._curricula = {name: parameter.curriculum for name, parameter in parameters.items()}
        # The config may have lost lessons since the earlier run.
        self._lessons = {
            name: max(0, min((lessons or {}).get(name, 0), len(curriculum) - 1))
            for name, curriculum in self._curricula.items()
        }
        self._samplers = _seeded_samplers(parameters, seed)
        self._returns = _return_windows(parameters)
        self._means: dict[str, float] = {}
        self._smoothed = dict.fromkeys(parameters, 0.0)
        self._overrides: dict[str, float] = {}
        self._checks = 0
        self._reported_absent: set[tuple[str, bool]] = set()  # behavior, and if a lesson waits now

    @property
    def lessons(self) -> dict[str, int]:
        return dict(self._lessons)

    @property
    def overrides(self) -> dict[str, float]:
        return dict(self._overrides)

    def lesson_name(self, parameter: str) -> str:
        return self._curricula[parameter][self._lessons[parameter]].name

    def record(self, behavior: str, returns: Sequence[float]) -> None:
        """Takes the undiscounted returns of episodes that have just ended."""
        behavior = _composed(behavior)
        window = self._returns.get(behavior)
        if window is not None and len(returns):
            window.extend(map(float, returns))
            self._means[behavior] = sum(window) / len(window)

    def advance(self, progress: Mapping[str, float]) -> Advance | None:
        """Ends the lessons whose criteria are met. `progress` is each behavior's step/max_steps."""
        progress = {_composed(behavior): share for behavior, share in progress.items()}
        self._report_absent(progress)
        moved, reset = [], False
        for name, curriculum in self._curricula.items():
            index = self._lessons[name]
            criteria = curriculum[index].completion_criteria
            if criteria is None or index == len(curriculum) - 1 or name in self._overrides:
                continue
            if self._measure(name, criteria, progress) > criteria.threshold:
                self._lessons[name] += 1
                moved.append(name)
                reset |= criteria.require_reset
        if not moved:
            return None
        self._means.clear()
        for window in self._returns.values():
            window.clear()
        return Advance(tuple(moved), reset)

    def override(self, name: str, value: float) -> None:
        """Pins a parameter, whether the config has it or not. Its lessons stop moving."""
        try:
            self._overrides[name] = to_float32(value)
        except SettingError as error:
            raise ConfigError(f"The parameter {quoted(name)}: {error}") from None

    def side_channel(self) -> bytes:
        """All current parameters, as a game reads them."""
        channel = EnvironmentParametersChannel()
        for name, index in self._lessons.items():
            if name not in self._overrides:
                _send(channel, name, self._samplers[name][index])
        for name, value in self._overrides.items():
            channel.set_float_parameter(name, value)
        return bytes(SideChannelManager([channel]).generate_side_channel_messages())

    def _report_absent(self, progress: Mapping[str, float]) -> None:
        """Warns of a later lesson's behavior at once, and again when that lesson begins."""
        for behavior in {name for name, _ in self._reported_absent if name in progress}:
            self._reported_absent -= {(behavior, True), (behavior, False)}
            log.info("The behavior %s has appeared, so its lessons can end.", quoted(behavior))
        if not progress or self._returns.keys() <= progress.keys():
            return
        self._checks += 1
        if self._checks < _CHECKS_UNTIL_ABSENT and max(progress.values()) < _PROGRESS_UNTIL_ABSENT:
            return
        for name, curriculum in self._curricula.items():
            ahead = () if name in self._overrides else curriculum[self._lessons[name] : -1]
            for index, lesson in enumerate(ahead):
                assert lesson.completion_criteria is not None
                behavior, waits_now = _composed(lesson.completion_criteria.behavior), index == 0
                reported = {(behavior, True), (behavior, waits_now)} & self._reported_absent
                if behavior in progress or reported:
                    continue
                self._reported_absent.add((behavior, waits_now))
                match = nearest(behavior, progress)
                log.warning(
                    "Lesson %s of %s cannot end until the behavior %s appears. So far the game has "
                    "only %s. Unless it comes later, correct completion_criteria.behavior.%s",
                    *map(quoted, (lesson.name, name, behavior)),
                    ", ".join(map(quoted, progress)),
                    f" Did you mean {quoted(match)}?" if match else "",
                )

    def _measure(
        self, name: str, criteria: CompletionCriteria, progress: Mapping[str, float]
    ) -> float:
        """What the threshold is compared with; minus infinity while it is too soon to tell."""
        behavior = _composed(criteria.behavior)
        if len(self._returns[behavior]) < criteria.min_lesson_length:
            return -math.inf
        if criteria.measure == "progress":
            return progress.get(behavior, -math.inf)
        mean = self._means.get(behavior, math.nan)
        if not math.isfinite(mean):
            return -math.inf
        if criteria.signal_smoothing:
            mean = self._smoothed[name] = 0.25 * self._smoothed[name] + 0.75 * mean
        return mean


def _composed(behavior: str) -> str:
    """An accent may be stored as part of its letter or after it, and looks the same either way."""
    return normalize("NFC", behavior)


def _seeded_samplers(
    parameters: Mapping[str, ParameterSettings], seed: int
) -> dict[str, list[SamplerParameters]]:
    """Lessons without a seed count up from the run's, in the config's order."""
    samplers: dict[str, list[SamplerParameters]] = {name: [] for name in parameters}
    for name, parameter in parameters.items():
        for lesson in parameter.curriculum:
            sampler = lesson.value.sampler_parameters
            if sampler.seed == -1:
                sampler = sampler.model_copy(update={"seed": seed % 2**31})
                seed += 1
            samplers[name].append(sampler)
    return samplers


def _return_windows(parameters: Mapping[str, ParameterSettings]) -> dict[str, deque[float]]:
    """Each behavior keeps as many returns as the longest min_lesson_length that names it."""
    lengths: dict[str, int] = {}
    for parameter in parameters.values():
        for lesson in parameter.curriculum:
            if criteria := lesson.completion_criteria:
                behavior = _composed(criteria.behavior)
                lengths[behavior] = max(lengths.get(behavior, 1), criteria.min_lesson_length)
    return {name: deque(maxlen=min(length, sys.maxsize)) for name, length in lengths.items()}


def _send(channel: EnvironmentParametersChannel, name: str, sampler: SamplerParameters) -> None:
    match sampler:
        case ConstantSampler(value=value):
            channel.set_float_parameter(name, value)
        case UniformSampler(min_value=low, max_value=high):
            channel.set_uniform_sampler_parameters(name, low, high, sampler.seed)
        case GaussianSampler(mean=mean, st_dev=deviation):
            channel.set_gaussian_sampler_parameters(name, mean, deviation, sampler.seed)
        case MultiRangeUniformSampler(intervals=intervals):
            pairs = [(low, high) for low, high in intervals]
            channel.set_multirangeuniform_sampler_parameters(name, pairs, sampler.seed)
