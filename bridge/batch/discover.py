"""Globs and folders, turned into the profiles and checkpoints that they hold."""

import os
import re
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from bridge.batch.passed_over import PassedOver
from bridge.convert.naming import has_fields
from bridge.errors import InputError
from bridge.files import decode_text, is_converted, peek
from bridge.files.globs import expand_glob, is_glob, leads_back, list_folder, natural_order, real_path
from bridge.profile import is_profile
from bridge.profile.frameworks import Framework
from bridge.sources.detect import recognize, recognize_run

MAX_DEPTH = 16
# What lies beside checkpoints, and so is caught by a wide glob.
_SIDE_FILES = re.compile(r"\.(csv|json|log|md|meta|npy|npz|pkl|png|py|tune_metadata|txt)$|tfevents", re.IGNORECASE)
_WEIGHT_FILES = re.compile(r"\.(ckpt|cleanrl_model|h5|onnx|pt2?|pth|safetensors|tar|tar\.\w+|tgz)$", re.IGNORECASE)
_CHECKPOINT_FOLDER = re.compile(r"checkpoint[_-]\d+")
# Tells a profile from the other YAML files in a run's folder.
_PROFILE_KEY = re.compile(r"^[\s{\"]*(source|models)\"?\s*:", re.MULTILINE)


def discover(path: Path, output: Path | None, passed_over: PassedOver | None = None) -> list[Path]:
    """`[path]` for a file or a checkpoint's folder; for a glob or any other folder, what it holds, in natural order.

    A run's folder is one checkpoint where `output` is one file. `passed_over` gets what may be a model but is left out.
    """
    passed_over = passed_over or PassedOver()
    if is_glob(path):
        return _discover_matches(path, passed_over)
    if not os.path.isdir(path):  # noqa: PTH112 (never raises)
        return [path]
    output_is_one_file = output is not None and output.suffix.lower() == ".onnx" and not has_fields(output)
    return _discover_in_folder(path, passed_over, output_is_one_file=output_is_one_file)


def discover_all(path: Path, passed_over: PassedOver) -> list[Path]:
    """All that a folder or glob holds, with what a batch leaves out: a trainer's run beside a model, and weights."""
    places = expand_glob(path, passed_over.unreadable) if is_glob(path) else [path]
    without_runs = _Search(places, by_signs=False)
    with_runs = _Search(places, by_signs=True)
    passed_over.reasons.update(with_runs.passed_over.reasons)
    return sorted({*without_runs.found, *with_runs.found, *with_runs.stray_weight_files()}, key=natural_order)


def _discover_matches(pattern: Path, passed_over: PassedOver) -> list[Path]:
    search = _search_for_batch(expand_glob(pattern, passed_over.unreadable))
    passed_over.reasons.update(search.passed_over.reasons)
    passed_over.weight_files += search.stray_weight_files()
    if not search.found:
        raise InputError(f"No checkpoint or profile matches {pattern}. Check the pattern.", code="missing-file")
    return search.found


def _discover_in_folder(folder: Path, passed_over: PassedOver, *, output_is_one_file: bool) -> list[Path]:
    if output_is_one_file and recognize_run(folder):
        return [folder]
    search = _search_for_batch([folder])
    passed_over.reasons.update(search.passed_over.reasons)
    found = search.found
    if not found:  # The folder itself is tried, and says what it lacks.
        return [folder]

    # A trainer's exports cannot all be one file, but the run that they belong to can.
    runs = []
    if output_is_one_file and len(found) > 1 and not any(map(is_profile, found)):
        runs = _Search([folder], by_signs=True).found
    if len(runs) == 1:
        found = runs
    else:
        passed_over.weight_files += search.stray_weight_files()

    if len(found) == 1 and found != [folder] and _recognize(folder, by_signs=False):
        return [folder]
    return found


def _search_for_batch(paths: Sequence[Path]) -> "_Search":
    """A trainer's own torch files count only where there is no profile and no other model; see `recognize`."""
    search = _Search(paths, by_signs=False)
    if search.found:
        return search
    return _Search(paths, by_signs=True)


