"""Everything in a saved value under one dotted name each, however it was nested."""

from collections.abc import Iterable, Mapping
from typing import Any

from bridge.checkpoints.records import Record
from bridge.errors import InputError

MAX_NAMES = 500_000
MAX_NAME_LENGTH = 2000
# What a module returns from get_extra_state() goes back to it whole.
EXTRA_STATE = "_extra_state"


def flatten(saved: Any, label: str, containers: list[str] | None = None) -> dict[str, Any]:
    """The arrays and scalars in `saved`. A pickled module gives the names that its state dict would have.

    `containers` receives the names at which a state dict may start: those of all but a module's own parts.
    """
    found: dict[str, Any] = {}
    pending: list[tuple[str, Any, tuple[int, ...], bool]] = [("", saved, (), False)]
    visits = 0
    while pending:
        name, value, above, in_module = pending.pop()
        children = None if name.endswith(EXTRA_STATE) else _children(value)
        if children is None:
            found[name] = value
        elif id(value) not in above:
            if containers is not None and not in_module:
                containers.append(name)
            in_module = in_module or _is_module(value)
            inside = [(f"{name}.{key}".strip("."), child, (*above, id(value)), in_module) for key, child in children]
            pending += reversed(inside)
            visits += len(inside)
        if visits > MAX_NAMES or len(name) > MAX_NAME_LENGTH or len(above) > 200:
            raise InputError(
                f"{label} holds over {MAX_NAMES:,} values, or nests them too deeply. Save the weights by themselves.",
                code="too-large",
            )
    return found


def _is_module(value: Any) -> bool:
    return isinstance(value, Record) and isinstance(value.get("_modules"), dict)


def _children(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return [(key, child) for key, child in value.items() if isinstance(key, str | int)]
    if isinstance(value, list | tuple):  # A list of numbers, such as a history of rewards, stays one value.
        return None if all(isinstance(child, int | float) for child in value) else enumerate(value)
    if not isinstance(value, Record):
        return None
    if _is_module(value):
        unsaved = value.get("_non_persistent_buffers_set")
        if isinstance(unsaved, Record):  # Before protocol 4, a set is a call with a list.
            unsaved = unsaved.args[0] if unsaved.args else ()
        unsaved = unsaved if isinstance(unsaved, list | set) else ()
        parts = [value.get(part) for part in ("_parameters", "_buffers", "_modules")]
        pairs = [pair for part in parts if isinstance(part, dict) for pair in _children(part) or ()]
        return [(key, child) for key, child in pairs if key not in unsaved]
    return [("", part) for part in (value.items, value.state) if isinstance(part, dict)]
