"""Everything in a saved value under one dotted name each, however it was nested."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from bridge.checkpoints.records import Record
from bridge.errors import InputError

MAX_NAMES = 500_000
MAX_NAME_LENGTH = 2000
_MAX_NESTING = 200
# What a module returns from get_extra_state() goes back to it whole.
EXTRA_STATE = "_extra_state"


class _Pending(NamedTuple):
    """A value that is still to be visited. `ancestors` holds the ids of the containers around it."""

    name: str
    value: Any
    ancestors: tuple[int, ...] = ()
    in_module: bool = False


def flatten(saved: Any, label: str, containers: list[str] | None = None) -> dict[str, Any]:
    """The arrays and scalars in `saved`. A pickled module gives the names that its state dict would have.

    `containers` receives the names at which a state dict may start: those of all but a module's own parts.
    """
    found: dict[str, Any] = {}
    pending = [_Pending("", saved)]
    visits = 0
    while pending:
        name, value, ancestors, in_module = pending.pop()
        children = None if name.endswith(EXTRA_STATE) else _children(value)
        if children is None:
            found[name] = value
        elif id(value) not in ancestors:
            if containers is not None and not in_module:
                containers.append(name)
            in_module = in_module or _is_module(value)
            for key, child in reversed(children):
                pending.append(_Pending(f"{name}.{key}".strip("."), child, (*ancestors, id(value)), in_module))
            visits += len(children)
        if visits > MAX_NAMES or len(name) > MAX_NAME_LENGTH or len(ancestors) > _MAX_NESTING:
            raise InputError(
                f"{label} holds over {MAX_NAMES:,} values, or nests them too deeply. Save the weights by themselves.",
                code="too-large",
            )
    return found


def _is_module(value: Any) -> bool:
    return isinstance(value, Record) and isinstance(value.get("_modules"), dict)


def _children(value: Any) -> list[tuple[Any, Any]] | None:
    """The key and the value of each thing in a container, or None if `value` is no container."""
    if isinstance(value, Mapping):
        return [(key, child) for key, child in value.items() if isinstance(key, str | int)]
    if isinstance(value, list | tuple):
        if all(isinstance(child, int | float) for child in value):
            return None  # A list of numbers, such as a history of rewards, stays one value.
        return list(enumerate(value))
    if _is_module(value):
        return _module_children(value)
    if isinstance(value, Record):
        return [("", part) for part in (value.items, value.state) if isinstance(part, dict)]
    return None


def _module_children(module: Record) -> list[tuple[Any, Any]]:
    """The parameters, buffers and submodules that a pickled module's state dict would hold."""
    unsaved = module.get("_non_persistent_buffers_set")
    if isinstance(unsaved, Record) and unsaved.args:  # Before protocol 4, a set is a call with a list.
        unsaved = unsaved.args[0]
    if not isinstance(unsaved, list | set):
        unsaved = ()
    children = []
    for attribute in ("_parameters", "_buffers", "_modules"):
        members = module.get(attribute)
        if isinstance(members, dict):
            for key, child in members.items():
                if isinstance(key, str | int) and key not in unsaved:
                    children.append((key, child))
    return children
