"""Choosing a checkpoint in a run of rl_games."""

import re
from pathlib import Path
from typing import Any

from bridge.checkpoints.contents import Contents
from bridge.sources.isaac_lab.runs import choose_checkpoint, read_checkpoint, run_folder

_PATTERNS = ("nn/*.pth", "*.pth")
_NUMBERED = re.compile(r".*_(ep|frame)_(\d{1,18})_rew_.*")
# Only a checkpoint that ends the training is named by its frames, so it counts as later than any epoch.
_AFTER_ALL_EPOCHS = 10**18


def survey(path: Path, kind: str | None = None) -> Contents:
    """The run's name, and the epoch of its checkpoint of that `kind`."""
    file = choose_file(path, kind)
    return contents_of(file, read_checkpoint(file, "rl_games"))


def choose_file(path: Path, kind: str | None) -> Path:
    """The checkpoint that a file or a run's folder stands for."""
    return choose_checkpoint(path, kind, _PATTERNS, _progress)


def contents_of(file: Path, content: dict[str, Any]) -> Contents:
    """The run's name, and the epoch that the checkpoint's `content` records."""
    epoch = content.get("epoch")
    return Contents(step=epoch if isinstance(epoch, int) else None, run=run_folder(file).name)


def _progress(file: Path) -> int | None:
    numbered = _NUMBERED.fullmatch(file.stem)
    if numbered is None:
        return None
    unit, count = numbered[1], int(numbered[2])
    return _AFTER_ALL_EPOCHS + count if unit == "frame" else count
