"""Trains one trial after another on the same games."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.metrics.scores import pooled
from envbridge_trainer.metrics.statistics import ELO_TAG, Summary
from envbridge_trainer.metrics.status import RunState
from envbridge_trainer.run.opening import open_run
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.run.run import Run
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.tuning.configs import SUMMARIES

# Gets a behavior, its summary's number from 1 and its score so far. True ends the trial.
Pruner = Callable[[str, int, float], bool]


class Interrupted(Exception):
    """The user has stopped the search."""


class TrialResult(NamedTuple):
    scores: dict[str, float]  # by behavior; without those that finished no episode
    recipes: dict[str, dict[str, Any] | None]  # what `trainer_type: auto` chose for each
    pruned: bool


class Trials:
    """`settings` say how games are launched and where results go. `options` has the games."""

    def __init__(self, settings: RunSettings, options: RunOptions) -> None:
        self.current: Run | None = None
        self.page = ""
        self._settings, self._options = settings, options
        self._stopped = False

    def stop(self) -> None:
        """A signal handler may call it."""
        self._stopped = True
        if self.current:
            self.current.stop()

    def train(self, name: str, wanted: RunSettings, seed: int, prunes: Pruner) -> TrialResult:
        """Its run is `<the search's id>/<name>`."""
        run = open_run(self._placed(name, wanted, seed), {}, self._options)
        periods: dict[str, list[Summary]] = defaultdict(list)
        pruned, rivals = False, list[str]()

        def follow(summary: Summary) -> None:
            nonlocal pruned
            own = periods[summary.behavior]
            if ELO_TAG in summary.scalars:
                rivals.append(summary.behavior)
                run.stop(reason="tune ended it, since its agents play against each other.")
            elif summary.training and summary.score is not None:
                own.append(summary.without_histograms())
                number = summary.step // run.settings.behavior(summary.behavior).summary_freq
                if number < SUMMARIES and prunes(summary.behavior, number, _score(own)):
                    pruned = True
                    run.stop(reason="tune ended it early, since it was behind other trials.")

        with run:
            run.page, self.current = self.page, run
            run.on_summary(follow)
            try:
                state = RunState.STOPPED if self._stopped else run.play()
            finally:
                self.current = None
        if rivals:
            raise EnvbridgeError(
                f"The agents of {rivals[0]} play against each other, so no score can rank its "
                "trials. Tune against a scripted opponent."
            )
        if state is RunState.STOPPED and (self._stopped or not pruned):
            raise Interrupted
        infos = [each.info for each in run.folder.stored_checkpoints()]
        if not infos:
            raise EnvbridgeError(f"{run.folder.path} has no checkpoint. Raise --steps.")
        scores = {behavior: _score(own) for behavior, own in periods.items() if own}
        return TrialResult(scores, {i.behavior: i.progress.get("recipe") for i in infos}, pruned)

    def _placed(self, name: str, wanted: RunSettings, seed: int) -> RunSettings:
        own = self._settings
        changes = {
            "behaviors": wanted.behaviors,
            "default_settings": wanted.default_settings,
            "env_settings": own.env_settings.model_copy(update={"seed": seed % 2**31}),
        }
        run_id = f"{own.checkpoint_settings.run_id}/{name}"
        placed = own.model_copy(update=changes)
        return placed.with_checkpoints(run_id=run_id, resume=False, resume_from=None, force=True)


def _score(summaries: list[Summary]) -> float:
    """Of the second half so far, which favors settings that learn soon and then stay there."""
    late = [each for each in summaries if each.step > summaries[-1].step / 2]
    return pooled(each.returns for each in late).mean
