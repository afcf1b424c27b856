"""Choosing a checkpoint in a run of rsl_rl."""

import re
from pathlib import Path

from bridge.checkpoints.contents import Contents
from bridge.sources.isaac_lab.runs import choose_checkpoint, run_folder

_NUMBERED = re.compile(r"model_(\d{1,18})")


def survey(path: Path, kind: str | None = None) -> Contents:
    """The run's name, and the iteration of its checkpoint of that `kind`."""
    return contents_of(choose_file(path, kind))


def choose_file(path: Path, kind: str | None) -> Path:
    """The checkpoint that a file or a run's folder stands for."""
    return choose_checkpoint(path, kind, ["model_*.pt"], _iteration)


def contents_of(file: Path) -> Contents:
    """The run's name, and the iteration in the name of `file`."""
    return Contents(step=_iteration(file), run=run_folder(file).name)


def _iteration(file: Path) -> int | None:
    numbered = _NUMBERED.fullmatch(file.stem)
    return int(numbered[1]) if numbered else None
