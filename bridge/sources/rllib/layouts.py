"""Telling RLlib's checkpoint layouts apart. The names of their files tell nearly all of it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bridge.errors import InputError
from bridge.files import link_chain, list_names, peek
from bridge.files.tracking import find, note_link

CONSTRUCTOR = "class_and_ctor_args.pkl"
MODULES = "learner_group/learner/rl_module"
REPLAY_BUFFER = "local_replay_buffer"
NUMBERED_NAME = re.compile(r"checkpoint[_-](\d{1,15})")
_STATE_STEMS = ("algorithm_state", "policy_state", "module_state")
_STATE_SUFFIXES = (".pt", ".pkl", ".msgpck", ".msgpack")
_SEARCHED_BYTES = 1 << 28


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


def checkpoint_at(path: Path) -> RllibCheckpoint | None:
    """The checkpoint that `path` is, or is a part of.

    A link to a part of an Algorithm's checkpoint means the whole, which holds the filter and the config.
    """
    found = _checkpoint_by_names(path)
    if found and (found.algorithm or found.kind == "single-file"):
        return found
    real = Path(os.path.realpath(path))
    if real == path.absolute():
        return found
    for place in (*link_chain(path)[1:], real):
        linked = _checkpoint_by_names(place)
        if linked and (linked.algorithm or found is None):
            note_link(path)
            return linked
    return found


def is_module_folder(folder: Path) -> bool:
    """Whether a folder holds an RLModule, or a part of one."""
    names = _names(folder)
    return CONSTRUCTOR in names or _any_starts_with(names, "module_state.")


def state_file(folder: Path, stem: str) -> Path | None:
    """Find a state file by its exact name, so that a backup such as `policy_state.pkl.bak` is never taken for it."""
    for suffix in _STATE_SUFFIXES:
        if found := find(folder, stem + suffix):
            return found[0]
    return None


def incomplete(folder: Path, lacking: str) -> InputError:
    """The error for a checkpoint with a part missing."""
    return InputError(
        f"{folder} lacks {lacking}: it was only partly copied or saved. Copy the whole folder again, or name an "
        "earlier checkpoint.",
        code="damaged-file",
    )


def _checkpoint_by_names(path: Path) -> RllibCheckpoint | None:
    names = _names(path)
    if not names:
        return _checkpoint_of_file(path)
    if "policies" in names and _is_algorithm(names):
        return RllibCheckpoint("old", path / "policies", path)
    if _is_algorithm(names) and names & {"learner_group", "env_runner", CONSTRUCTOR}:
        return RllibCheckpoint("new", path / MODULES, path)
    if _any_starts_with(names, "policy_state."):
        return RllibCheckpoint("old", path, _enclosing_algorithm(path, "policies"))
    lists_module_state = CONSTRUCTOR in names and b'"module_state' in peek(path / "metadata.json", 512)
    if lists_module_state or _any_starts_with(names, "module_state."):
        return RllibCheckpoint("new", path, _enclosing_algorithm(path, MODULES))
    if _is_algorithm(names):
        return RllibCheckpoint("old", path / "policies", path)
    if path.name in ("policies", "learner_group", "learner"):
        algorithm = path.parent.parent if path.name == "learner" else path.parent
        return checkpoint_at(algorithm) if _is_algorithm(_names(algorithm)) else None
    files = [name for name in names if re.fullmatch(r"checkpoint-\d+", name) and not (path / name).is_dir()]
    if len(files) == 1:
        return RllibCheckpoint("single-file", path / files[0])
    return None


def _checkpoint_of_file(path: Path) -> RllibCheckpoint | None:
    start = peek(path)
    if start and _is_part_of_folder(path):
        return checkpoint_at(path.parent)
    if start and path.suffix == ".tune_metadata":
        return _checkpoint_of_file(path.with_suffix(""))
    if not start.startswith(b"\x80"):
        return None
    if _has_key(start, "worker"):
        return RllibCheckpoint("single-file", path)
    if NUMBERED_NAME.fullmatch(path.name):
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


def _enclosing_algorithm(path: Path, place: str) -> Path | None:
    """The Algorithm's checkpoint in whose `place` this folder lies, since the filter is kept there."""
    whole = Path(os.path.abspath(path))  # noqa: PTH100 (resolve() would follow links)
    depth = place.count("/") + 1
    for folder in (whole, whole.parent):
        if folder.match(place) and _is_algorithm(_names(folder.parents[depth - 1])):
            return folder.parents[depth - 1]
    return None


def _is_algorithm(names: set[str]) -> bool:
    """Whether a folder with these names in it is an Algorithm's checkpoint."""
    if _any_starts_with(names, "algorithm_state.") or {"learner_group", CONSTRUCTOR} <= names:
        return True
    return "rllib_checkpoint.json" in names and not _any_starts_with(names, "policy_state.", "module_state.")


def _any_starts_with(names: set[str], *prefixes: str) -> bool:
    return any(name.startswith(prefixes) for name in names)


def _names(folder: Path) -> set[str]:
    return set(list_names(folder))
