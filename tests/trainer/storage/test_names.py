from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.storage.names import file_stem, run_path


@pytest.mark.parametrize("name", ["3DBall", "My Behavior", "v1.2", "歩く人", "Über-Agent_2"])
def test_an_ordinary_name_is_kept_as_in_ml_agents(name):
    assert file_stem(name) == name


@pytest.mark.parametrize(
    ("name", "stem"),
    [
        ("../up", "%2E.%2Fup"),
        ("..", "%2E%2E"),
        ("a\\b", "a%5Cb"),
        ("C:", "C%3A"),
        ("\x1b[31m", "%1B[31m"),
        ("nul", "%6Eul"),
        ("run_logs", "%72un_logs"),
        ("ends ", "ends%20"),
    ],
)
def test_any_other_is_percent_encoded(name, stem):
    assert file_stem(name) == stem


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.text("a.%2E/\\ :歩\n", max_size=200) | st.text(), min_size=2, max_size=2, unique=True
    )
)
def test_every_name_gets_one_short_part_of_its_own(names):
    first, second = map(file_stem, names)
    assert first != second
    assert PurePosixPath(first).parts == PureWindowsPath(first).parts == (first,)
    assert first != ".."
    assert len(first.encode()) <= 120


@pytest.mark.parametrize("run_id", ["..", "a/../../b", "/tmp/x", "C:\\x", "..\\x", "", ".", "a\nb"])
def test_a_run_id_cannot_leave_the_results(run_id):
    with pytest.raises(EnvbridgeError, match="--results-dir"):
        run_path("results", run_id)


def test_a_run_id_may_name_a_subfolder():
    assert run_path("results", "walker/try 2") == Path("results", "walker", "try 2")
