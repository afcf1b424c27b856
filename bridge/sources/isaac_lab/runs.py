"""Finding a run's checkpoint and its settings. This imports no torch."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bridge.checkpoints.settings import RunSettings, read_settings
from bridge.checkpoints.torch_files import read_torch_file
from bridge.errors import InputError
from bridge.files import link_chain
from bridge.files.tracking import find
from bridge.profile import Source
from bridge.sources.isaac_lab.messages import (
    not_a_checkpoint,
)


def choose_checkpoint(
    path: Path, kind: str | None, patterns: Sequence[str], step_of: Callable[[Path], int | None]
) -> Path:
    """The file that `path` is, or the one in a run's folder that is of the `kind` "latest" or "best".

    `patterns` are the globs of a run's checkpoints. `step_of` gives the step in a file's name, or None for the best.
    """
    if not path.is_dir():
        if kind:
            message = f"source.checkpoint_kind chooses among a folder's files, and {path} is one file. Remove the key."
            raise InputError(message, code="bad-profile")
        return path
    steps: dict[Path, int] = {}
    best = []
    for pattern in patterns:
        for file in find(path, pattern):
            step = step_of(file)
            if step is None:
                best.append(file)
            else:
                steps[file] = step
    if steps and kind != "best":
        return max(steps, key=lambda file: steps[file])
    if len(best) == 1 and kind != "latest":
        return best[0]
    message = f"{path} holds no one {kind or 'latest or best'} checkpoint. Point at the file to convert."
    raise InputError(message, code="missing-file")


def run_folder(file: Path) -> Path:
    """The folder of the run that wrote a checkpoint."""
    folder = file.absolute().parent
    return folder.parent if folder.name in ("nn", "checkpoints") else folder


def find_settings(file: Path, source: Source) -> RunSettings | None:
    """`source.config`, or else the `agent.yaml` that Isaac Lab wrote into the checkpoint's run."""
    if source.config:
        return read_settings(source.config)
    for place in reversed(link_chain(file)):
        found = find(run_folder(place) / "params", "agent.yaml") or find(place.absolute().parent, "agent.yaml")
        if found:
            return read_settings(found[0])
    return None


def read_checkpoint(file: Path, framework: str) -> dict[str, Any]:
    """The dict in a checkpoint, with its tensors as arrays."""
    content = read_torch_file(file)
    if not isinstance(content, dict):
        raise not_a_checkpoint(file, framework)
    return content
