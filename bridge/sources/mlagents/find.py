"""Finding each behavior's checkpoint in a run of Unity's trainer."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bridge.checkpoints.contents import Contents
from bridge.checkpoints.torch_files import read_torch_file
from bridge.errors import InputError
from bridge.files import link_chain
from bridge.files.tracking import find

_LATEST = "checkpoint.pt"
_NUMBERED = re.compile(r"(.+)-(\d{1,18})\.pt$")


def survey(path: Path) -> Contents:
    """Find the behaviors, the latest step and the run's name."""
    files = latest_files(path)
    steps = []
    for file in files.values():
        numbered = _NUMBERED.match(file.name)
        step = int(numbered[2]) if numbered else saved_step(read_torch_file(file))
        if step is not None:
            steps.append(step)
    first_behavior = next(iter(files))
    return run_contents(files, first_behavior, max(steps, default=None))


def run_contents(files: Mapping[str, Path], behavior: str, step: int | None) -> Contents:
    """Describe the run that holds `files`. Its name is known if `behavior` is in a folder of its own, as saved."""
    folder = files[behavior].resolve().parent
    run = folder.parent.name if folder.name == behavior else None
    return Contents(tuple(name for name in files if name), step, run)


def latest_files(path: Path) -> dict[str, Path]:
    """Each behavior's latest checkpoint in a run, a behavior's folder or a file. An unknown name is empty."""
    if not path.is_dir():
        return {_behavior_of(path): path}

    files = _latest_in(path)
    if not files:
        for folder in sorted({file.parent for file in find(path, "*/*.pt")}):
            files |= _latest_in(folder)
    if not files:
        raise InputError(
            f"{path} holds no {_LATEST} and no BEHAVIOR-STEP.pt. Point at a run of mlagents-learn, or at one file.",
            code="unknown-checkpoint",
        )
    return files


def _behavior_of(file: Path) -> str:
    """The behavior's name, from that of a numbered checkpoint or of its folder in a run. Empty if neither tells."""
    saved = as_saved(file)
    if numbered := _NUMBERED.match(saved.name):
        return numbered[1]
    folder = saved.absolute().parent
    in_a_run = find(folder, _NUMBERED) or find(folder.parent, re.compile(r"(run_logs|configuration\.yaml)$"))
    if in_a_run and saved.name == _LATEST:
        return folder.name
    return ""


def as_saved(file: Path) -> Path:
    """The file under the name that the trainer gave it, if it is reached by a link."""
    for place in reversed(link_chain(file)):
        if place.name == _LATEST or _NUMBERED.match(place.name):
            return place
    return file


def _latest_in(folder: Path) -> dict[str, Path]:
    numbered = []
    for file in find(folder, _NUMBERED):
        name, _, step = file.stem.rpartition("-")
        numbered.append((name, int(step), file))
    files = {name: file for name, _, file in sorted(numbered)}
    # `--force` leaves an earlier run's files in place, so the highest number need not be the latest.
    if latest := find(folder, _LATEST):
        if len(files) == 1:  # They are of this behavior, even if its folder was renamed.
            files.clear()
        files[folder.resolve().name] = latest[0]
    return files


def saved_step(content: Any) -> int | None:
    """The number of training steps that a checkpoint records, if it does."""
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError, OverflowError):
        return int(content["global_step"]["_GlobalSteps__global_step"].item())
    return None
