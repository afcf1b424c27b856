"""msgpack files with numpy arrays in them, as RLlib can save its state.

The msgpack-numpy package, which writes them, would unpickle an array of objects. So arrays are decoded here.
"""

import re
from typing import Any

import msgpack
import numpy as np

from bridge.checkpoints.damage import damaged_file
from bridge.checkpoints.limits import MAX_VALUES, OverLimitError, check_limits, too_large

_NUMERIC_DTYPE = re.compile(r"[<>|=]?[biuf]\d")


def load_msgpack(data: bytes, label: str) -> Any:
    """The value in a msgpack file's bytes. `label` names the file in errors."""
    remaining = MAX_VALUES

    def count(values: list[Any]) -> list[Any]:
        nonlocal remaining
        remaining -= len(values)
        if remaining < 0:
            raise OverLimitError
        return values

    longest = min(len(data), MAX_VALUES)
    try:
        value = msgpack.unpackb(
            data,
            list_hook=count,
            object_pairs_hook=lambda pairs: _decode_map(count(list(pairs))),
            strict_map_key=False,
            max_array_len=longest,
            max_map_len=longest,
        )
        check_limits(value, max_numbers=len(data))
    except (OverLimitError, msgpack.StackError) as error:
        raise too_large(label) from error
    except (ValueError, TypeError, KeyError) as error:
        if f"_len({MAX_VALUES})" in str(error):  # msgpack has no class of error for its own limits.
            raise too_large(label) from error
        raise damaged_file(label, "msgpack", error) from error
    return value


def _decode_map(pairs: list[tuple[Any, Any]]) -> Any:
    """A dict, or the array or numpy scalar that msgpack-numpy wrote as one."""
    entries = {}
    for key, value in pairs:
        entries[tuple(key) if isinstance(key, list) else key] = value
    if b"nd" not in entries or entries.get(b"kind") or not _NUMERIC_DTYPE.fullmatch(str(entries[b"type"])):
        return entries
    values = np.frombuffer(entries[b"data"], str(entries[b"type"]))
    if entries[b"nd"]:
        return values.reshape(entries[b"shape"])
    return values.item()
