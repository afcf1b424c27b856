"""Reading spaces and arrays in the forms that RLlib writes them in."""

import base64
import io
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import MAX_SIZE, MAX_SPACES, Space, read_space, space_too_large
from bridge.sources.rllib.saved import as_dict

_SPACE_CLASSES = {"multi-discrete": "MultiDiscrete", "multi-binary": "MultiBinary"}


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
