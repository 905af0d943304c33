"""Fuzzes one parser with atheris (pip install atheris). Other flags go to libFuzzer.

An input that fails is saved as crash-HASH. Give that file in place of the flags to run it again.
"""

import argparse
import importlib
import logging
import sys
import tempfile
from pathlib import Path

import atheris

from fuzz import HARNESSES

_OURS = ["envbridge_protos", "envbridge_client"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__, add_help=False)
    parser.add_argument("--help", action="help")  # -h would swallow libFuzzer's -handle_…
    parser.add_argument("harness", choices=HARNESSES)
    parser.add_argument("--seconds", type=int, default=60)
    args, rest = parser.parse_known_args()
    logging.disable()
    with atheris.instrument_imports(include=_OURS):
        harness = importlib.import_module(f"fuzz.{args.harness}")

    def test_one_input(data: bytes) -> None:
        harness.check(data)

    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(harness.seeds()):
            Path(corpus, f"seed-{number}").write_bytes(seed)
        inputs = [] if any(not each.startswith("-") for each in rest) else [corpus]
        flags = [f"-max_total_time={args.seconds}", "-timeout=20", "-rss_limit_mb=1024"]
        atheris.Setup([sys.argv[0], *flags, *rest, *inputs], test_one_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
