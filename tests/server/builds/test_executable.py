import sys

import pytest

from envbridge_protos.errors import EnvbridgeError
from envbridge_server.builds import find_executable


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch(mode=0o755)


@pytest.mark.parametrize(
    ("platform", "given", "found", "others"),
    [
        ("linux", "Game", "Game.x86_64", ["Game.x86", "Game"]),
        ("linux", "Game.x86", "Game.x86", ["Game.x86_64"]),
        ("linux", " Game.exe ", "Game.x86_64", ["Game.exe"]),
        ("linux", "run.sh", "run.sh", []),
        ("linux", "my.apps/v1.exe.d/Game 1.2", "my.apps/v1.exe.d/Game 1.2.x86_64", []),
        ("linux", "Builds\\[new]\\Game", "Builds/[new]/Game.x86_64", []),
        ("darwin", "Game", "Game.app/Contents/MacOS/Game", ["Game.app/Contents/MacOS/A"]),
        ("darwin", "G.app/", "G.app/Contents/MacOS/P", ["G.app/Contents/MacOS/.DS_Store"]),
        ("darwin", "G.app/Contents/MacOS/P", "G.app/Contents/MacOS/P", []),
        ("win32", "Game", "Game.exe", ["Game/Other.exe"]),
        ("win32", "Game", "Game/Walk.exe", ["Game/UnityCrashHandler64.exe", "Game/A.dll"]),
        ("win32", "run.bat", "run.bat", []),
    ],
)
def test_finds_the_executable(tmp_path, monkeypatch, platform, given, found, others):
    make(tmp_path, found, *others)
    monkeypatch.chdir(tmp_path)
    assert find_executable(given, platform=platform) == tmp_path / found


@pytest.mark.parametrize(
    ("given", "present", "advice"),
    [
        ("Game", [], "path of the game's executable"),
        ("Game.exe", ["Game.exe"], "Game.exe is for Windows"),
        ("Gmae", ["Game.x86_64"], "Did you mean .*Game.x86_64"),
        ("Build", ["Build/Game.x86_64"], "Did you mean .*Game.x86_64"),
    ],
)
def test_a_missing_build_gets_advice(tmp_path, given, present, advice):
    make(tmp_path, *present)
    with pytest.raises(EnvbridgeError, match=advice):
        find_executable(tmp_path / given, platform="linux")


@pytest.mark.parametrize("path", ["", " ", "a\0b", "x" * 5000, "~nobody-at-all/Game", "/"])
def test_a_senseless_path_is_a_plain_error(path):
    with pytest.raises(EnvbridgeError):
        find_executable(path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no execute permission")
def test_a_build_that_lost_its_permission_names_chmod(tmp_path):
    (tmp_path / "Game").touch(mode=0o644)
    with pytest.raises(EnvbridgeError, match=r"chmod \+x"):
        find_executable(tmp_path / "Game")