class _Search:
    """One walk through `paths`, and what it `found`. Links to folders are followed last, and only to new places."""

    def __init__(self, paths: Sequence[Path], *, by_signs: bool) -> None:
        self.found: list[Path] = []
        self.passed_over = PassedOver()
        self._by_signs = by_signs
        self._visited: set[str] = set()
        self._links: deque[tuple[Path, int]] = deque()
        for path in paths:
            self._visit(path, depth=0)
        while self._links:
            link, depth = self._links.popleft()
            self._visit(link, depth)
        self.found = sorted(set(self.found), key=natural_order)

    def stray_weight_files(self) -> list[Path]:
        """The files that look like models and belong to nothing that was found."""
        # What lies beside a profile is taken for part of it, and Agent.pt for the source of Agent.onnx.
        profile_folders = {path.parent for path in self.found if is_profile(path)}
        stems = {path.with_suffix("") for path in self.found if path.name}
        stray = []
        for file in self.passed_over.weight_files:
            if file.parent not in profile_folders and file.with_suffix("") not in stems:
                stray.append(file)
        return stray

    def _visit(self, path: Path, depth: int) -> None:
        try:
            if path.is_dir():
                self._visit_folder(path, depth)
            else:
                self._visit_file(path, named=depth == 0)
        except OSError as error:
            self.passed_over.unreadable(path, error)

    def _visit_file(self, file: Path, *, named: bool) -> None:
        """A file that the user named is taken unless it is plainly something else, and any other if it is known."""
        if is_profile(file):
            if named or _looks_like_profile(file):
                self.found.append(file)
                return
        elif _SIDE_FILES.search(file.name) or _is_our_model(file):
            return
        elif named or self._converts_without_profile(file):
            self.found.append(file)
            return

        if not file.exists():
            self.passed_over.reasons[file] = f"it is a link to {file.readlink()}, which is not there"
        elif _WEIGHT_FILES.search(file.name):
            self.passed_over.weight_files.append(file)
        elif is_profile(file) and not os.access(file, os.R_OK):
            self.passed_over.reasons[file] = "it cannot be read"

    def _visit_folder(self, folder: Path, depth: int) -> None:
        if depth and real_path(folder) in self._visited:
            return
        self._visited.add(real_path(folder))
        entries = list_folder(folder, self.passed_over.unreadable)
        # A folder of one zip is no checkpoint, since it may have more tomorrow.
        has_zip = any(entry.suffix.lower() == ".zip" for entry in entries)
        if entries and not has_zip and _recognize(folder, by_signs=self._by_signs):
            self.found.append(folder)
            return
        if entries and depth >= MAX_DEPTH:
            self.passed_over.reasons[folder] = f"it is {MAX_DEPTH} folders deep, which is as far as we search"
            return

        count_before = len(self.found)
        for entry in entries:
            if not (os.path.islink(entry) and os.path.isdir(entry)):  # noqa: PTH112, PTH114 (never raise)
                self._visit(entry, depth + 1)
            elif not leads_back(entry):
                self._links.append((entry, depth + 1))
        if len(self.found) == count_before and _CHECKPOINT_FOLDER.fullmatch(folder.name):
            self.passed_over.reasons.setdefault(folder, "it holds no whole checkpoint that we know")

    def _converts_without_profile(self, file: Path) -> bool:
        if file.suffix.lower() == ".zip":  # Taken unseen, so that a damaged one is reported.
            return True
        framework = recognize(file, by_signs=self._by_signs)
        return framework is not None and framework.converts_bare


def _recognize(folder: Path, *, by_signs: bool) -> Framework | None:
    try:
        return recognize(folder, by_signs=by_signs)
    except PermissionError:  # Something in it cannot be read. The walk will say what, and go on to the rest.
        return None


def _looks_like_profile(path: Path) -> bool:
    """skrl's settings have `models` too, beside `agent` and `trainer`."""
    text = decode_text(peek(path, 1 << 16))
    is_skrl = all(re.search(f"^{key}:", text, re.MULTILINE) for key in ("models", "agent", "trainer"))
    return bool(_PROFILE_KEY.search(text)) and not is_skrl


def _is_our_model(path: Path) -> bool:
    return path.suffix == ".onnx" and is_converted(path)
