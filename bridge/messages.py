"""Pieces of text that many messages share."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

# Stands for what the user must fill in, in a line that a message offers for a profile.
BLANK = "..."


def yaml_lines(keys: dict[str, str]) -> list[str]:
    """Dotted keys and their values as nested YAML."""
    lines = []
    for group in dict.fromkeys(key.partition(".")[0] for key in keys):
        inner = {key.partition(".")[2]: value for key, value in keys.items() if key.startswith(f"{group}.")}
        if inner:
            lines.append(f"{group}:")
            lines.extend(f"  {line}" for line in yaml_lines(inner))
        else:
            lines.append(f"{group}: {keys[group]}")
    return lines


def flow_yaml(value: Any) -> str:
    """Write a value on one line. A name from a checkpoint is quoted if YAML could take it for anything else."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{flow_yaml(key)}: {flow_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow_yaml, value)) + "]"
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, str) and (value == BLANK or re.fullmatch(r"(?!null$)[A-Za-z_][\w./-]*", value)):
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
