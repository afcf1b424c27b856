"""Limits on what a checkpoint may decode to, so that a small file cannot cost unbounded time or memory."""

from typing import Any, NamedTuple

import numpy as np

from bridge.checkpoints.records import Record
from bridge.errors import InputError

MAX_DEPTH = 100
MAX_VALUES = 5_000_000
CONTAINERS = (dict, list, tuple, set, frozenset)
_NESTED = (*CONTAINERS, Record)


class OverLimitError(Exception):
    """Raised while decoding, where the file's name is not known. Readers turn it into `too_large`."""


class _Extent(NamedTuple):
    values: int
    depth: int
    numbers: int


def too_large(label: str) -> InputError:
    """The error for a file that is over these limits."""
    return InputError(
        f"{label} holds more than {MAX_VALUES:,} values, is nested more than {MAX_DEPTH} deep or claims arrays "
        "far larger than itself, which no real checkpoint does. Check where it came from.",
        code="too-large",
    )


def check_limits(root: Any, max_numbers: int) -> None:
    """Refuse containers that, written out in full, are too deep or too large, so that readers may walk them freely.

    Records may refer to each other in circles; whoever follows them sets their own limit. `max_numbers` is for what
    arrays hold: by views and reuse, a small file could claim any amount.
    """
    known: dict[int, _Extent] = {}
    records = [Record("root", state=root)]

    def measure(value: Any, level: int) -> _Extent:
        if level > MAX_DEPTH:
            raise OverLimitError
        if id(value) in known:
            return known[id(value)]
        values, depth, numbers = 1, 0, 0
        if isinstance(value, Record):
            records.append(value)
        else:
            for part in value.values() if isinstance(value, dict) else value:
                if isinstance(part, _NESTED):
                    inner = measure(part, level + 1)
                    values += inner.values
                    depth = max(depth, inner.depth + 1)
                    numbers += inner.numbers
                else:
                    values += 1
                    if isinstance(part, np.ndarray):
                        numbers += part.size
        if values > MAX_VALUES or depth > MAX_DEPTH or numbers > max_numbers:
            raise OverLimitError
        known[id(value)] = _Extent(values, depth, numbers)
        return known[id(value)]

    while records:
        record = records.pop()
        for part in (record.args, record.kwargs, record.state, record.items, record.elements, record.maker):
            if isinstance(part, _NESTED):
                measure(part, 0)
            elif isinstance(part, np.ndarray) and part.size > max_numbers:
                raise OverLimitError
