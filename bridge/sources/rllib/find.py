"""Telling RLlib's layouts apart, and choosing a checkpoint in a Tune folder. Names tell nearly all of it."""

import contextlib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from bridge.checkpoints.contents import Contents
from bridge.checkpoints.pickles import load_pickle, read_pickle, read_pickled_dict
from bridge.errors import InputError, UnsupportedError
from bridge.files import link_chain, list_names, peek, read_json
from bridge.files.tracking import find, note_link

CONSTRUCTOR = "class_and_ctor_args.pkl"
MODULES = "learner_group/learner/rl_module"
REPLAY_BUFFER = "local_replay_buffer"
_SEARCHED_BYTES = 1 << 28
# The key, any opcode that numbers it, and a whole number of 1, 2 or 4 bytes.
_ITERATION = re.compile(rb"training_iteration(?:\x94|q.|r....)(?:K(.)|M(..)|J(....))", re.DOTALL)
_NUMBERED = re.compile(r"checkpoint[_-](\d{1,15})")
_FOLDER_NAME = re.compile(r"[^./\\:\0][^/\\:\0]{0,59}")
_STARTED = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d")
_STATE_SUFFIXES = (".pt", ".pkl", ".msgpck", ".msgpack")
_STATE_STEMS = ("algorithm_state", "policy_state", "module_state")
_TRIAL_FILES = {"params.json", "params.pkl", "result.json", "progress.csv"}
_EXPERIMENT_FILES = ("tuner.pkl", "trainable.pkl", "experiment_state-", "basic-variant-state-")


@dataclass(frozen=True)
class RllibCheckpoint:
    """Where a checkpoint is, and which layout it has: the new or the old API stack's, or Ray 1's single file.

    `path` holds one policy or several. `algorithm` is the Algorithm's checkpoint that it is, or is part of. `among`
    lists the checkpoints of a Tune folder, where this one was chosen from them.
    """

    kind: Literal["new", "old", "single-file"]
    path: Path
    algorithm: Path | None = None
    among: tuple[Path, ...] = ()

    @property
    def root(self) -> Path:
        """The outermost folder or file of the checkpoint."""
        return self.algorithm or self.path


def recognize(path: Path) -> bool:
    """Whether `path` is an RLlib checkpoint, a part of one, or a Tune folder that holds one."""
    if _checkpoint_at(path):
        return True
    names = _names(path)
    is_tune = names & _TRIAL_FILES or any(name.startswith(_EXPERIMENT_FILES) for name in names)
    return bool(is_tune) and any(map(_checkpoint_at, _candidates(path)))


def survey(path: Path) -> Contents:
    """The names of a checkpoint's policies, its iteration and its run."""
    checkpoint = locate(path)
    if checkpoint.kind == "single-file":
        names = list(read_worker(checkpoint.path)["state"])
    else:
        names = list(policy_paths(checkpoint))
    run = root = checkpoint.root.absolute()
    while _NUMBERED.fullmatch(run.name):
        run = run.parent
    numbered = _NUMBERED.fullmatch(root.name)
    step = int(numbered[1]) if numbered else _iteration(root)
    return Contents(tuple(sorted(map(str, names))), step, run.name or None)


def locate(path: Path) -> RllibCheckpoint:
    """The checkpoint that `path` is, is a file of, or holds as its latest."""
    if found := _checkpoint_at(path):
        return found
    among = sorted(_candidates(path), key=_age)
    if not among:
        raise InputError(
            f"{path} holds no RLlib checkpoint. Point at a checkpoint_000000 folder, a Policy or RLModule checkpoint, "
            "or a Tune trial or experiment.",
            code="unknown-checkpoint",
        )
    found = _checkpoint_at(among[-1])
    if found is None:
        raise incomplete(among[-1], "its state")
    return replace(found, among=tuple(among))


def policy_paths(checkpoint: RllibCheckpoint) -> dict[str, Path]:
    """Each policy's state file (old stack) or folder (new stack), by its name.

    One that was not copied still counts, or another policy would be taken in its place.
    """
    paths = _policy_files(checkpoint) if checkpoint.kind == "old" else _module_folders(checkpoint)
    if not paths:
        raise incomplete(checkpoint.root, "its policies")
    return paths


def state_file(folder: Path, stem: str) -> Path | None:
    """Find a state file by its exact name, so that a backup such as `policy_state.pkl.bak` is never taken for it."""
    for suffix in _STATE_SUFFIXES:
        if found := find(folder, stem + suffix):
            return found[0]
    return None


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


