"""Globs in arguments and profiles. We expand them ourselves, since Windows shells do not."""

import os
import re
from pathlib import Path

from bridge.errors import InputError


def is_glob(path: Path) -> bool:
    """Whether `path` is a pattern. A file that really has such a name is not."""
    return not os.path.lexists(path) and any(mark in str(path) for mark in "*?[")


def expand_glob(pattern: Path) -> list[Path]:
    """What `pattern` matches, in natural order. Hidden files and folders match only where the pattern spells a dot."""
    # The folders that exist are taken as they are, so a bracket in their names is no pattern.
    base = next((parent for parent in pattern.parents if os.path.isdir(parent)), Path())  # noqa: PTH112 (never raises)
    try:
        parts = []
        for part in pattern.relative_to(base).parts:
            # As in a shell, `**` inside a name means `*`. pathlib refuses it before Python 3.13.
            parts.append(part if part == "**" else re.sub(r"\*+", "*", part))
        matches = list(base.glob("/".join(parts)))
    except (ValueError, NotImplementedError) as error:
        raise InputError(f"{pattern} is not a usable glob ({error}). Correct it.") from error
    if not _has_hidden_part(pattern, base):
        matches = [match for match in matches if not _has_hidden_part(match, base)]
    return sorted(matches, key=natural_order)


def natural_order(path: Path) -> list[str]:
    """A sort key that puts checkpoint_9 before checkpoint_10."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in path.parts]


def _has_hidden_part(path: Path, base: Path) -> bool:
    return any(part.startswith(".") for part in path.relative_to(base).parts)
