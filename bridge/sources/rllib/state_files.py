"""Reading the state and constructor files in a checkpoint's folders."""

from pathlib import Path
from typing import Any, NamedTuple

from bridge.checkpoints.msgpack_files import load_msgpack
from bridge.checkpoints.pickles import read_pickle, read_pickled_dict
from bridge.checkpoints.torch_files import read_torch_file
from bridge.files import read_bytes
from bridge.files.tracking import find
from bridge.sources.rllib.layouts import CONSTRUCTOR, REPLAY_BUFFER, incomplete, state_file
from bridge.sources.rllib.saved import as_dict


class SavedConstructor(NamedTuple):
    """How the new stack records one of its components: the class, and the arguments that it was called with."""

    saved_class: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def read_state(folder: Path, stem: str) -> Any:
    """The state file of this name. Ray 2.40 calls a plain pickle `.pt`; a bit earlier it was torch's archive."""
    file = state_file(folder, stem)
    if file is None:
        raise incomplete(folder, f"{stem}.pkl")
    return read_state_file(file)


def read_constructor(folder: Path) -> SavedConstructor:
    """Read the class and the arguments of the component that the new stack saved in `folder`."""
    if not find(folder, CONSTRUCTOR):
        raise incomplete(folder, CONSTRUCTOR)
    content = read_pickle(folder / CONSTRUCTOR)
    args, kwargs = content["ctor_args_and_kwargs"]
    return SavedConstructor(content["class"], args, kwargs)


def read_algorithm_config(folder: Path) -> dict[str, Any]:
    """The config of an Algorithm of the new stack."""
    return as_dict(read_constructor(folder).args[0])


def read_algorithm_state(folder: Path) -> Any:
    """An Algorithm's own state, without its replay buffer and what follows that."""
    for file in find(folder, "algorithm_state.pkl"):
        return read_pickled_dict(file, until=REPLAY_BUFFER)
    return read_state(folder, "algorithm_state")


def read_state_file(file: Path) -> Any:
    """The value in a state file of any of RLlib's formats."""
    if file.suffix.startswith(".msgp"):
        return load_msgpack(read_bytes(file), str(file))
    return read_torch_file(file)
