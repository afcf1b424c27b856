"""Finding the Unity Editor for a project."""

import os
import re
import sys
from pathlib import Path

from bridge.errors import InputError
from bridge.files import read_json, read_text
from bridge.files.globs import list_folder

# The program, from a version's folder, its Editor folder or its macOS bundle.
_PROGRAMS = (
    "Editor/Unity.exe",
    "Editor/Unity",
    "Unity.app/Contents/MacOS/Unity",
    "Contents/MacOS/Unity",
    "Unity.exe",
    "Unity",
)


def find_editor(project: Path, given: Path | None = None, platform: str = sys.platform) -> Path:
    """The Editor that was `given`, or else Unity Hub's copy of the project's own version.

    No other version is ever chosen, because opening a project in one rewrites it.
    """
    if given is not None:
        program = _program(given)
        if program:
            return program
        raise InputError(
            f"{given} is not a Unity Editor. Give --unity its program, its Unity.app, or its version's folder.",
            code="editor-not-found",
        )
    version = project_version(project)
    roots = hub_folders(platform)
    installed = _located_editors(platform)
    for root in roots:
        for folder in list_folder(root):
            program = _program(folder)
            if program:
                installed[folder.name] = program
    # On a Mac, Hub adds the processor to the folder's name when it has the Editor for both.
    for name in (version, f"{version}-arm64", f"{version}-x86_64"):
        if name in installed:
            return installed[name]
    others = f" Found only {', '.join(installed)}." if installed else ""
    raise InputError(
        f"{project} was saved by Unity {version}, which is not in {' or '.join(map(str, roots))}.{others} "
        "Install it with Unity Hub, or name an Editor with --unity.",
        code="editor-not-found",
    )


def project_version(project: Path) -> str:
    """The version of Unity that last saved the project."""
    file = project / "ProjectSettings" / "ProjectVersion.txt"
    if file.is_file():
        found = re.search(r"m_EditorVersion:[ \t]*([\w.]+)", read_text(file, 1 << 20))
        if found:
            return found[1]
    raise InputError(
        f"{file} does not give the project's Unity version. Open the project once, or name an Editor with --unity.",
        code="editor-not-found",
    )


def hub_folders(platform: str) -> list[Path]:
    """Where Unity Hub installs Editors: its default, and the place chosen in its preferences."""
    base = Path.home()
    if platform == "win32":
        base = Path(os.environ.get("PROGRAMFILES", "C:/Program Files"))
    elif platform == "darwin":
        base = Path("/Applications")
    folders = [base / "Unity" / "Hub" / "Editor"]
    chosen = _hub_setting("secondaryInstallPath.json", platform)
    if isinstance(chosen, str) and chosen:
        folders.append(Path(chosen))
    return folders


def _located_editors(platform: str) -> dict[str, Path]:
    """The Editors that the user has shown to Hub with Locate, by version."""
    listed = _hub_setting("editors-v2.json", platform)
    if not isinstance(listed, dict) or not isinstance(listed.get("data"), list):
        return {}
    editors = {}
    for entry in listed["data"]:
        match entry:
            case {"version": str(version), "location": str(location) | [str(location), *_]}:
                program = _program(Path(location))
                if program:
                    editors[version] = program
    return editors


def _hub_setting(name: str, platform: str) -> object:
    """The value in one of Hub's JSON files, or None if it cannot be read."""
    home = Path.home()
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    if platform == "win32":
        settings = Path(os.environ.get("APPDATA", home / "AppData" / "Roaming"))
    elif platform == "darwin":
        settings = home / "Library" / "Application Support"
    try:
        return read_json(settings / "UnityHub" / name, 1 << 20)
    except InputError:
        return None


def _program(path: Path) -> Path | None:
    """The Editor's program, if `path` is that or a folder around it."""
    for file in [path, *(path / program for program in _PROGRAMS)]:
        if os.path.isfile(file):  # noqa: PTH113 (never raises)
            return file.absolute()
    return None
