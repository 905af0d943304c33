"""Steps and seconds to each case's target: `python -m benchmarks.methods [--peer COMMAND]`."""

import argparse
import math
import statistics
import tempfile
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.harness import ENVBRIDGE, command, running
from benchmarks.methods.case import Case, Result

_MODULES = ("sac", "teams", "signals")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.methods", description=__doc__)
    parser.add_argument("--peer", type=command, metavar="COMMAND", help="such as mlagents-learn")
    parser.add_argument("--only", metavar="NAME", help="the cases whose names start with this")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--controls", action="store_true", help="also run without each method")
    args = parser.parse_args()
    every = [case for name in _MODULES for case in import_module(f"{__package__}.{name}").CASES]
    cases = [case for case in every if case.name.startswith(args.only or "")]
    if not cases:
        parser.error(f"--only matches none of: {', '.join(case.name for case in every)}")

    table = [["Case", "Steps", "Seconds"]]
    table[0] += ["Peer's steps", "Peer's seconds", "Ratio of steps"] if args.peer else []
    table[0] += ["Control", "Its steps"] if args.controls else []
    table.append(["---"] * len(table[0]))
    for case in cases:
        ours = _measure(case, "envbridge", ENVBRIDGE, case.config, args.seeds)
        row = [case.name, *_cells(ours)]
        if args.peer:
            theirs = _measure(case, "peer", args.peer, case.config, args.seeds)
            steps = _median(ours, "steps"), _median(theirs, "steps")
            row += [*_cells(theirs), "" if math.inf in steps else f"{steps[0] / steps[1]:.2f}"]
        if args.controls and case.control_config:
            control = _measure(case, "control", ENVBRIDGE, case.control_config, args.seeds)
            row += [case.control, _cells(control)[0]]
        table.append(row + [""] * (len(table[0]) - len(row)))
    print(f"\nMedians over seeds {', '.join(map(str, args.seeds))}:\n")
    print("\n".join(f"| {' | '.join(row)} |" for row in table))


def _measure(
    case: Case,
    label: str,
    trainer: Sequence[str],
    config: Callable[[Path], dict[str, Any]],
    seeds: Sequence[int],
) -> list[Result]:
    results = []
    for seed in seeds:
        with (
            tempfile.TemporaryDirectory() as folder,
            running(trainer, config(Path(folder)), seed) as run,
        ):
            result = case.play(run.port, seed)
        print(
            f"{case.name}, {label}, seed {seed}: {'reached' if result.reached else 'MISSED'}, "
            f"score {result.score:.3f}, {result.steps:,} steps, {result.seconds:.1f} s",
            flush=True,
        )
        results.append(result)
    return results


def _median(results: Sequence[Result], field: str) -> float:
    """A miss counts as never arriving."""
    return float(statistics.median(getattr(r, field) if r.reached else math.inf for r in results))


def _cells(results: Sequence[Result]) -> list[str]:
    steps, misses = _median(results, "steps"), [r for r in results if not r.reached]
    missed = f"missed {len(misses)} of {len(results)}"
    if steps == math.inf:
        score = statistics.median(r.score for r in misses)
        return [f"{missed} (score {score:.2f} after {max(r.steps for r in misses):,})", ""]
    note = f" ({missed})" if misses else ""
    return [f"{steps:,.0f}{note}", f"{_median(results, 'seconds'):.1f}"]


if __name__ == "__main__":
    main()
