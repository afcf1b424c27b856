"""Finding the part of an agent that `source.submodule` names. The agent itself need not be a torch module."""

from typing import Any

from torch import nn

from bridge.errors import InputError, MissingKeyError
from bridge.messages import listing
from bridge.sources.user_code import unwrap


def modules_along(agent: Any, path: str | None, label: str) -> dict[str, nn.Module]:
    """The modules from `agent` down to the one at `path`, by their paths. Plain objects may lie between them."""
    modules = {}
    value, walked = unwrap(agent), ""
    for name in path.split(".") if path else ():
        if isinstance(value, nn.Module):
            modules[walked] = value
        if name not in attributes_of(value):
            raise InputError(
                f"source.submodule is {path}, but {walked or label} has no part {name}. It has: "
                f"{listing(child_modules(value), 12)}.",
                code="bad-profile",
            )
        value, walked = unwrap(attributes_of(value)[name]), f"{walked}.{name}".strip(".")

    if not isinstance(value, nn.Module):
        problem = f"{walked or label} is a {type(value).__name__}, not a torch module."
        children = list(child_modules(value))
        if not children:
            raise InputError(f"{problem} Name what builds the network.", code="bad-profile")
        example = f"{walked}.{children[0]}".strip(".")
        raise MissingKeyError(f"{problem} It holds: {listing(children, 12)}.", {"source.submodule": example})
    modules[walked] = value
    return modules


def module_at(agent: Any, path: str | None, label: str) -> nn.Module:
    """The module at `path`."""
    return list(modules_along(agent, path, label).values())[-1]


def modules_beside(agent: Any, path: str) -> dict[str, nn.Module]:
    """The modules that branch off on the way from `agent` to `path`, by their paths."""
    modules = {}
    value, prefix = unwrap(agent), ""
    for step in path.split("."):
        for name, child in child_modules(value).items():
            if name != step:
                modules[prefix + name] = child
        value, prefix = unwrap(attributes_of(value)[step]), f"{prefix}{step}."
    return modules


def attributes_of(value: Any) -> dict[str, Any]:
    """What a path can step into: a container's items, or an object's submodules and public attributes."""
    if isinstance(value, dict):
        return {str(key): item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return {str(index): item for index, item in enumerate(value)}
    attributes = dict(value._modules.items()) if isinstance(value, nn.Module) else {}
    for name, attribute in getattr(value, "__dict__", {}).items():
        if not name.startswith("_"):
            attributes[name] = attribute
    return attributes


def child_modules(value: Any) -> dict[str, nn.Module]:
    """The torch modules that `value` holds directly."""
    return {name: child for name, child in attributes_of(value).items() if isinstance(child, nn.Module)}
