"""Tells the user of large observations in a behavior that trains without `normalize`."""

import logging

from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import DecisionSteps
from envbridge_server.observation_sizes import ObservationSizes

log = logging.getLogger(__name__)

_FIRST_DECISIONS = 200  # all of these are looked at before anything is said
_SAMPLE_EVERY = 61  # messages, from then on; a prime, so as not to fall in step with episodes


class SizeCheck:
    """Says what `doctor` would, once."""

    def __init__(self, behavior: str, spec: BehaviorSpec) -> None:
        self._behavior = behavior
        self._sensors = [ObservationSizes(*each) for each in enumerate(spec.observation_specs)]
        self._decisions = self._to_skip = 0
        self._said = False

    def look(self, steps: DecisionSteps) -> None:
        self._to_skip -= 1
        if self._to_skip > 0 or self._said:
            return
        for sizes, batch in zip(self._sensors, steps.compact_obs, strict=True):
            sizes.add(batch)
        self._decisions += len(steps)
        if self._decisions >= _FIRST_DECISIONS:
            self._to_skip = _SAMPLE_EVERY
            for complaint in filter(None, (sizes.complaint() for sizes in self._sensors)):
                log.warning("%s: %s %s", self._behavior, *complaint)
                self._said = True
