"""RLlib's own ways of writing arrays, spaces and filter statistics."""

import base64
import io
import math
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.msgpack_files import load_msgpack
from bridge.checkpoints.pickles import read_pickle, read_pickled_dict
from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import MAX_SIZE, MAX_SPACES, Space, read_space, space_too_large
from bridge.checkpoints.torch_files import read_torch_file
from bridge.errors import InputError
from bridge.files import read_bytes
from bridge.files.tracking import find
from bridge.sources.rllib.find import CONSTRUCTOR, REPLAY_BUFFER, incomplete, state_file
from bridge.sources.rllib.saved import MeanStdFilter, as_dict

FILTER_EPSILON = 1e-6
_SPACE_CLASSES = {"multi-discrete": "MultiDiscrete", "multi-binary": "MultiBinary"}


def read_state(folder: Path, stem: str) -> Any:
    """The state file of this name. Ray 2.40 calls a plain pickle `.pt`; a bit earlier it was torch's archive."""
    file = state_file(folder, stem)
    if file is None:
        raise incomplete(folder, f"{stem}.pkl")
    return read_state_file(file)


def read_constructor(folder: Path) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The class that the new stack saved in `folder`, and the arguments and keyword arguments that made it."""
    if not find(folder, CONSTRUCTOR):
        raise incomplete(folder, CONSTRUCTOR)
    content = read_pickle(folder / CONSTRUCTOR)
    arguments, options = content["ctor_args_and_kwargs"]
    return content["class"], arguments, options


def read_algorithm_config(folder: Path) -> dict[str, Any]:
    """The config of an Algorithm of the new stack."""
    _, arguments, _ = read_constructor(folder)
    return as_dict(arguments[0])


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


def decode_array(value: Any) -> Array:
    """An array as it is, or from base64 of zlib of an .npy file."""
    if not isinstance(value, str):
        return np.asarray(value, np.float64)
    try:
        file = io.BytesIO(zlib.decompressobj().decompress(base64.b64decode(value), 9 * MAX_SIZE))
        np.lib.format.read_magic(file)
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
    except Exception as error:  # numpy parses the header with Python's tokenizer, which fails in its own ways.
        raise ValueError("an encoded array is damaged") from error
    if not 0 <= math.prod(shape) <= MAX_SIZE:
        raise space_too_large("The checkpoint")
    values = np.frombuffer(file.read(), dtype, math.prod(shape))
    return values.reshape(shape, order="F" if fortran else "C").astype(np.float64)


def space_of(value: Any, label: str, *, sort: bool = True) -> Space:
    """A space that is live, pickled, or one of the old stack's dicts. RLlib takes Dict entries by sorted key."""
    return read_space(_SpaceDecoder(sort=sort).decode(value), label, allow_empty=True)


class _SpaceDecoder:
    """Turns RLlib's forms of a space into the records that `read_space` takes, within the limits on a space's size."""

    def __init__(self, *, sort: bool) -> None:
        self.sort = sort
        self.remaining_spaces = MAX_SPACES
        self.remaining_bounds = 2 * MAX_SIZE

    def decode(self, value: Any) -> Any:
        self.remaining_spaces -= 1
        if self.remaining_spaces < 0 or self.remaining_bounds < 0:
            raise space_too_large("The checkpoint")
        if isinstance(value, dict):
            if not isinstance(value["space"], str):
                return self.decode(value.get("original_space") or value["space"])
            value = self._from_dict(value)
        if isinstance(value, Record) and not isinstance(value.state, dict):
            return value
        attributes = as_dict(value)
        if attributes.get("original_space") is not None:
            return self.decode(attributes["original_space"])
        parts = attributes.get("spaces")
        if isinstance(parts, Mapping):
            keys = sorted(parts) if self.sort else parts
            return Record("Dict", (), state={"spaces": {key: self.decode(parts[key]) for key in keys}})
        if isinstance(parts, list | tuple):
            return Record("Tuple", (), state={"spaces": [self.decode(part) for part in parts]})
        return value

    def _from_dict(self, described: dict[str, Any]) -> Record:
        state = dict(described)
        for key in ("low", "high", "nvec"):
            if key in state:
                state[key] = decode_array(state[key])
                self.remaining_bounds -= state[key].size
        if "dtype" in state:
            state["dtype"] = np.dtype(str(state["dtype"]))
        return Record(_SPACE_CLASSES.get(state["space"], state["space"].title()), (), state=state)


def read_filter(state: Mapping[str, Any], label: str, epsilon: float = FILTER_EPSILON) -> MeanStdFilter:
    """A filter from the state of a new-stack or old-stack connector, or from the attributes of a pickled one."""
    centers = _first_of(state, "de_mean_to_zero", "demean")
    scales = _first_of(state, "de_std_to_one", "destd")
    moments = []
    seen = 0
    remaining_size = 2 * MAX_SIZE
    for statistics in _running_stats(_first_of(state, "running_stats", "rs")):
        count = int(_first_of(statistics, "num_pushes", "_n"))
        mean = decode_array(_first_of(statistics, "mean_array", "_M"))
        # Whatever its name, this is the sum of squared deviations.
        squares = decode_array(_first_of(statistics, "sum_sq_diff_array", "std_array", "_S"))
        remaining_size -= mean.size + squares.size
        if remaining_size < 0:
            raise space_too_large(label)
        std = np.sqrt(np.maximum(squares, 0) / max(count - 1, 1)) + epsilon
        if not centers:
            mean = np.zeros_like(mean)
        if not scales:
            std = np.ones_like(std)
        moments.append((np.asarray(mean), np.asarray(std)))
        seen = max(seen, count)
    if seen < 2:
        raise InputError(
            f"The MeanStdFilter in {label} has seen no observations, so it is not the one that training used. Its "
            "statistics were not synchronized from the workers, or the checkpoint was saved before training.",
            code="empty-filter",
        )
    clip = _first_of(state, "clip_by_value", "clip")
    return MeanStdFilter(tuple(moments), float(clip) if clip else None, seen)


def _running_stats(value: Any) -> list[Mapping[str, Any]]:
    """A filter's RunningStat for each leaf of the observation, however they are nested."""
    if isinstance(value, Record) or (isinstance(value, dict) and "num_pushes" in value):
        return [as_dict(value)]
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if not isinstance(value, list | tuple):
        raise TypeError("a filter has no statistics")
    found = []
    for part in value:
        found += _running_stats(part)
    return found


def _first_of(state: Mapping[str, Any], *names: str) -> Any:
    """The value of an entry that has had several names."""
    for name in names:
        if name in state:
            return state[name]
    raise KeyError(names[0])
