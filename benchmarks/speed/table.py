"""Medians over seeds, as Markdown."""

from collections.abc import Mapping, Sequence
from statistics import median

from benchmarks.speed.result import Result
from benchmarks.speed.scenes import SCENES

OURS = "envbridge"

Results = Mapping[str, Mapping[str, Sequence[Result]]]  # by scene, then by trainer


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def middle(runs: Sequence[Result], figure: str) -> float | None:
    values = [value for run in runs if (value := getattr(run, figure)) is not None]
    return median(values) if values else None


def comparison(results: Results) -> str:
    header = ["Scene", "Trainer", "Steps/s", "Score", "Longest wait, ms", "Peak memory, MB"]
    rows = [
        [
            scene,
            trainer,
            _cell(runs, trainers[OURS], "steps_per_second", ",.0f"),
            _text(middle(runs, "score"), ".2f"),
            _cell(runs, trainers[OURS], "longest_wait_ms", ",.0f"),
            _cell(runs, trainers[OURS], "peak_megabytes", ",.0f"),
        ]
        for scene, trainers in results.items()
        for trainer, runs in trainers.items()
    ]
    return f"{markdown(header, rows)}\n\nIn brackets: {OURS}'s figure divided by that one."


def work(results: Results, ceilings: Mapping[str, float]) -> str:
    """The config implies one update for each full buffer."""
    header = ["Scene", "Steps", "Gradient steps", "Implied", "Samples", "Implied"]
    header += ["Updates behind", "Ceiling, steps/s", "Share reached"]
    rows = []
    for scene, trainers in results.items():
        runs, settings = trainers[OURS], SCENES[scene].config["hyperparameters"]
        buffer, epochs = settings["buffer_size"], settings["num_epoch"]
        typical = sorted(runs, key=lambda run: run.steps)[len(runs) // 2]
        updates, samples = typical.steps // buffer, typical.samples
        rows.append(
            [
                scene,
                f"{typical.steps:,}",
                _text(typical.gradient_steps, ",.0f"),
                f"{updates * epochs * (buffer // settings['batch_size']):,}",
                _text(samples, ",.0f"),
                f"{updates * epochs * buffer:,}",
                _text(None if samples is None else updates - samples / (epochs * buffer), ".2f"),
                f"{ceilings[scene]:,.0f}",
                f"{median(run.steps_per_second for run in runs) / ceilings[scene]:.0%}",
            ]
        )
    return markdown(header, rows)


def _cell(runs: Sequence[Result], ours: Sequence[Result], figure: str, style: str) -> str:
    value, our_value = middle(runs, figure), middle(ours, figure)
    if runs is ours or not value or our_value is None:
        return _text(value, style)
    return f"{value:{style}} ({our_value / value:.3g}x)"


def _text(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
