"""RLlib's own ways of writing arrays, spaces and filter statistics."""

import base64
import io
import math
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.msgpack_files import load_msgpack
from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import MAX_SIZE, MAX_SPACES, Space, read_space, space_too_large
from bridge.checkpoints.torch_files import read_torch_file
from bridge.errors import InputError
from bridge.files import read_bytes
from bridge.files.tracking import find
from bridge.sources.rllib.find import incomplete
from bridge.sources.rllib.saved import Filter, as_dict

_KINDS = {"multi-discrete": "MultiDiscrete", "multi-binary": "MultiBinary"}


def read_state(folder: Path, stem: str) -> Any:
    """The state file of this name. Ray 2.40 calls a plain pickle `.pt`; a bit earlier it was torch's archive."""
    files = [file for file in find(folder, f"{stem}.*") if file.suffix in (".pkl", ".pt", ".msgpack", ".msgpck")]
    if not files:
        raise incomplete(folder, f"{stem}.pkl")
    return read_state_file(files[-1])


def read_state_file(file: Path) -> Any:
    return load_msgpack(read_bytes(file), str(file)) if file.suffix.startswith(".msgp") else read_torch_file(file)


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
    return read_space(_as_record(value, sort, [MAX_SPACES, 2 * MAX_SIZE]), label)


def _as_record(value: Any, sort: bool, budget: list[int]) -> Any:
    """`budget` holds how many more parts, and how many more bounds, may be read."""
    budget[0] -= 1
    if min(budget) < 0:
        raise space_too_large("The checkpoint")
    if isinstance(value, dict):
        if not isinstance(value["space"], str):
            return _as_record(value.get("original_space") or value["space"], sort, budget)
        arrays = {key: decode_array(value[key]) for key in ("low", "high", "nvec") if key in value}
        budget[1] -= sum(array.size for array in arrays.values())
        state = dict(value) | arrays
        if "dtype" in value:
            state["dtype"] = np.dtype(str(value["dtype"]))
        value = Record(_KINDS.get(value["space"], value["space"].title()), (), state=state)
    attributes = as_dict(value) if not isinstance(value, Record) or isinstance(value.state, dict) else {}
    if attributes.get("original_space") is not None:
        return _as_record(attributes["original_space"], sort, budget)
    parts = attributes.get("spaces")
    if isinstance(parts, Mapping):
        keys = sorted(parts) if sort else parts
        return Record("Dict", (), state={"spaces": {key: _as_record(parts[key], sort, budget) for key in keys}})
    if isinstance(parts, list | tuple):
        return Record("Tuple", (), state={"spaces": [_as_record(part, sort, budget) for part in parts]})
    return value


def read_filter(state: Mapping[str, Any], label: str, epsilon: float = 1e-6) -> Filter:
    """From the state of a new-stack or old-stack connector, or the attributes of a pickled filter."""
    center, scale = _first(state, "de_mean_to_zero", "demean"), _first(state, "de_std_to_one", "destd")
    moments, counts, room = [], [], 2 * MAX_SIZE
    for statistics in _statistics(_first(state, "running_stats", "rs")):
        count = int(_first(statistics, "num_pushes", "_n"))
        mean = decode_array(_first(statistics, "mean_array", "_M"))
        # Whatever its name, this is the sum of squared deviations.
        squares = decode_array(_first(statistics, "sum_sq_diff_array", "std_array", "_S"))
        room -= mean.size + squares.size
        if room < 0:
            raise space_too_large(label)
        std = np.sqrt(np.maximum(squares, 0) / max(count - 1, 1)) + epsilon
        moments.append((mean if center else np.zeros_like(mean), std if scale else np.ones_like(std)))
        counts.append(count)
    if max(counts, default=0) < 2:
        raise InputError(
            f"The MeanStdFilter in {label} has seen no observations, so it is not the one that training used. Its "
            "statistics were not synchronized from the workers, or the checkpoint was saved before training.",
            code="empty-filter",
        )
    clip = _first(state, "clip_by_value", "clip")
    return Filter(tuple(moments), float(clip) if clip else None, max(counts))


def _statistics(value: Any) -> Sequence[Mapping[str, Any]]:
    if isinstance(value, Record) or (isinstance(value, dict) and "num_pushes" in value):
        return [as_dict(value)]
    parts = [value[key] for key in sorted(value)] if isinstance(value, dict) else value
    if not isinstance(parts, list | tuple):
        raise TypeError("a filter has no statistics")
    return [one for part in parts for one in _statistics(part)]


def _first(state: Mapping[str, Any], *names: str) -> Any:
    return state[next((name for name in names if name in state), names[0])]
