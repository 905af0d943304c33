"""The runs in Prometheus' text format."""

from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from envbridge_trainer.metrics.status import RunState, RunStatus

_OF_BEHAVIORS = (
    (GaugeMetricFamily, "step", "The step that training has reached."),
    (GaugeMetricFamily, "max_steps", "The step at which training ends."),
    (GaugeMetricFamily, "mean_reward", "The score: the mean return of the last episodes."),
    (GaugeMetricFamily, "score_margin", "Half of the score's 95% interval."),
    (GaugeMetricFamily, "elo", "The rating in self-play, which then has no score."),
    (GaugeMetricFamily, "elo_margin", "Half of the rating's 95% interval."),
    (GaugeMetricFamily, "steps_per_second", "Over the last seconds."),
    (GaugeMetricFamily, "lag", "The mean age of the last update's experience, in updates."),
    (GaugeMetricFamily, "checkpoint_step", "Of the last checkpoint saved, or the one served."),
    (CounterMetricFamily, "episodes", "Episodes that have ended."),
    (CounterMetricFamily, "updates", "Updates of the policy."),
    (CounterMetricFamily, "dropped_steps", "Experience that a real-time run did not learn from."),
)


def exposition(runs: Sequence[RunStatus]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_RunsCollector(runs))
    return generate_latest(registry)


class _RunsCollector(Collector):
    def __init__(self, runs: Sequence[RunStatus]) -> None:
        self._runs = runs

    def collect(self) -> Iterator[Metric]:
        yield from self._of_runs()
        behaviors = [(run.run_id, each) for run in self._runs for each in run.behaviors]
        for kind, field, meaning in _OF_BEHAVIORS:
            family = kind(f"envbridge_{field}", meaning, labels=("run", "behavior"))
            for run_id, behavior in behaviors:
                if (value := getattr(behavior, field)) is not None:
                    family.add_metric((run_id, behavior.name), value)
            yield family

    def _of_runs(self) -> Iterator[Metric]:
        states = GaugeMetricFamily("envbridge_run_state", "1 if so.", labels=("run", "state"))
        games = GaugeMetricFamily("envbridge_games", "Connected now.", labels=("run",))
        restarts = CounterMetricFamily("envbridge_restarts", "After a crash.", labels=("run",))
        shares = GaugeMetricFamily("envbridge_time_share", "From 0 to 1.", labels=("run", "part"))
        for run in self._runs:
            for state in RunState:
                states.add_metric((run.run_id, state.value), int(run.state is state))
            games.add_metric((run.run_id,), run.connected_games)
            restarts.add_metric((run.run_id,), run.restarts)
            for part, share in run.shares:
                shares.add_metric((run.run_id, part), share)
        yield from (states, games, restarts, shares)
