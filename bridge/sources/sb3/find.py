"""Telling an SB3 model by its contents: a zip, the folder that one unpacks to, or a file from `policy.save`."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bridge.checkpoints.archives import ZIP_MAGIC, Archive, zip_names
from bridge.checkpoints.contents import Contents
from bridge.checkpoints.torch_files import peek_index
from bridge.errors import InputError
from bridge.files import list_names, parse_json, peek, read_bytes
from bridge.files.tracking import find

# As CheckpointCallback names a model: the run, and the step.
STEP_NAME = re.compile(r"(.*)_(\d{1,18})_steps")
WEIGHTS_FILE = "policy.pth"
# Stable Baselines 2 wrote the second. Its files are recognized so that the refusal can say what they are.
_WEIGHT_FILES = (WEIGHTS_FILE, "parameter_list")
_POLICY_FILE_WORDS = (b"state_dict", b"observation_space", b"stable_baselines3.common.torch_layers")
_SMALL_FOLDER = 200
# These say nothing of the run, so its folder names it.
_STOCK_NAMES = ("model", "best_model", "final_model", "rl_model", "checkpoint", "policy")


def recognize(path: Path) -> bool:
    """Whether `path` is one SB3 model, or a folder with only one."""
    return model_in(path) is not None


def survey(path: Path) -> Contents:
    """The model's run and step. The zip is read only if its name does not give them."""
    model = model_in(path) or path
    if STEP_NAME.fullmatch(model_name(model)) or is_policy_file(model):
        return contents_of(model, None)
    return contents_of(model, read_data(open_model(model), model).get("num_timesteps"))


def contents_of(model: Path, num_timesteps: object) -> Contents:
    """The run and step of a model that records `num_timesteps`. A step in its name comes first."""
    run = model_name(model)
    step = num_timesteps if isinstance(num_timesteps, int) else None
    if numbered := STEP_NAME.fullmatch(run):
        run, step = numbered[1], int(numbered[2])
    if run in _STOCK_NAMES:
        run = model.absolute().parent.name
    return Contents(step=step, run=run or None)


def model_in(path: Path) -> Path | None:
    """The model that `path` means: itself, the folder that it was unpacked into, or the only model in it."""
    if _is_model(path):
        return path
    if path.name in (WEIGHTS_FILE, "data") and _is_unpacked(path.parent):
        return path.parent
    if not path.is_dir():
        return path if is_policy_file(path) else None
    # Only zips are recorded as looked for: any other new file, such as our own output, changes nothing.
    entries = find(path, "*.[zZ][iI][pP]") or [path / name for name in list_names(path)]
    models = list(itertools.islice(filter(_is_model, entries), 2))
    return models[0] if len(models) == 1 else None


def model_name(model: Path) -> str:
    """The name that the model was saved under. A dot may be part of it, as in `lr_0.01`."""
    return re.sub(r"(?i)\.(zip|pth?|pkl)$", "", model.absolute().name)


def is_policy_file(path: Path) -> bool:
    """Whether `policy.save` wrote it: a torch file of the weights and the constructor's arguments."""
    index = peek_index(path)
    return all(word in index for word in _POLICY_FILE_WORDS)


def open_model(model: Path) -> Callable[[str], bytes]:
    """A function that reads one of the model's members by name."""
    if model.is_dir():
        return lambda name: read_bytes(model / name)
    return Archive(read_bytes(model), str(model)).read


def read_data(read_member: Callable[[str], bytes], model: Path) -> dict[str, Any]:
    """The `data` member, which holds the algorithm's attributes. Its pickles are still encoded."""
    data = parse_json(read_member("data"), f"The `data` entry of {model}")
    if not isinstance(data, dict):
        raise InputError(f"{model} has a damaged `data` entry. Copy or save it again.", code="damaged-file")
    return data


def small_folder_entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a small folder holds; nothing for a large one, which is not read to its end."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        first_entries = list(itertools.islice(entries, _SMALL_FOLDER + 1))
        if len(first_entries) <= _SMALL_FOLDER:
            return first_entries
    return []


def _is_unpacked(folder: Path) -> bool:
    if peek(folder / "_stable_baselines3_version"):  # It is one even when half copied, and is then reported as such.
        return True
    return peek(folder / "data").lstrip().startswith(b"{") and any(peek(folder / name) for name in _WEIGHT_FILES)


def _is_model(path: Path) -> bool:
    start = peek(path)
    if not start.startswith(ZIP_MAGIC):
        return not start and _is_unpacked(path)
    names = zip_names(path)
    if names is None:
        # A half-copied zip has lost its index, which comes last. SB3 writes `data` first, a name of 4 bytes.
        return start[26:28] == b"\x04\x00" and start[30:34] == b"data"
    return "data" in names and any(name in names for name in _WEIGHT_FILES)
