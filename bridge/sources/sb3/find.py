"""Telling an SB3 model by its contents: a zip, the folder that one unpacks to, or a file from `policy.save`."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bridge.checkpoints.archives import ZIP_MAGIC, Archive, zip_names
from bridge.checkpoints.torch_files import peek_index
from bridge.errors import InputError
from bridge.files import decode_text, peek, read_bytes
from bridge.files.tracking import find
from bridge.sources.table import Contents

STEP_NAME = re.compile(r"(.*)_(\d{1,18})_steps")
WEIGHTS = "policy.pth"
# Stable Baselines 2 wrote the second. Its files are recognized so that the refusal can say what they are.
_WEIGHT_FILES = (WEIGHTS, "parameter_list")
_FEW = 200
_STOCK_NAMES = ("model", "best_model", "final_model", "rl_model", "checkpoint", "policy")


def recognize(path: Path) -> bool:
    return model_in(path) is not None


def survey(path: Path) -> Contents:
    model = model_in(path) or path
    name, step = name_of(model), None
    if numbered := STEP_NAME.fullmatch(name):
        name, step = numbered[1], int(numbered[2])
    elif not is_policy_file(model):
        step = read_data(open_model(model), model).get("num_timesteps")
    run = model.absolute().parent.name if name in _STOCK_NAMES else name
    return Contents(step=step if isinstance(step, int) else None, run=run or None)


def model_in(path: Path) -> Path | None:
    """The model that `path` means: itself, the folder that it was unpacked into, or the only model in it."""
    if _is_model(path):
        return path
    if path.name in (WEIGHTS, "data") and _is_unpacked(path.parent):
        return path.parent
    if not path.is_dir():
        return path if is_policy_file(path) else None
    # Only zips are recorded as looked for: any other new file, such as our own output, changes nothing.
    models = (entry for entry in find(path, "*.[zZ][iI][pP]") or _entries(path) if _is_model(entry))
    first = next(models, None)
    return None if next(models, None) else first


def name_of(model: Path) -> str:
    """The name that the model was saved under. A dot may be part of it, as in `lr_0.01`."""
    return re.sub(r"(?i)\.(zip|pth?|pkl)$", "", model.absolute().name)


def is_policy_file(path: Path) -> bool:
    """Whether `policy.save` wrote it: a torch file of the weights and the constructor's arguments."""
    index = peek_index(path)
    return all(
        word in index for word in (b"state_dict", b"observation_space", b"stable_baselines3.common.torch_layers")
    )


def open_model(model: Path) -> Callable[[str], bytes]:
    """A reader of the model's members."""
    if model.is_dir():
        return lambda name: read_bytes(model / name)
    return Archive(read_bytes(model), str(model)).read


def read_data(read: Callable[[str], bytes], model: Path) -> dict[str, Any]:
    """The `data` member, with its pickles still encoded."""
    try:
        data = json.loads(decode_text(read("data")))
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        raise InputError(f"{model} has a damaged `data` entry. Copy or save it again.", code="damaged-file")
    return data


def few_entries(folder: Path) -> list[str]:
    """The names in a small folder; none for a large one, which is not read to its end."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        names = [entry.name for entry in itertools.islice(entries, _FEW + 1)]
        return sorted(names) if len(names) <= _FEW else []
    return []


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _is_unpacked(folder: Path) -> bool:
    if peek(folder / "_stable_baselines3_version"):  # It is one even when half copied, and is then reported as such.
        return True
    return peek(folder / "data").lstrip().startswith(b"{") and any(peek(folder / name) for name in _WEIGHT_FILES)


def _is_model(path: Path) -> bool:
    start = peek(path)
    if not start.startswith(ZIP_MAGIC):
        return not start and _is_unpacked(path)
    if (names := zip_names(path)) is None:
        # A half-copied zip has lost its index, which comes last. SB3 writes `data` first.
        return start[26:28] == b"\x04\x00" and start[30:34] == b"data"
    return "data" in names and any(name in names for name in _WEIGHT_FILES)
