"""From what the user calls a build to the program to start.

mlagents-envs drops `.app` and `.exe` anywhere in a path and then treats it as a glob, so we look for ourselves.
"""

import os
import sys
from pathlib import Path

from bridge.errors import InputError
from bridge.files import peek
from bridge.unity import simulated

_SYSTEMS = {".x86_64": "Linux", ".x86": "Linux", ".app": "macOS", ".exe": "Windows"}


def player_command(build: str) -> list[str]:
    """The command that starts a build, or the simulated player."""
    if simulated.is_named_by(build):
        return simulated.command()
    return [str(find_program(Path(build)))]


def looks_like_build(path: Path) -> bool:
    """Whether a path is meant as a build: a folder, or a file that is named as a player or its start script is."""
    if path.suffix.lower() in (*_SYSTEMS, ".sh", ".bat", ".cmd", ""):
        return True
    if peek(path, 2) == b"#!" and os.access(path, os.X_OK):
        return True
    return os.path.isdir(path) or os.path.isdir(f"{path}_Data")  # noqa: PTH112 (never raises)


def find_program(build: Path, platform: str = sys.platform) -> Path:
    """`build` is the player's program, with or without its suffix, a macOS bundle, or the folder that holds either."""
    system = {"darwin": "macOS", "win32": "Windows"}.get(platform, "Linux")
    try:
        path = _program_among(build, _candidates(build.absolute()), system)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the build {build}: {error}. Check the path.", code="bad-build") from error
    if system != "Windows" and not os.access(path, os.X_OK):
        raise InputError(
            f'{path} is not marked as a program; unzipping often drops the mark. Run: chmod +x "{path}"',
            code="bad-build",
        )
    return path


def holds_player(path: Path) -> bool:
    """Whether `path` is a player for any system, or names one as `find_program` takes it."""
    try:
        return any(map(_is_player, _candidates(path)))
    except (InputError, OSError, ValueError):
        return False


def find_any_program(build: Path) -> tuple[Path, str]:
    """The program of a build that `holds_player`, and the system that it is for, which need not be this one."""
    candidates = _candidates(build)
    system = _SYSTEMS.get(candidates[0].suffix.lower(), "Linux")
    return _program_among(build, candidates, system), system


def is_il2cpp(program: Path) -> bool:
    """Whether a player was built with IL2CPP, which puts the game's code into a native library."""
    for folder in (program.parent, program.parent.parent / "Frameworks"):
        if any((folder / f"GameAssembly{suffix}").is_file() for suffix in (".so", ".dll", ".dylib")):
            return True
    return False


def _program_among(build: Path, candidates: list[Path], system: str) -> Path:
    """The one of `candidates` that is for `system` or, if that is a macOS bundle, the program in it."""
    chosen = _choose(build, candidates, system)
    if chosen.is_dir():
        return _choose(build, _programs_in_bundle(chosen), system)
    return chosen


def _programs_in_bundle(bundle: Path) -> list[Path]:
    files = [file for file in sorted((bundle / "Contents" / "MacOS").glob("*")) if file.is_file()]
    named_after_bundle = [file for file in files if file.name == bundle.stem]
    return named_after_bundle or [file for file in files if not file.name.startswith(".")]


def _candidates(path: Path) -> list[Path]:
    if path.is_file() or (path / "Contents" / "MacOS").is_dir():
        return [path]
    beside = [Path(f"{path}{suffix}") for suffix in _SYSTEMS if Path(f"{path}{suffix}").exists()]
    if not beside and not path.exists():
        raise InputError(
            f"The build {path} does not exist. Give the player's program or its folder, or `simulated`.",
            code="missing-file",
        )
    return beside or [child for child in sorted(path.iterdir()) if _is_player(child)]


def _is_player(path: Path) -> bool:
    if path.name.startswith(("UnityCrashHandler", ".")):
        return False
    # A Linux player may have any name, but its data folder is named after it.
    return path.suffix.lower() in _SYSTEMS or (path.is_file() and Path(f"{path}_Data").is_dir())


def _choose(build: Path, candidates: list[Path], system: str) -> Path:
    native = [path for path in candidates if _SYSTEMS.get(path.suffix.lower(), system) == system]
    with_data = [path for path in native if path.with_name(f"{path.stem}_Data").is_dir()]
    chosen = with_data or native
    if len(chosen) == 1:
        return chosen[0]
    if chosen:
        problem = f"holds several players: {', '.join(path.name for path in chosen)}. Name one of them."
    elif candidates:
        other = _SYSTEMS[candidates[0].suffix.lower()]
        problem = f"is built for {other}, and this is {system}. Build the player for {system}, or validate on {other}."
    elif (build / "ProjectSettings").is_dir():
        problem = (
            "is a Unity project, not a build. Run `mlagents-bridge unity build` on it first, or play in the Editor."
        )
    else:
        problem = "holds no Unity player (.x86_64, .app or .exe). Give the folder that Unity built into."
    raise InputError(f"{build} {problem}", code="bad-build")
