"""Finding the part of an agent that `source.submodule` names. The agent itself need not be a torch module."""

import copy
from typing import Any

from torch import nn

from bridge.errors import InputError
from bridge.messages import BLANK, listing
from bridge.sources.torch.arguments import UnknownCallError
from bridge.sources.user_code import inference_copy, unwrap
from bridge.sources.user_code.modules import disable_finalizer


def objects_along(agent: Any, path: str | None, label: str) -> dict[str, Any]:
    """Everything from `agent` down to what lies at `path`, by path."""
    value, walked = unwrap(agent), ""
    objects = {walked: value}
    for name in path.split(".") if path else ():
        if name not in attributes_of(value):
            raise InputError(
                f"source.submodule is {path}, but {walked or label} has no part {name}. It has: "
                f"{listing(child_modules(value), 12)}.",
                code="bad-profile",
            )
        value, walked = unwrap(attributes_of(value)[name]), f"{walked}.{name}".strip(".")
        objects[walked] = value
    return objects


def modules_along(agent: Any, path: str | None, label: str) -> dict[str, nn.Module]:
    """The modules from `agent` down to the one at `path`, by their paths. Plain objects may lie between them."""
    objects = objects_along(agent, path, label)
    walked, last = list(objects.items())[-1]
    if not isinstance(last, nn.Module):
        problem = f"{walked or 'The agent'} is a {type(last).__name__}, not a torch module."
        children = [f"{walked}.{name}".strip(".") for name in child_modules(last)]
        if not children:
            raise InputError(f"{problem} Name what builds the network.", code="bad-profile")
        raise UnknownCallError(problem, {"source.submodule": f"{BLANK}  # one of {listing(children, 12)}"})
    return {key: value for key, value in objects.items() if isinstance(value, nn.Module)}


def copy_agent(agent: Any) -> Any:
    """An `inference_copy` of a module, or of a plain object or container that holds modules."""
    if isinstance(agent, nn.Module):
        return inference_copy(agent, keep_double=True)
    # The attributes travel inside a module. The prefix keeps their names apart from its methods'.
    holder = nn.Module()
    attributes = vars(agent) if hasattr(agent, "__dict__") and not isinstance(agent, dict) else {}
    if not attributes:
        holder.contents = agent
        return inference_copy(holder, keep_double=True).contents
    for name, value in attributes.items():
        setattr(holder, f"held_{name}", value)
    holder = inference_copy(holder, keep_double=True)
    duplicate = copy.copy(agent)
    disable_finalizer(duplicate)
    for name in attributes:
        vars(duplicate)[name] = getattr(holder, f"held_{name}")
    return duplicate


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
