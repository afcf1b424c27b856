"""Passing over a replay buffer in a pickle without decoding it.

A pickle adds a long list's items in batches: MARK, up to 1,000 items, APPENDS. Finding where a batch ends only takes
the length of each opcode, which is tens of times quicker than building its values.
"""

import pickle
import pickletools
from typing import NamedTuple

_MARK, _APPENDS, _MEMOIZE = pickle.MARK[0], pickle.APPENDS[0], pickle.MEMOIZE[0]
# By opcode. Each is in one of these; STOP is in none.
_FIXED_LENGTH = [0] * 256  # The whole length.
_LENGTH_FIELD = [0] * 256  # The size of the number that gives the length of its data.
_LINES: dict[int, int] = {}  # How many lines of text it takes.
_ENDS_A_MARK: set[int] = set()
_FIELD_SIZES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
for _opcode in pickletools.opcodes:
    _code, _size = ord(_opcode.code), _opcode.arg.n if _opcode.arg else 0
    if _opcode.name in ("MARK", "MEMOIZE", "STOP", "INST"):
        continue
    if pickletools.markobject in _opcode.stack_before:
        _ENDS_A_MARK.add(_code)
    elif _size >= 0:
        _FIXED_LENGTH[_code] = 1 + _size
    elif _size in _FIELD_SIZES:
        _LENGTH_FIELD[_code] = _FIELD_SIZES[_size]
    else:
        _LINES[_code] = 2 if _opcode.name == "GLOBAL" else 1


class SkippedBatches(NamedTuple):
    """`end` is the position after the last of them. `memoized` counts the values that they would have numbered."""

    batches: int
    end: int
    memoized: int


def skip_batches(data: bytes, start: int) -> SkippedBatches:
    """Find the whole batches of list items that follow `start`, which is just after an APPENDS."""
    skipped = SkippedBatches(0, start, 0)
    while batch := _skip_batch(data, skipped.end):
        skipped = SkippedBatches(skipped.batches + 1, batch.end, skipped.memoized + batch.memoized)
    return skipped


def _skip_batch(data: bytes, position: int) -> SkippedBatches | None:
    """None if what starts at `position` is anything else, or is damaged."""
    if data[position : position + 1] == pickle.FRAME:
        position += _FIXED_LENGTH[pickle.FRAME[0]]
    if data[position : position + 1] != pickle.MARK:
        return None
    fixed_length = _FIXED_LENGTH
    depth = memoized = 0
    try:
        while True:
            opcode = data[position]
            length = fixed_length[opcode]
            if length:
                position += length
                continue
            position += 1
            if opcode == _MEMOIZE:
                memoized += 1
            elif opcode == _MARK:
                depth += 1
            elif opcode in _ENDS_A_MARK:
                depth -= 1
                if depth == 0:
                    return SkippedBatches(1, position, memoized) if opcode == _APPENDS else None
            elif field := _LENGTH_FIELD[opcode]:
                position += field + int.from_bytes(data[position : position + field], "little")
            else:
                for _ in range(_LINES[opcode]):
                    position = data.index(b"\n", position) + 1
    except (LookupError, ValueError):
        return None
