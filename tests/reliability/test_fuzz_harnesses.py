"""The harnesses in fuzz/ stay in working order, with no need for atheris."""

import importlib
import random

import pytest

from fuzz import HARNESSES


@pytest.mark.parametrize("name", HARNESSES)
def test_seeds_are_taken_and_their_mutants_are_taken_or_refused(name):
    harness, chance = importlib.import_module(f"fuzz.{name}"), random.Random(0)
    results = []
    for seed in harness.seeds():
        assert harness.check(seed)
        for _ in range(25):
            at = chance.randrange(len(seed))
            results.append(harness.check(seed[:at] + chance.randbytes(1) + seed[at + 1 :]))
    assert not all(results)
