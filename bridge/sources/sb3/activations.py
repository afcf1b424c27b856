"""The activation between hidden layers, which has no weights to show it."""

import ast
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from bridge.checkpoints.records import Record
from bridge.errors import InputError, MissingKeyError
from bridge.policy.layers import PReLU, activation
from bridge.policy.weights import Weights
from bridge.sources.code import imported
from bridge.sources.sb3.saved import Saved, class_name

Activation = Callable[[Weights], nn.Module]
"""Makes the activation whose weights, if it has any, are those given."""


def activation_of(saved: Saved, given: str | None, default: str) -> Activation:
    """`given` is the profile's `activation_fn`."""
    if given:
        return (lambda weights: _from_code(given, weights)) if ":" in given else _stock(*_parse(given))
    value, args, kwargs = saved.options.get("activation_fn"), (), {}
    if value is None:
        return _stock(default, (), {})
    if isinstance(value, Record) and value.name == "functools.partial":
        value, args, kwargs = value.state[:3]
    name = class_name(value)
    if not name.startswith("torch.nn.modules."):
        raise MissingKeyError(
            f"{saved.label} has the activation {name.rpartition('.')[2]}, which is your own code, and code in a "
            "checkpoint is never run. Give a torch.nn activation with its arguments, or your class as file.py:name.",
            {"source.activation_fn": "LeakyReLU(0.2)"},
        )
    return _stock(name, args, kwargs or {})


def _stock(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Activation:
    if name.rpartition(".")[2].lower() == "prelu":
        return lambda weights: PReLU(slope=weights.take("weight", 1))
    kind = type(activation(name))
    try:
        if not all(isinstance(value, bool | int | float | str) for value in (*args, *kwargs.values())):
            raise TypeError("only numbers and words can be given")
        module = kind(*args, **{key: value for key, value in kwargs.items() if key != "inplace"})
        module(torch.zeros(1))
    except Exception as error:
        raise InputError(f"The activation {name} has bad arguments ({error}). Set source.activation_fn.") from error
    return lambda _: module


def _parse(text: str) -> tuple[str, tuple[Any, ...], dict[str, Any]]:
    name, bracket, arguments = text.strip().partition("(")
    try:
        call = ast.parse(f"f({arguments[:200] if bracket else ')'}", mode="eval").body
        if not isinstance(call, ast.Call):
            raise ValueError(text)
        kwargs = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
        return name.strip(), tuple(map(ast.literal_eval, call.args)), kwargs
    except (SyntaxError, ValueError) as error:
        message = f"source.activation_fn is {text}. Write it as ReLU, LeakyReLU(0.2) or file.py:name."
        raise InputError(message, code="bad-profile") from error


def _from_code(reference: str, weights: Weights) -> nn.Module:
    with imported(reference) as factory:
        return filled(factory(), weights, reference)


def filled(module: Any, weights: Weights, reference: str) -> nn.Module:
    """The user's module, holding exactly `weights`, in eval mode."""
    if not isinstance(module, nn.Module):
        raise InputError(f"{reference} gave a {type(module).__name__}, not a torch module. Name your class.")
    state = {name: torch.from_numpy(weights.array(name).copy()) for name in weights.names}
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(
            f"{reference} does not fit the weights in {weights.label}: {' '.join(str(error).split()[5:])[:600]} "
            "Name the class as it was in training.",
            code="weights-mismatch",
        ) from error
    return module.eval()
