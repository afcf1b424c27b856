"""Globs and folders, turned into the profiles and checkpoints that they hold."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from bridge.convert.naming import has_fields
from bridge.errors import InputError
from bridge.files import decode_text, peek
from bridge.profile import is_profile
from bridge.sources.detect import recognize, recognize_run
from bridge.version import PRODUCER

# What lies beside checkpoints, and so is caught by a wide glob.
_SIDE_FILES = re.compile(r"\.(csv|json|log|md|meta|npy|npz|pkl|png|py|tune_metadata|txt)$|tfevents", re.IGNORECASE)


def is_glob(path: Path) -> bool:
    return not os.path.lexists(path) and any(mark in str(path) for mark in "*?[")


def discover(path: Path, output: Path | None) -> list[Path]:
    """`[path]` for a file or a checkpoint's folder; for a glob or any other folder, what it holds, in natural order.

    A run's folder is one checkpoint where `output` is one file.
    """
    if is_glob(path):
        found = [inner for match in _matches(path) for inner in _inside(match, named=True)]
        if not found:
            raise InputError(f"No checkpoint or profile matches {path}. Check the pattern.", code="missing-file")
        return found
    if output and output.suffix.lower() == ".onnx" and not has_fields(output) and recognize_run(path):
        return [path]
    found = list(_inside(path, named=True)) if os.path.isdir(path) else []  # noqa: PTH112 (never raises)
    return [path] if not found or (len(found) == 1 and recognize(path)) else found


def _matches(pattern: Path) -> list[Path]:
    """The folders that exist are taken as they are, so a bracket in their names is no pattern."""
    base = next((parent for parent in pattern.parents if parent.is_dir()), Path())
    try:
        found = list(base.glob(str(pattern.relative_to(base))))
    except (ValueError, NotImplementedError) as error:
        raise InputError(f"{pattern} is not a usable glob ({error}). Correct it.") from error
    visible = [path for path in found if not any(part.startswith(".") for part in path.relative_to(base).parts)]
    return sorted(visible, key=_natural)


def _inside(path: Path, *, named: bool, depth: int = 0) -> Iterator[Path]:
    """A file that a glob `named` is taken unless it is plainly something else; in a folder, only if it is known."""
    if is_profile(path):
        if named or re.search(r"^[\s{\"]*(source|models)\"?\s*:", decode_text(peek(path, 1 << 16)), re.MULTILINE):
            yield path
    elif not path.is_dir():
        ours = path.suffix == ".onnx" and PRODUCER.encode() in peek(path)
        if not ours and not _SIDE_FILES.search(path.name) and (named or _converts_bare(path)):
            yield path
    elif not any(path.glob("*.[zZ][iI][pP]")) and recognize(path):  # A folder of one zip may have more tomorrow.
        yield path
    elif depth < 16 and (named or not path.is_symlink()):
        for child in sorted(path.glob("[!.]*"), key=_natural):
            yield from _inside(child, named=False, depth=depth + 1)


def _converts_bare(path: Path) -> bool:
    """A damaged zip is still reported. A plain torch file is left out, since it always needs a profile."""
    if path.suffix.lower() == ".zip":
        return True
    framework = recognize(path)
    return framework is not None and framework.converts_bare


def _natural(path: Path) -> list[str]:
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in path.parts]
