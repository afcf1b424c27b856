import os

import pytest

from bridge.errors import InputError
from bridge.unity.player.builds import find_program

LINUX = ["Game.x86_64", "Game_Data/level0", "UnityPlayer.so"]
WINDOWS = ["Game.exe", "Game_Data/level0", "UnityCrashHandler64.exe", "Uninstall.exe"]
MAC = ["Game.app/Contents/MacOS/My Game", "Game.app/Contents/MacOS/.DS_Store", "Game.app/Contents/Info.plist"]


def lay_out(folder, files):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch(0o755)


@pytest.mark.parametrize(
    ("platform", "files", "given"),
    [
        *[("linux", LINUX, given) for given in ("", "Game", "Game.x86_64")],
        *[("win32", WINDOWS, given) for given in ("", "Game", "Game.exe")],
        *[("darwin", MAC, given) for given in ("", "Game", "Game.app", MAC[0])],
        ("linux", ["Game", "Game_Data/level0", "notes"], ""),
        ("linux", LINUX + WINDOWS + MAC, ""),
        ("darwin", ["Game.app/Contents/MacOS/Game", "Game.app/Contents/MacOS/helper"], "Game.app"),
    ],
)
def test_a_build_is_found_by_its_path_or_folder(tmp_path, platform, files, given):
    folder = tmp_path / "my.apps" / "b[1].exe é"
    lay_out(folder, files)
    assert find_program(folder / given, platform) == folder / files[0]


def test_a_bare_name_is_the_file_here_and_not_a_command(tmp_path, monkeypatch):
    lay_out(tmp_path, ["Game"])
    monkeypatch.chdir(tmp_path)
    assert find_program(type(tmp_path)("Game")).is_absolute()


@pytest.mark.parametrize(
    ("files", "given", "words"),
    [
        ([], "Game", "does not exist"),
        (["readme.txt"], "", "holds no Unity player"),
        (["A.x86_64", "B.x86_64"], "", "A.x86_64, B.x86_64"),
        (WINDOWS, "Game.exe", "built for Windows"),
        (MAC, "", "built for macOS"),
        (["ProjectSettings/ProjectVersion.txt"], "", "unity build"),
    ],
)
def test_what_is_not_a_build_for_this_system_is_bad_input(tmp_path, files, given, words):
    lay_out(tmp_path, files)
    with pytest.raises(InputError, match=words):
        find_program(tmp_path / given, "linux")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no execute bit")
def test_a_missing_execute_bit_gets_the_command_that_sets_it(tmp_path):
    (tmp_path / "Game.x86_64").touch(0o644)
    with pytest.raises(InputError, match="chmod"):
        find_program(tmp_path, "linux")
