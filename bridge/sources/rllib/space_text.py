"""Spaces as gym printed them into a trial's params.json."""

import re

import numpy as np

from bridge.checkpoints.records import Record

_NUMBER = re.compile(r"-?inf|-?\d+\.?\d*(?:e[-+]?\d+)?")


def parse_space(text: str, depth: int = 0) -> Record | None:
    """The space as a pickle would hold it, or None where the text does not give all of it."""
    kind, _, inside = text.strip().removesuffix(")").partition("(")
    if kind in ("Tuple", "Dict") and depth < 8:
        entries = [entry.partition(":")[::2] if kind == "Dict" else ("", entry) for entry in _entries(inside)]
        parts = [parse_space(entry, depth + 1) for _, entry in entries]
        keys = [key.strip(" '\"") for key, _ in entries]
        spaces = dict(zip(keys, parts, strict=True)) if kind == "Dict" else parts
        return Record(kind, (), state={"spaces": spaces}) if all(parts) else None
    if kind in ("Discrete", "MultiDiscrete", "MultiBinary") and re.fullmatch(r"[\d\s\[\]]+", inside):
        sizes = [int(size) for size in re.findall(r"\d+", inside)]
        return Record(kind, (), state={"n": sizes, "nvec": sizes})
    fields = _entries(inside)
    if kind != "Box" or len(fields) != 4 or "(" not in fields[2]:  # An old gym printed only the shape.
        return None
    shape = tuple(int(size) for size in re.findall(r"\d+", fields[2]))
    ends = [np.array(_NUMBER.findall(field), np.float64) for field in fields[:2]]
    # numpy shortens a long array with dots; the bounds of so large a space are those of an image, and all alike.
    low, high = (end[0] if "..." in text or end.size == 1 else end.reshape(shape) for end in ends)
    return Record(kind, (), state={"shape": shape, "low": low, "high": high, "dtype": np.dtype(fields[3].strip())})


def _entries(text: str) -> list[str]:
    """Split at the commas that are outside all brackets."""
    entries, depth, start = [], 0, 0
    for mark in re.finditer(r"[()\[\],]", text):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if mark[0] == "," and depth == 0:
            entries.append(text[start : mark.start()])
            start = mark.end()
    return [*entries, text[start:]]
