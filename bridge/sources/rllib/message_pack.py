"""RLlib's msgpack state files. The msgpack-numpy package would unpickle an array of objects, so it is not used."""

import re
import struct
from typing import Any

import numpy as np

from bridge.errors import InputError

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq", strict=True))
# The kind of value, and the format of its length.
_SIZED: dict[int, tuple[type, str]] = {
    **{
        0xC4: (bytes, "B"),
        0xC5: (bytes, "H"),
        0xC6: (bytes, "I"),
        0xD9: (str, "B"),
        0xDA: (str, "H"),
        0xDB: (str, "I"),
    },
    **{0xDC: (list, "H"), 0xDD: (list, "I"), 0xDE: (dict, "H"), 0xDF: (dict, "I")},
}
_MAX_DEPTH = 100
_MAX_VALUES = 5_000_000


def load_message_pack(data: bytes, label: str) -> Any:
    at, budget = 0, _MAX_VALUES

    def take(count: int) -> bytes:
        nonlocal at
        at += count
        if at > len(data):
            raise ValueError("it ends too soon")
        return data[at - count : at]

    def number(form: str) -> Any:
        return struct.unpack(f">{form}", take(struct.calcsize(f">{form}")))[0]

    def value(depth: int) -> Any:
        nonlocal budget
        budget -= 1
        if budget < 0 or depth > _MAX_DEPTH:
            raise InputError(
                f"{label} holds more than {_MAX_VALUES:,} values or is nested more than {_MAX_DEPTH} deep, which no "
                "real checkpoint does. Check where it came from.",
                code="too-large",
            )
        code = take(1)[0]
        if code < 0x80 or code >= 0xE0:
            return code if code < 0x80 else code - 256
        if code in _CONSTANTS or code in _NUMBERS:
            return _CONSTANTS[code] if code in _CONSTANTS else number(_NUMBERS[code])
        kind: type
        if code < 0xC0:
            kind, size = (str, code & 31) if code >= 0xA0 else (list if code >= 0x90 else dict, code & 15)
        else:
            kind, size = _SIZED[code][0], number(_SIZED[code][1])
        if kind is list:
            return [value(depth + 1) for _ in range(size)]
        if kind is dict:
            return _array({_key(value(depth + 1)): value(depth + 1) for _ in range(size)})
        return take(size).decode() if kind is str else take(size)

    try:
        return value(0)
    except (ValueError, TypeError, KeyError) as error:
        message = f"{label} is cut off, damaged or not msgpack ({str(error)[:100]}). Copy or save it again."
        raise InputError(message, code="damaged-file") from error


def _key(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _array(entries: dict[Any, Any]) -> Any:
    if b"nd" not in entries or entries.get(b"kind") or not re.fullmatch(r"[<>|=]?[biuf]\d", str(entries[b"type"])):
        return entries
    values = np.frombuffer(entries[b"data"], str(entries[b"type"]))
    return values.reshape(entries[b"shape"]) if entries[b"nd"] else values.item()
