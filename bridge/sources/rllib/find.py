"""Choosing a checkpoint in a Tune folder, and finding its policies, its iteration and its version of Ray."""

import contextlib
import dataclasses
import re
from pathlib import Path
from typing import Any

from bridge.checkpoints.contents import Contents
from bridge.checkpoints.pickles import load_pickle, read_pickle, read_pickled_dict
from bridge.errors import InputError, UnsupportedError
from bridge.files import list_names, read_json
from bridge.files.tracking import find
from bridge.sources.rllib.layouts import (
    CONSTRUCTOR,
    NUMBERED_NAME,
    REPLAY_BUFFER,
    RllibCheckpoint,
    checkpoint_at,
    incomplete,
    is_module_folder,
    state_file,
)

# The key, any opcode that numbers it, and a whole number of 1, 2 or 4 bytes.
_ITERATION = re.compile(rb"training_iteration(?:\x94|q.|r....)(?:K(.)|M(..)|J(....))", re.DOTALL)
_FOLDER_NAME = re.compile(r"[^./\\:\0][^/\\:\0]{0,59}")
_STARTED = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d")
_TRIAL_FILES = {"params.json", "params.pkl", "result.json", "progress.csv"}
_EXPERIMENT_FILES = ("tuner.pkl", "trainable.pkl", "experiment_state-", "basic-variant-state-")


def recognize(path: Path) -> bool:
    """Whether `path` is an RLlib checkpoint, a part of one, or a Tune folder that holds one."""
    if checkpoint_at(path):
        return True
    return _is_tune_folder(path) and any(checkpoint_at(candidate) for candidate in _candidates(path))


def survey(path: Path) -> Contents:
    """The names of a checkpoint's policies, its iteration and its run."""
    checkpoint = locate(path)
    if checkpoint.kind == "single-file":
        names = list(read_worker(checkpoint.path)["state"])
    else:
        names = list(policy_paths(checkpoint))
    run = root = checkpoint.root.absolute()
    while NUMBERED_NAME.fullmatch(run.name):
        run = run.parent
    numbered = NUMBERED_NAME.fullmatch(root.name)
    step = int(numbered[1]) if numbered else _iteration(root)
    return Contents(tuple(sorted(map(str, names))), step, run.name or None)


def locate(path: Path) -> RllibCheckpoint:
    """The checkpoint that `path` is, is a file of, or holds as its latest."""
    if found := checkpoint_at(path):
        return found
    among = sorted(_candidates(path), key=_age)
    if not among:
        raise InputError(
            f"{path} holds no RLlib checkpoint. Point at a checkpoint_000000 folder, a Policy or RLModule checkpoint, "
            "or a Tune trial or experiment.",
            code="unknown-checkpoint",
        )
    found = checkpoint_at(among[-1])
    if found is None:
        raise incomplete(among[-1], "its state")
    return dataclasses.replace(found, among=tuple(among))


def policy_paths(checkpoint: RllibCheckpoint) -> dict[str, Path]:
    """Each policy's state file (old stack) or folder (new stack), by its name.

    One that was not copied still counts, or another policy would be taken in its place.
    """
    paths = _policy_files(checkpoint) if checkpoint.kind == "old" else _module_folders(checkpoint)
    if not paths:
        raise incomplete(checkpoint.root, "its policies")
    return paths


def ray_version(checkpoint: RllibCheckpoint) -> str:
    """The version of Ray that a checkpoint folder names, if it does. It only informs, so damage is passed over."""
    for file in find(checkpoint.root, "rllib_checkpoint.json") or find(checkpoint.root, "metadata.json"):
        with contextlib.suppress(InputError, LookupError, TypeError):
            return str(read_json(file)["ray_version"])[:20]
    return ""


def parse_version(text: Any) -> tuple[int, ...] | None:
    """The major and minor number of a version of Ray. Nightly builds all call themselves 2.0 or 3.0."""
    numbers = re.match(r"(\d{1,2})\.(\d{1,3})\b", str(text))
    if numbers is None or re.match(r"[23]\.0\.0\.dev", str(text)):
        return None
    return int(numbers[1]), int(numbers[2])


