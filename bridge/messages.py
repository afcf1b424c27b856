"""Pieces of text that many messages share."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

# Stands for what the user must fill in, in a line that a message offers for a profile.
BLANK = "..."


def yaml_lines(keys: dict[str, str]) -> list[str]:
    """Dotted keys and their values as nested YAML."""
    inner_keys: dict[str, dict[str, str]] = {}
    for key, value in keys.items():
        outer, dot, inner = key.partition(".")
        inner_keys.setdefault(outer, {})
        if dot:
            inner_keys[outer][inner] = value
    lines = []
    for outer, inner_values in inner_keys.items():
        if inner_values:
            lines.append(f"{outer}:")
            lines.extend(f"  {line}" for line in yaml_lines(inner_values))
        else:
            lines.append(f"{outer}: {keys[outer]}")
    return lines


def flow_yaml(value: Any) -> str:
    """Write a value on one line. A name from a checkpoint is quoted if YAML could take it for anything else."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{flow_yaml(key)}: {flow_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow_yaml, value)) + "]"
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, str) and (value == BLANK or re.fullmatch(r"(?!(null|Null|NULL)$)[A-Za-z_][\w./-]*", value)):
        return value
    return json.dumps(value)


def shell_word(value: object) -> str:
    """A path or name as one word of an offered command. Double quotes serve on Windows too."""
    text = str(value)
    return text if re.fullmatch(r"[\w./\\:+@=-]+", text) else f'"{text}"'


def listing(names: Iterable[str], limit: int = 6, separator: str = ", ") -> str:
    """The first few of `names`, for a message."""
    names = list(names)
    text = separator.join(names[:limit])
    if len(names) > limit:
        text += f" and {len(names) - limit} more"
    return text or "nothing"


def alternatives(names: Iterable[str]) -> str:
    """All of `names` as "a, b or c"."""
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last