def incomplete(folder: Path, lacking: str) -> InputError:
    """The error for a checkpoint with a part missing."""
    return InputError(
        f"{folder} lacks {lacking}: it was only partly copied or saved. Copy the whole folder again, or name an "
        "earlier checkpoint.",
        code="damaged-file",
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
    folders = [folder for folder in _folders(path) if _is_module(_names(folder))]
    folders += _not_copied(checkpoint, folders)
    if not folders and _is_module(_names(path)):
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
    """For a checkpoint whose name has no number. It only names the model, so no replay buffer is read for it."""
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


def _checkpoint_at(path: Path) -> RllibCheckpoint | None:
    """A link to a part of an Algorithm's checkpoint means the whole, which holds the filter and the config."""
    found = _checkpoint_by_names(path)
    if found and (found.algorithm or found.kind == "single-file"):
        return found
    real = Path(os.path.realpath(path))
    if real == path.absolute():
        return found
    for place in (*link_chain(path)[1:], real):
        behind = _checkpoint_by_names(place)
        if behind and (behind.algorithm or found is None):
            note_link(path)
            return behind
    return found


def _checkpoint_by_names(path: Path) -> RllibCheckpoint | None:
    names = _names(path)
    if not names:
        return _checkpoint_of_file(path)
    if "policies" in names and _is_algorithm(names):
        return RllibCheckpoint("old", path / "policies", path)
    if _is_algorithm(names) and names & {"learner_group", "env_runner", CONSTRUCTOR}:
        return RllibCheckpoint("new", path / MODULES, path)
    if _has(names, "policy_state."):
        return RllibCheckpoint("old", path, _enclosing(path, "policies"))
    if _has(names, "module_state.") or (CONSTRUCTOR in names and b'"module_state' in peek(path / "metadata.json", 512)):
        return RllibCheckpoint("new", path, _enclosing(path, MODULES))
    if _is_algorithm(names):
        return RllibCheckpoint("old", path / "policies", path)
    if path.name in ("policies", "learner_group", "learner"):
        algorithm = path.parent.parent if path.name == "learner" else path.parent
        return _checkpoint_at(algorithm) if _is_algorithm(_names(algorithm)) else None
    files = [name for name in names if re.fullmatch(r"checkpoint-\d+", name) and not (path / name).is_dir()]
    if len(files) == 1:
        return RllibCheckpoint("single-file", path / files[0])
    return None


def _checkpoint_of_file(path: Path) -> RllibCheckpoint | None:
    start = peek(path)
    if start and _is_part_of_folder(path):
        return _checkpoint_at(path.parent)
    if start and path.suffix == ".tune_metadata":
        return _checkpoint_of_file(path.with_suffix(""))
    if not start.startswith(b"\x80"):
        return None
    if _has_key(start, "worker"):
        return RllibCheckpoint("single-file", path)
    if _NUMBERED.fullmatch(path.name):
        data = peek(path, _SEARCHED_BYTES)
        if any(_has_key(data, key) for key in ("worker", "evaluator", "episodes_so_far")):
            return RllibCheckpoint("single-file", path)
    if _has_key(start, "weights") and _has_key(peek(path, _SEARCHED_BYTES), "policy_spec"):
        return RllibCheckpoint("old", path)  # A renamed policy_state.pkl.
    return None


def _is_part_of_folder(file: Path) -> bool:
    """Whether a file has one of the names that RLlib gives those in a checkpoint's folder."""
    if file.name in ("rllib_checkpoint.json", "metadata.json", CONSTRUCTOR):
        return True
    return file.stem in _STATE_STEMS and file.suffix in _STATE_SUFFIXES


def _has_key(data: bytes, key: str) -> bool:
    """Whether a pickle holds this string. Its length takes one byte from protocol 4 on, and four before."""
    return any(len(key).to_bytes(size, "little") + key.encode() in data for size in (1, 4))


def _enclosing(path: Path, place: str) -> Path | None:
    """The Algorithm's checkpoint in whose `place` this folder lies, since the filter is kept there."""
    whole = Path(os.path.abspath(path))  # noqa: PTH100 (resolve() would follow links)
    depth = place.count("/") + 1
    for folder in (whole, whole.parent):
        if folder.match(place) and _is_algorithm(_names(folder.parents[depth - 1])):
            return folder.parents[depth - 1]
    return None


def _candidates(folder: Path) -> list[Path]:
    for pattern in ("checkpoint[_-]*", "*/checkpoint[_-]*"):
        if found := [path for path in find(folder, pattern) if _NUMBERED.fullmatch(path.name)]:
            return found
    return []


def _age(path: Path) -> tuple[str, int, str]:
    """The key that sorts checkpoints from old to new. It goes by names, since copying changes the times of files."""
    started = _STARTED.search(path.parent.name)
    return started[0] if started else "", int(re.split("[_-]", path.name)[1]), path.parent.name


def _is_algorithm(names: set[str]) -> bool:
    if _has(names, "algorithm_state.") or {"learner_group", CONSTRUCTOR} <= names:
        return True
    return "rllib_checkpoint.json" in names and not _has(names, "policy_state.") and not _has(names, "module_state.")


def _is_module(names: set[str]) -> bool:
    return CONSTRUCTOR in names or _has(names, "module_state.")


def _has(names: set[str], start: str) -> bool:
    return any(name.startswith(start) for name in names)


def _folders(folder: Path) -> list[Path]:
    return find(folder, "[!.]*/")


def _names(folder: Path) -> set[str]:
    return set(list_names(folder))
