"""Whether a game has changed. Builds and demos are large, so sizes and times stand in for their contents."""

import os
from pathlib import Path

from bridge.errors import InputError
from bridge.files import link_chain
from bridge.files.globs import files_under, list_folder
from bridge.profile import Profile
from bridge.profile.model import EDITOR
from bridge.unity import simulated
from bridge.unity.game import is_game
from bridge.unity.player.builds import find_program

FileStamp = tuple[str, int, int, int]

# Beside the program: the engine, and with IL2CPP the game's own code.
_LIBRARIES = (".so", ".dll", ".dylib")


def uses_editor(profile: Profile) -> bool:
    """Whether the result comes from the Unity Editor, where the game may change without a sign."""
    if profile.validation and profile.validation.editor:
        return True
    return profile.behavior == Path(EDITOR)


def game_stamps(profile: Profile) -> list[FileStamp]:
    """The name, size and times of each file of the builds and demos that the profile plays or asks."""
    places: list[Path] = []
    validation = profile.validation
    if validation:
        places += map(Path, validation.demo)
        if validation.build and not simulated.is_named_by(validation.build):
            places += _parts_of_build(Path(validation.build))
    if profile.behavior and is_game(profile.behavior):
        places += _parts_of_build(profile.behavior)

    stamps = []
    for place in places:
        for file in _files_in(place):
            status = file.stat()
            # Copying and unpacking may keep a file's time of modification, but not its time of change.
            stamps.append((os.path.realpath(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return sorted(set(stamps))


def _parts_of_build(build: Path) -> list[Path]:
    """The files and folders of the player that `build` names, in any of the ways to name one."""
    try:
        found = find_program(build)
    except InputError:  # Playing it will say why.
        return []
    parts = [build]
    for program in link_chain(found):
        if program.parent.parts[-2:] == ("Contents", "MacOS"):
            parts.append(program.parents[2])
        parts += [program, program.with_name(f"{program.stem}_Data"), program.with_name(f"{program.name}_Data")]
        parts += [file for file in list_folder(program.parent) if file.suffix.lower() in _LIBRARIES]
    return parts


def _files_in(place: Path) -> list[Path]:
    # Players write their timers into the build.
    files = [place, *files_under(place, leave_out=lambda folder: folder.name == "Timers")]
    return list(filter(os.path.isfile, files))
