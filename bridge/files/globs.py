"""Searching folders, and expanding the globs in arguments and profiles, which Windows shells do not."""

import fnmatch
import itertools
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

# Gets a folder that could not be listed, and why.
OnUnreadable = Callable[[Path, OSError], None]
# Systems keep these at the top of a volume, and let no user read them.
_SYSTEM_FOLDERS = ("lost+found", "System Volume Information", "$RECYCLE.BIN")


def is_glob(path: Path) -> bool:
    """Whether `path` is a pattern. A file that really has such a name is not."""
    return not os.path.lexists(path) and _has_wildcard(str(path))


def expand_glob(pattern: Path, on_unreadable: OnUnreadable | None = None) -> list[Path]:
    """What `pattern` matches, in natural order. Hidden files and folders match only where the pattern spells a dot."""
    # The folders that exist are taken as they are, so a bracket in their names is no pattern.
    base = next((parent for parent in pattern.parents if os.path.isdir(parent)), Path())  # noqa: PTH112 (never raises)
    parts = pattern.parts[len(base.parts) :]
    hidden = any(part.startswith(".") for part in parts)
    matches = [base]
    for part in parts:
        deeper: list[Path] = []
        for folder in filter(os.path.isdir, matches):
            if part == "**":
                deeper += folders_under(folder, on_unreadable, hidden=hidden)
            elif _has_wildcard(part):
                entries = list_folder(folder, on_unreadable, hidden=hidden)
                deeper += [entry for entry in entries if fnmatch.fnmatch(entry.name, part)]
            elif os.path.lexists(folder / part):
                deeper.append(folder / part)
            elif not os.access(folder, os.X_OK):
                list_folder(folder, on_unreadable)  # Only to report why it cannot be entered.
        matches = list(dict.fromkeys(deeper))
    return sorted(matches, key=natural_order)


def list_folder(folder: Path, on_unreadable: OnUnreadable | None = None, *, hidden: bool = False) -> list[Path]:
    """The entries of a folder, in natural order; none if it cannot be read."""
    try:
        entries = [entry for entry in folder.iterdir() if hidden or not entry.name.startswith(".")]
    except OSError as error:
        if on_unreadable and folder.name not in _SYSTEM_FOLDERS:
            on_unreadable(folder, error)
        return []
    return sorted(entries, key=natural_order)


def folders_under(
    root: Path,
    on_unreadable: OnUnreadable | None = None,
    *,
    hidden: bool = False,
    leave_out: Callable[[Path], bool] | None = None,
) -> Iterator[Path]:
    """`root` and every folder in it, each once. Links are followed last, so that a folder goes by its own name.

    A folder for which `leave_out` is true is not entered.
    """
    visited: set[str] = set()
    waiting = deque([root])
    while waiting:
        folder = waiting.popleft()
        identity = real_path(folder)
        if identity in visited:
            continue
        visited.add(identity)
        yield folder
        for entry in filter(os.path.isdir, list_folder(folder, on_unreadable, hidden=hidden)):
            if leave_out and leave_out(entry):
                continue
            if not entry.is_symlink():
                waiting.appendleft(entry)
            elif not leads_back(entry):
                waiting.append(entry)


def files_under(
    root: Path, on_unreadable: OnUnreadable | None = None, *, leave_out: Callable[[Path], bool] | None = None
) -> list[Path]:
    """The files in the `folders_under` a root, in natural order. A broken link counts as a file."""
    files: list[Path] = []
    for folder in folders_under(root, on_unreadable, leave_out=leave_out):
        files += itertools.filterfalse(os.path.isdir, list_folder(folder))
    return sorted(files, key=natural_order)


def models_under(root: Path, on_unreadable: OnUnreadable | None = None) -> list[Path]:
    """The ONNX files in a folder and in those under it, in natural order."""
    files = files_under(root, on_unreadable, leave_out=_is_unity_cache)
    return [file for file in files if file.suffix.lower() == ".onnx"]


def _is_unity_cache(folder: Path) -> bool:
    """A Unity project's Library holds the packages' own test models."""
    return folder.name in ("Library", "Temp") and os.path.isdir(folder.with_name("Assets"))  # noqa: PTH112


def leads_back(link: Path) -> bool:
    """Whether a link leads to a folder that holds it."""
    return Path(real_path(link.parent)).is_relative_to(real_path(link))


def real_path(path: Path) -> str:
    """The same text for every way to spell the path of one file."""
    return os.path.normcase(os.path.realpath(path))


def natural_order(path: Path) -> list[str]:
    """A sort key that puts checkpoint_9 before checkpoint_10."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in path.parts]


def _has_wildcard(text: str) -> bool:
    return any(mark in text for mark in "*?[")
