"""Globs in arguments and profiles. We expand them ourselves, since Windows shells do not."""

import fnmatch
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

# Gets a folder that could not be listed, and why.
OnUnreadable = Callable[[Path, OSError], None]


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
                list_folder(folder, on_unreadable)
        matches = list(dict.fromkeys(deeper))
    return sorted(matches, key=natural_order)


def list_folder(folder: Path, on_unreadable: OnUnreadable | None = None, *, hidden: bool = False) -> list[Path]:
    """The entries of a folder, in natural order; none if it cannot be read."""
    try:
        entries = [entry for entry in folder.iterdir() if hidden or not entry.name.startswith(".")]
    except OSError as error:
        if on_unreadable:
            on_unreadable(folder, error)
        return []
    return sorted(entries, key=natural_order)


def folders_under(root: Path, on_unreadable: OnUnreadable | None = None, *, hidden: bool = False) -> Iterator[Path]:
    """`root` and every folder in it, each once. Links are followed last, so that a folder goes by its own name."""
    visited: set[str] = set()
    waiting = deque([root])
    while waiting:
        folder = waiting.popleft()
        if real_path(folder) in visited:
            continue
        visited.add(real_path(folder))
        yield folder
        for entry in filter(os.path.isdir, list_folder(folder, on_unreadable, hidden=hidden)):
            if not entry.is_symlink():
                waiting.appendleft(entry)
            elif not leads_back(entry):
                waiting.append(entry)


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
