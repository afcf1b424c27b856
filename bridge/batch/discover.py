"""Globs and folders, turned into the profiles and checkpoints that they hold."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bridge.convert.naming import has_fields
from bridge.errors import InputError
from bridge.files import decode_text, peek
from bridge.files.globs import expand_glob, is_glob, natural_order
from bridge.profile import is_profile
from bridge.sources.detect import recognize, recognize_run
from bridge.version import PRODUCER

MAX_DEPTH = 16
# What lies beside checkpoints, and so is caught by a wide glob.
_SIDE_FILES = re.compile(r"\.(csv|json|log|md|meta|npy|npz|pkl|png|py|tune_metadata|txt)$|tfevents", re.IGNORECASE)
# Tells a profile from the other YAML files in a run's folder.
_PROFILE_KEY = re.compile(r"^[\s{\"]*(source|models)\"?\s*:", re.MULTILINE)


def discover(path: Path, output: Path | None) -> list[Path]:
    """`[path]` for a file or a checkpoint's folder; for a glob or any other folder, what it holds, in natural order.

    A run's folder is one checkpoint where `output` is one file.
    """
    if is_glob(path):
        found = _search_all(expand_glob(path))
        if not found:
            raise InputError(f"No checkpoint or profile matches {path}. Check the pattern.", code="missing-file")
        return found
    if not os.path.isdir(path):  # noqa: PTH112 (never raises)
        return [path]
    output_is_one_file = output is not None and output.suffix.lower() == ".onnx" and not has_fields(output)
    if output_is_one_file and recognize_run(path):
        return [path]
    found = _search_all([path])
    if output_is_one_file and len(found) > 1 and not any(map(is_profile, found)):
        # A trainer's exports cannot all be one file, but the run that they belong to can.
        runs = list(_search(path, by_signs=True))
        found = runs if len(runs) == 1 else found
    if found in ([], [path]) or (len(found) == 1 and recognize(path, by_signs=False)):
        return [path]
    return found


def real_path(path: Path) -> str:
    """The same text for every way to spell the path of one file."""
    return os.path.normcase(os.path.realpath(path))


def _search_all(paths: Sequence[Path]) -> list[Path]:
    """A trainer's own torch files count only where there is no profile and no other model; see `recognize`."""
    found: list[Path] = []
    for by_signs in (False, True):
        for path in paths:
            found.extend(_search(path, by_signs=by_signs))
        if found:
            break
    return found


def _search(path: Path, depth: int = 0, *, by_signs: bool) -> Iterator[Path]:
    """The profiles and checkpoints at or under `path`.

    A file that the user named, at depth 0, is taken unless it is plainly something else. One that is found in a folder
    is taken only if it is recognized.
    """
    named = depth == 0
    if is_profile(path):
        if named or _looks_like_profile(path):
            yield path
    elif not path.is_dir():
        if _is_our_model(path) or _SIDE_FILES.search(path.name):
            return
        if named or _converts_without_profile(path, by_signs=by_signs):
            yield path
    elif not any(path.glob("*.[zZ][iI][pP]")) and recognize(path, by_signs=by_signs):
        yield path  # But not a folder of one zip, which may have more tomorrow.
    elif depth < MAX_DEPTH and (named or not path.is_symlink()):
        for child in sorted(path.glob("[!.]*"), key=natural_order):
            yield from _search(child, depth + 1, by_signs=by_signs)


def _looks_like_profile(path: Path) -> bool:
    """skrl's settings have `models` too, beside `agent` and `trainer`."""
    text = decode_text(peek(path, 1 << 16))
    is_skrl = all(re.search(f"^{key}:", text, re.MULTILINE) for key in ("models", "agent", "trainer"))
    return bool(_PROFILE_KEY.search(text)) and not is_skrl


def _is_our_model(path: Path) -> bool:
    return path.suffix == ".onnx" and PRODUCER.encode() in peek(path)


def _converts_without_profile(path: Path, *, by_signs: bool) -> bool:
    if path.suffix.lower() == ".zip":  # Taken unseen, so that a damaged one is reported.
        return True
    framework = recognize(path, by_signs=by_signs)
    return framework is not None and framework.converts_bare
