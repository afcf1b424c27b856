"""As much of protobuf's wire format as a demo needs. Malformed data raises ValueError, and missing data EOFError."""

import numpy as np
from numpy.typing import NDArray

MAX_FIELDS = 100_000

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class Message:
    """The fields of one message, by number. Each value is kept as the bytes that encode it, so that packed and
    unpacked repeats read alike."""

    def __init__(self, data: memoryview) -> None:
        self._fields: dict[int, list[memoryview]] = {}
        position = 0
        for _ in range(MAX_FIELDS):
            if position == len(data):
                return
            tag, start = _varint(data, position)
            if tag & 7 == _DELIMITED:
                value, position = delimited(data, start)
            elif tag & 7 == _VARINT or tag & 7 in _FIXED_BYTES:
                position = _varint(data, start)[1] if tag & 7 == _VARINT else start + _FIXED_BYTES[tag & 7]
                value = data[start:position]
            else:
                raise ValueError(f"a field has the unknown wire type {tag & 7}")
            self._fields.setdefault(tag >> 3, []).append(value)
        raise ValueError(f"a message has over {MAX_FIELDS:,} fields")

    def data(self, number: int) -> bytes:
        return b"".join(self._fields.get(number, ()))

    def text(self, number: int) -> str:
        return self.data(number).decode("utf-8", "replace")

    def message(self, number: int) -> "Message":
        return Message(memoryview(self.data(number)))

    def messages(self, number: int) -> list["Message"]:
        return [Message(value) for value in self._fields.get(number, ())]

    def floats(self, number: int) -> NDArray[np.float32]:
        return np.frombuffer(self.data(number), "<f4")

    def integer(self, number: int) -> int:
        return (self.integers(number) or (0,))[-1]

    def integers(self, number: int) -> tuple[int, ...]:
        """int32 values."""
        data, position = memoryview(self.data(number)), 0
        values: list[int] = []
        while position < len(data):
            if len(values) == MAX_FIELDS:
                raise ValueError(f"a list has over {MAX_FIELDS:,} numbers")
            value, position = _varint(data, position)
            values.append((value + 2**31) % 2**32 - 2**31)
        return tuple(values)


def delimited(data: memoryview, position: int) -> tuple[memoryview, int]:
    """The bytes that follow a length at `position`, and the position after them."""
    length, start = _varint(data, position)
    if start + length > len(data):
        raise EOFError
    return data[start : start + length], start + length


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if position >= len(data):
            raise EOFError
        value |= (data[position] & 127) << shift
        position += 1
        if data[position - 1] < 128:
            return value, position
    raise ValueError("a number is longer than ten bytes")
