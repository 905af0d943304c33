import json

import pytest

from tests.integration.commands import against


@pytest.fixture
def command(capsys):
    """Runs a command against `game(port)`. Gives its exit status, its JSON and its log."""

    def run(game, *arguments, seed=3):
        capsys.readouterr()
        status, result = against(game, *arguments, "--json", "--seed", seed)
        out, err = capsys.readouterr()
        assert status == 2 or not isinstance(result, Exception), result
        return status, json.loads(out or "null"), err

    return run
