"""Spaces as gym printed them into a trial's params.json."""

import re

import numpy as np

from bridge.arrays import Array
from bridge.checkpoints.records import Record

_NUMBER = re.compile(r"-?inf|-?\d+\.?\d*(?:e[-+]?\d+)?")
_MAX_DEPTH = 8


def parse_space(text: str, depth: int = 0) -> Record | None:
    """The space as a pickle would hold it, or None where the text does not give all of it."""
    kind, _, inside = text.strip().removesuffix(")").partition("(")
    if kind == "Tuple" and depth < _MAX_DEPTH:
        parts = [parse_space(entry, depth + 1) for entry in _split_entries(inside)]
        return Record(kind, (), state={"spaces": parts}) if all(parts) else None
    if kind == "Dict" and depth < _MAX_DEPTH:
        spaces = {}
        for entry in _split_entries(inside):
            key, _, value = entry.partition(":")
            spaces[key.strip(" '\"")] = parse_space(value, depth + 1)
        return Record(kind, (), state={"spaces": spaces}) if all(spaces.values()) else None
    if kind in ("Discrete", "MultiDiscrete", "MultiBinary") and re.fullmatch(r"[\d\s\[\]]+", inside):
        return Record(kind, (), state={"n": _integers(inside), "nvec": _integers(inside)})
    if kind == "Box":
        return _parse_box(inside)
    return None


def _parse_box(inside: str) -> Record | None:
    fields = _split_entries(inside)
    if len(fields) != 4 or "(" not in fields[2]:  # An old gym printed only the shape.
        return None
    shape = tuple(_integers(fields[2]))
    low, high = _parse_bound(fields[0], shape), _parse_bound(fields[1], shape)
    return Record("Box", (), state={"shape": shape, "low": low, "high": high, "dtype": np.dtype(fields[3].strip())})


def _parse_bound(text: str, shape: tuple[int, ...]) -> Array:
    values = np.array(_NUMBER.findall(text), np.float64)
    # numpy shortens a long array with dots; the bounds of so large a space are those of an image, and all alike.
    if "..." in text or values.size == 1:
        return np.asarray(values[0])
    return values.reshape(shape)


def _integers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]


def _split_entries(text: str) -> list[str]:
    """Split at the commas that are outside all brackets."""
    entries = []
    depth = start = 0
    for mark in re.finditer(r"[()\[\],]", text):
        if mark[0] in "([":
            depth += 1
        elif mark[0] in ")]":
            depth -= 1
        elif depth == 0:
            entries.append(text[start : mark.start()])
            start = mark.end()
    entries.append(text[start:])
    return entries
