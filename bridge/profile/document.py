"""YAML as people save it. Scalars stay text until the key that holds them says what they are."""

import re
from pathlib import Path
from typing import Any

import yaml

from bridge.errors import InputError
from bridge.files import read_text

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000

# The escapes that a program writes into a quoted path. A path that has only these was not typed by hand.
_MEANT_ESCAPE = re.compile(r'\\(\\|"|/|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8})')
_SCALARS = (
    (re.compile(r"[-+]?\d{1,3}(_?\d){0,17}"), int),
    (re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE), float),
    (re.compile(r"[-+]?\.?inf", re.IGNORECASE), lambda text: float(text.replace(".", ""))),
    (re.compile(r"true|yes|on", re.IGNORECASE), lambda text: True),
    (re.compile(r"false|no|off", re.IGNORECASE), lambda text: False),
)


class PlainScalar(str):
    """An unquoted scalar, or any key. `line` is where it stands; `is_anchor` marks a key whose value is used again."""

    line = 0
    is_anchor = False


def typed(value: Any) -> Any:
    """Turn the unquoted numbers and truth values in `value` from text into what they are."""
    if isinstance(value, dict):
        items = {}
        for key, item in value.items():
            if isinstance(key, PlainScalar):
                key = str(key)
            items[key] = typed(item)
        return items
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, PlainScalar):
        for pattern, parse in _SCALARS:
            if pattern.fullmatch(value):
                return parse(value)
        return str(value)
    return value


def read_document(path: Path) -> Any:
    """Read a YAML file into dicts, lists and text."""
    text = _without_web_marks(read_text(path, MAX_BYTES))
    text = re.sub(r'"[^"\n]*\\[^"\n]*"', _keep_backslashes, text)
    try:
        _limit_events(text, path)
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise _syntax_error(error, text, path) from error
    return None if root is None else _ValueBuilder(path).build_root(root)


def _without_web_marks(text: str) -> str:
    """Remove what copying from a web page adds: code fences, and no-break spaces as layout. Lines keep their place."""
    text = re.sub(r"(?m)^```\w* *$", "", text)
    if "\xa0" not in text:
        return text
    # Indentation, what follows a colon or comma, and what comes before a comment or the line's end.
    layout = r"(?m)^[- \xa0]+|[:,][ \xa0]+|(?<![ \xa0])[ \xa0]+(?=#|$)"
    return re.sub(layout, lambda spaces: spaces[0].replace("\xa0", " "), text)


def _keep_backslashes(match: re.Match[str]) -> str:
    """A Windows path in double quotes is meant as typed, not as a newline and a tab."""
    quoted = match[0]
    if "\\" not in _MEANT_ESCAPE.sub("", quoted):
        return quoted
    return quoted.replace("\\", "\\\\")


def _limit_events(text: str, path: Path) -> None:
    """Refuse a vast or deep document before the slow, recursive composer sees it."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH or count > MAX_VALUES:
            raise _too_large(path)


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path} is nested more than {MAX_DEPTH} deep, or has more than {MAX_VALUES:,} values once its aliases are "
        "written out. Simplify it.",
        code="too-large",
    )


def _syntax_error(error: yaml.YAMLError, text: str, path: Path) -> InputError:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return InputError(f"{path} is not a text file in YAML. Check the path.", code="bad-profile")
    if "nesting depth" in str(error):  # libyaml reads ahead, and so meets its own limit before we meet ours.
        return _too_large(path)
    lines = text.split("\n")
    line = lines[min(mark.line, len(lines) - 1)]
    problem = getattr(error, "problem", "")
    fix = "Check the indentation, colons, brackets and quotes up to that line."
    if "\t" in line:
        problem = "there is a tab"
        fix = "YAML takes only spaces: replace the tab with spaces."
    elif re.search(r"[:-] +[*{%@]", line):
        fix = "Put a value that starts with *, {, % or @ in quotes."
    return InputError(f"{path}, line {mark.line + 1}: {problem}. {fix}", code="bad-profile")


class _ValueBuilder:
    """Makes values of YAML's nodes, and counts them, since aliases let a small file stand for a vast one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.budget = MAX_VALUES
        self.visits: dict[int, int] = {}

    def build_root(self, root: yaml.Node) -> Any:
        document = self.build(root, 0)
        if isinstance(document, dict):
            reused = {key.value for key, value in root.value if self.visits[id(value)] > 1}
            for key in document:
                key.is_anchor = key in reused
        return document

    def build(self, node: yaml.Node, depth: int) -> Any:
        self.budget -= 1
        self.visits[id(node)] = self.visits.get(id(node), 0) + 1
        if self.budget < 0 or depth > MAX_DEPTH:
            raise _too_large(self.path)
        if not node.tag.endswith((":str", ":seq", ":map", ":int", ":float", ":bool", ":python/tuple")):
            raise self.error(node, f"the tag {node.tag} is not allowed. Write a plain value")
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, depth)
        if getattr(node, "style", None):  # It is quoted, or a block of text.
            return node.value
        if node.value in ("", "~", "null", "Null", "NULL"):
            return None
        return _plain(node)

    def mapping(self, node: yaml.MappingNode, depth: int) -> dict[PlainScalar, Any]:
        own: dict[PlainScalar, Any] = {}
        merged: dict[PlainScalar, Any] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(key, "a key must be a word. Put a value that starts with { in quotes")
            value = self.build(item, depth + 1)
            if key.value == "<<":
                others = value if isinstance(value, list) else [value]
                for other in others:
                    if not isinstance(other, dict):
                        raise self.error(key, "<< merges only keys and values. Point it at a mapping")
                    merged = other | merged
            elif key.value in own:
                first = next(known.line for known in own if known == key.value)
                raise self.error(key, f"duplicate key {key.value}, first given on line {first}. Keep one of the two")
            else:
                own[_plain(key)] = value
        return own | {key: value for key, value in merged.items() if key not in own}

    def error(self, node: yaml.Node, problem: str) -> InputError:
        return InputError(f"{self.path}, line {node.start_mark.line + 1}: {problem}.", code="bad-profile")


def _plain(node: yaml.Node) -> PlainScalar:
    text = PlainScalar(node.value)
    text.line = node.start_mark.line + 1
    return text
