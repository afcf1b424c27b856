"""The activation between hidden layers, which has no weights to show it."""

import ast
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from bridge.checkpoints.records import Record, class_name
from bridge.errors import InputError, MissingKeyError
from bridge.messages import BLANK
from bridge.policy.layers import PReLU, activation
from bridge.policy.weights import Weights
from bridge.sources.sb3.saved import SavedModel
from bridge.sources.user_code import call_user_code, fill, imported

ActivationBuilder = Callable[[Weights], nn.Module]
"""Makes the activation at one place in a network, from the weights there if it has any."""


def activation_builder(saved: SavedModel, stated: str | None, default: str) -> ActivationBuilder:
    """The activation that the profile has `stated` as `activation_fn`, or else the saved one, or else `default`."""
    if stated and ":" in stated:
        return lambda weights: _from_code(stated, weights)
    if stated:
        name, args, kwargs = _parse_call(stated)
        return _from_torch(name, args, kwargs)
    value = saved.policy_kwargs.get("activation_fn")
    if value is None:
        return _from_torch(default, (), {})
    args, kwargs = (), {}
    if isinstance(value, Record) and value.name == "functools.partial":
        value, args, kwargs = value.state[:3]
    name = class_name(value)
    if not name.startswith("torch.nn.modules."):
        raise MissingKeyError(
            f"{saved.label} has the activation {name.rpartition('.')[2]}, which is your own code, and code in a "
            "checkpoint is never run. Give a torch.nn activation with its arguments, or your class as file.py:name.",
            {"source.activation_fn": f"{BLANK}  # such as LeakyReLU(0.2), or file.py:name"},
        )
    return _from_torch(name, args, kwargs or {})


def _from_torch(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ActivationBuilder:
    if name.rpartition(".")[2].lower() == "prelu":
        return lambda weights: PReLU(slope=weights.take("weight", 1))
    activation_class = type(activation(name))
    if not all(isinstance(value, bool | int | float | str) for value in (*args, *kwargs.values())):
        raise _bad_arguments(name, "only numbers and words can be given")
    kwargs = {key: value for key, value in kwargs.items() if key != "inplace"}
    try:
        module = activation_class(*args, **kwargs)
        module(torch.zeros(1))
    except Exception as error:  # Only torch runs here, and it refuses arguments with many kinds of error.
        raise _bad_arguments(name, str(error)) from error
    return lambda _: module


def _bad_arguments(name: str, reason: str) -> InputError:
    return InputError(f"The activation {name} has bad arguments ({reason}). Set source.activation_fn.")


def _parse_call(text: str) -> tuple[str, tuple[Any, ...], dict[str, Any]]:
    """The name and the arguments in a text such as `LeakyReLU(0.2)`. Nothing is run."""
    name, bracket, arguments = text.strip().partition("(")
    if not bracket:
        return name, (), {}
    try:
        call = ast.parse(f"f({arguments[:200]}", mode="eval").body
        if not isinstance(call, ast.Call):
            raise ValueError(text)
        args = tuple(ast.literal_eval(argument) for argument in call.args)
        kwargs = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError) as error:
        message = f"source.activation_fn is {text}. Write it as ReLU, LeakyReLU(0.2) or file.py:name."
        raise InputError(message, code="bad-profile") from error
    return name.strip(), args, kwargs


def _from_code(reference: str, weights: Weights) -> nn.Module:
    with imported(reference) as factory:
        return fill(call_user_code(factory), weights, reference)
