"""Which method of a plain module is called, and with what: `source.method` and `source.inputs`."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch import nn

from bridge.errors import InputError, MissingKeyError
from bridge.messages import BLANK, flow_yaml, listing
from bridge.profile import Profile, Source
from bridge.sources.torch.observations import sensor_keys
from bridge.sources.user_code import call_user_code

ARGUMENT_WORDS = ("observation", "state", "mask", "zeros", "ones")
# What an argument is, where its name leaves no doubt.
_USUAL_NAMES = {
    r"(action|valid|legal|avail\w*|invalid)_?\w*masks?|mask|avail\w*_actions": "mask",
    r"(next_)?dones?|episode_starts?|is_first|is_init": "zeros",
    r"deterministic|greedy": True,
    r"(lstm|gru|rnn|hidden|recurrent)_?(states?|hxs)?|state|hx|h|memory": "state",
}


class UnknownCallError(MissingKeyError):
    """The profile does not say which part or method acts, what it takes, or what it returns."""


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
    raise UnknownCallError(
        f"{label} has no forward method. {contents}",
        {"source.submodule": f"{BLANK}  # or `method`: what goes from an observation to an action or its distribution"},
    )


def has_forward(module: nn.Module) -> bool:
    """Whether the module has a forward method other than a placeholder, torch's or its own."""
    function = getattr(getattr(module, "forward", None), "__func__", None)
    only_raises = inspect.isfunction(function) and function.__code__.co_names == ("NotImplementedError",)
    return function is not nn.Module.forward and not only_raises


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


def default_arguments(module: nn.Module, profile: Profile, label: str) -> tuple[Any, ...]:
    """What stands for `source.inputs` if it is not set: the observations and then any state, if that is enough."""
    method = find_method(module, profile.source, label)
    arguments = _observations_and_state(method, profile)
    if arguments is not None:
        return arguments
    usual = usual_arguments(module, method, profile)
    words = [word if word == "observation" else BLANK for word in usual["inputs"]]
    lines = {"source.inputs": f"{flow_yaml(words)}  # each one of {', '.join(ARGUMENT_WORDS)}, a key or a constant"}
    if "state" in usual:
        lines["source.state"] = f"{flow_yaml(usual['state'])}  # one shape for each tensor, as [1, batch, 128]"
    required = ", ".join(required_arguments(method))
    raise UnknownCallError(f"{label} takes {required}, and does not record what they are.", lines)


def usual_arguments(module: nn.Module, method: Callable[..., Any], profile: Profile) -> dict[str, Any]:
    """`inputs` and `state` to try, by the names of the arguments and the module's recurrent layers.

    Empty if the default arguments will do.
    """
    if _observations_and_state(method, profile) is not None:
        return {}
    further_words = [_usual_word(argument) for argument in required_arguments(method)[1:]]
    values: dict[str, Any] = {"inputs": ["observation", *further_words]}
    if "state" in values["inputs"] and not profile.source.state:
        values["state"] = _recurrent_shapes(module) or BLANK
    return values


def _observations_and_state(method: Callable[..., Any], profile: Profile) -> tuple[Any, ...] | None:
    """`source.inputs` for a method that needs only its observations and any state. None if it needs more."""
    required = required_arguments(method)
    keys = sensor_keys(profile)
    state = ("state",) if profile.source.state and not profile.source.state_attributes else ()
    named_after_keys = bool(keys) and set(required[: len(keys)]) == set(keys)
    if named_after_keys and len(required) <= len(keys) + len(state):
        return (*required[: len(keys)], *state)
    if len(required) <= 1 + len(state):
        observation = _nested_keys(keys) if len(keys) > 1 else "observation"
        return (observation, *state)
    return None


def _recurrent_shapes(module: nn.Module) -> list[list[Any]]:
    shapes: list[list[Any]] = []
    for part in module.modules():
        if isinstance(part, nn.RNNBase):
            shapes.append([part.num_layers, "batch", part.hidden_size])
        elif isinstance(part, nn.RNNCellBase):
            shapes.append(["batch", part.hidden_size])
        if isinstance(part, nn.LSTM | nn.LSTMCell):
            shapes.append(shapes[-1])
    return shapes


def substitute(arguments: Any, value_of: Callable[[str], Any]) -> Any:
    """Replace each word in `source.inputs` by its value. A list becomes a tuple, and a constant stays."""
    if isinstance(arguments, Mapping):
        return {key: substitute(inner, value_of) for key, inner in arguments.items()}
    if isinstance(arguments, list | tuple):
        return tuple(substitute(inner, value_of) for inner in arguments)
    if isinstance(arguments, str):
        return value_of(arguments)
    return arguments


def call_with(method: Callable[..., Any], arguments: Any) -> Any:
    """Call the user's method with a dict of arguments by name, or with a tuple."""
    if isinstance(arguments, dict):
        return call_user_code(method, **arguments)
    return call_user_code(method, *arguments)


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


def _usual_word(argument: str) -> Any:
    for pattern, word in _USUAL_NAMES.items():
        if re.fullmatch(pattern, argument):
            return word
    return BLANK
