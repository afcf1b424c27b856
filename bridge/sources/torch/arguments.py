"""Which method of a plain module is called, and with what: `source.method` and `source.inputs`."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch import nn

from bridge.errors import InputError, MissingKeyError
from bridge.messages import listing
from bridge.profile import Profile, Source
from bridge.sources.torch.observations import sensor_keys

ARGUMENT_WORDS = ("observation", "state", "mask", "zeros", "ones")
# What an argument usually is, by parts of its name.
_USUAL_NAMES = {"mask": ("mask",), "zeros": ("done",), "true": ("determ",), "state": ("state", "hid", "hx", "mem")}


def find_method(module: nn.Module, source: Source, label: str) -> Callable[..., Any]:
    """The method that `source.method` names, or else the module itself."""
    if source.method:
        method = getattr(module, source.method, None)
        if callable(method):
            return method  # type: ignore[no-any-return]
    elif has_forward(module):
        return module

    methods = own_methods(module)
    parts = [name for name, _ in module.named_children()]
    contents = f"Its methods: {listing(methods, 12)}. Its parts: {listing(parts, 12)}."
    if source.method:
        raise InputError(f"source.method is {source.method}, which {label} lacks. {contents}", code="bad-profile")
    likely = next((part for part in parts if "actor" in part or "pi" in part or "policy" in part), "NAME")
    keys = {"source.submodule": f"{source.submodule or ''}.{likely}".strip(".")}
    acting = [name for name in methods if "act" in name]
    if acting and isinstance(getattr(module, likely, None), nn.Linear):  # A lone layer is a head on a trunk.
        keys = {"source.method": acting[0]}
    raise MissingKeyError(
        f"{label} has no forward method. {contents} Name the part, or with source.method the method, that goes from "
        "an observation to an action or its distribution.",
        keys,
    )


def has_forward(module: nn.Module) -> bool:
    """Whether the module has a forward method other than torch's placeholder."""
    forward = getattr(module, "forward", None)
    return getattr(forward, "__func__", None) is not nn.Module.forward


def own_methods(value: Any) -> list[str]:
    """The public methods that the user's classes define."""
    names = []
    for kind in type(value).__mro__:
        if kind.__module__.startswith("torch."):
            continue
        for name, member in vars(kind).items():
            if inspect.isfunction(member) and not name.startswith("_") and name not in names:
                names.append(name)
    return names


def required_arguments(method: Callable[..., Any]) -> list[str]:
    """The names of the arguments that have no default."""
    if isinstance(method, nn.Module):
        method = getattr(method, "forward", method)
    try:
        parameters = inspect.signature(method).parameters.values()
    except (TypeError, ValueError):  # TorchScript has no signatures.
        return []
    return [one.name for one in parameters if one.default is one.empty and one.kind is one.POSITIONAL_OR_KEYWORD]


def default_arguments(method: Callable[..., Any], profile: Profile, label: str) -> tuple[Any, ...]:
    """What stands for `source.inputs` if it is not set: the observations and then any state, if that is enough."""
    required, keys = required_arguments(method), sensor_keys(profile)
    state = ("state",) if profile.source.state else ()
    named_after_keys = bool(keys) and set(required[: len(keys)]) == set(keys)
    if named_after_keys and len(required) <= len(keys) + len(state):
        return (*required[: len(keys)], *state)
    if len(required) <= 1 + len(state):
        return (_nested_keys(keys) if len(keys) > 1 else "observation", *state)

    words = ["observation", *map(_usual_word, required[1:])]
    lines = {"source.inputs": f"[{', '.join(words)}]  # each one of {', '.join(ARGUMENT_WORDS)}, a key or a constant"}
    if "state" in words and not state:
        lines["source.state"] = "[[1, batch, 128]]  # one shape for each tensor"
    raise MissingKeyError(f"{label} takes {', '.join(required)}, and does not record what they are.", lines)


def substitute(arguments: Any, value_of: Callable[[str], Any]) -> Any:
    """Replace each word in `source.inputs` by its value. A list becomes a tuple, and a constant stays."""
    if isinstance(arguments, Mapping):
        return {key: substitute(inner, value_of) for key, inner in arguments.items()}
    if isinstance(arguments, list | tuple):
        return tuple(substitute(inner, value_of) for inner in arguments)
    if isinstance(arguments, str):
        return value_of(arguments)
    return arguments


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Everything inside nested containers, dataclasses and named tuples, each with its dotted path."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        yield name, value
        return
    for key, inner in value.items():
        yield from leaves(inner, f"{name}.{key}".strip("."))


def _nested_keys(keys: Sequence[str], prefix: str = "") -> dict[str, Any]:
    """A dict of observations, with a level for each dot in a key."""
    nested: dict[str, Any] = {}
    for key in keys:
        if key.startswith(prefix):
            name = key.removeprefix(prefix).partition(".")[0]
            path = prefix + name
            nested[name] = path if path in keys else _nested_keys(keys, f"{path}.")
    return nested


def _usual_word(argument: str) -> str:
    """Only for the example in a message."""
    for word, parts in _USUAL_NAMES.items():
        if any(part in argument for part in parts):
            return word
    return "observation"