def read_worker(file: Path) -> dict[str, Any]:
    """The rollout worker's state in a `checkpoint-N` file, which is a pickle within the pickle."""
    content = read_pickled_dict(file, until=REPLAY_BUFFER)
    if not isinstance(content, dict):
        content = {}
    if "evaluator" in content:
        raise too_old(file)
    if "episodes_so_far" in content or ("weights" in content and "filter" in content):
        raise UnsupportedError(
            f"{file} is from RLlib's ES or ARS, which we do not rebuild. Load it in its own Ray, wrap the policy's "
            "model in a torch module or export it to ONNX, and convert that."
        )
    worker = content.get("worker")
    if isinstance(worker, str):  # Python 2 had one type for bytes and text.
        worker = worker.encode("latin1", "replace")
    if isinstance(worker, bytes):
        worker = load_pickle(worker, str(file))
    if not (isinstance(worker, dict) and isinstance(worker.get("state"), dict) and worker["state"]):
        raise InputError(f"{file} holds no policies of RLlib's. Check the path.", code="damaged-file")
    return worker


def too_old(file: Path) -> UnsupportedError:
    """The error for a checkpoint from before RLlib saved each weight by its name."""
    return UnsupportedError(
        f"{file} is from an early Ray 0.x, which saved all weights as one vector without names, and we do not read "
        "that. Load it in that Ray, export the policy's model to ONNX, and convert that file."
    )


def _policy_files(checkpoint: RllibCheckpoint) -> dict[str, Path]:
    path = checkpoint.path
    only_file = path if path.is_file() else state_file(path, "policy_state")
    if only_file:
        return {only_file.absolute().parent.name: only_file}
    folders = _folders(path) if path.name == "policies" else []
    folders += _not_copied(checkpoint, folders)
    return {folder.name: state_file(folder, "policy_state") or folder / "policy_state.pkl" for folder in folders}


def _module_folders(checkpoint: RllibCheckpoint) -> dict[str, Path]:
    path = checkpoint.path
    folders = [folder for folder in _folders(path) if is_module_folder(folder)]
    folders += _not_copied(checkpoint, folders)
    if not folders and is_module_folder(path):
        folders = [path]
    return {folder.absolute().name: folder for folder in folders}


def _not_copied(checkpoint: RllibCheckpoint, found: list[Path]) -> list[Path]:
    """The folders that are lacking, by the checkpoint's own list. One that was only renamed is not."""
    listed = [checkpoint.path / name for name in _listed_policies(checkpoint) if _FOLDER_NAME.fullmatch(name)]
    if len(listed) <= len(found):
        return []
    return [folder for folder in listed if folder not in found]


def _listed_policies(checkpoint: RllibCheckpoint) -> list[str]:
    with contextlib.suppress(InputError, LookupError, TypeError, ValueError):
        if checkpoint.kind == "new":
            _, options = read_pickle(checkpoint.path / CONSTRUCTOR)["ctor_args_and_kwargs"]
            return list(map(str, options["rl_module_specs"]))
        if checkpoint.path == checkpoint.root / "policies":
            return list(map(str, read_json(checkpoint.root / "rllib_checkpoint.json", 1 << 20)["policy_ids"]))
    return []


def _iteration(root: Path) -> int | None:
    """Read `training_iteration`, for a checkpoint whose name has no number.

    It only names the model, so no replay buffer is read for it.
    """
    file = root / "algorithm_state.pkl"
    with contextlib.suppress(InputError, OSError, TypeError, ValueError, OverflowError, AttributeError):
        iteration = read_pickled_dict(file, until=REPLAY_BUFFER).get("training_iteration")
        if iteration is not None:
            return int(iteration)
        with file.open("rb") as stream:  # It follows the buffer, at the very end.
            stream.seek(max(file.stat().st_size - 1024, 0))
            found = _ITERATION.findall(stream.read())
        if found:
            return int.from_bytes(b"".join(found[-1]), "little")
    return None


def _is_tune_folder(folder: Path) -> bool:
    return any(name in _TRIAL_FILES or name.startswith(_EXPERIMENT_FILES) for name in list_names(folder))


def _candidates(folder: Path) -> list[Path]:
    for pattern in ("checkpoint[_-]*", "*/checkpoint[_-]*"):
        if found := [path for path in find(folder, pattern) if NUMBERED_NAME.fullmatch(path.name)]:
            return found
    return []


def _age(path: Path) -> tuple[str, int, str]:
    """The key that sorts checkpoints from old to new. It goes by names, since copying changes the times of files."""
    trial = path.parent.name
    match = _STARTED.search(trial)
    start_time = match[0] if match else ""
    number = int(re.split("[_-]", path.name)[1])
    return start_time, number, trial


def _folders(folder: Path) -> list[Path]:
    return find(folder, "[!.]*/")
