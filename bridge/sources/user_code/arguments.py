"""Saved spaces and arguments as live objects again, for user code that is built from them."""

import importlib
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import Box, CompositeSpace, DiscreteSpace, Space
from bridge.errors import MissingKeyError
from bridge.messages import BLANK

_LAYER_MODULES = ("stable_baselines3.common.torch_layers",)


def gym_space(space: Space, package: str | None = None) -> Any:
    """A saved space as gymnasium's own object, or as gym's if the user's code has imported only that."""
    if package is None:
        package = "gym" if "gym" in sys.modules and "gymnasium" not in sys.modules else "gymnasium"
    spaces = importlib.import_module(package).spaces
    if isinstance(space, CompositeSpace):
        parts = OrderedDict((key, gym_space(part, package)) for key, part in space.spaces.items())
        return spaces.Tuple(list(parts.values())) if space.is_tuple else spaces.Dict(parts)
    if isinstance(space, Box):
        return spaces.Box(space.low.astype(space.dtype), space.high.astype(space.dtype), dtype=space.dtype.type)
    if isinstance(space, DiscreteSpace):
        return spaces.MultiDiscrete(list(space.sizes)) if space.multi else spaces.Discrete(space.sizes[0])
    return spaces.MultiBinary(space.shape[0] if len(space.shape) == 1 else space.shape)


def revive(value: Any, factory: Any) -> Any:
    """A saved config with its devices and layer classes back in place. Any other object stays an inert record.

    No code from the checkpoint runs: a class is looked up by name in torch.nn, among SB3's layers or beside `factory`.
    """
    return _revive(value, factory, lambda record: record)


def revive_arguments(saved: Mapping[str, Any], factory: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments for `factory`: those `given` in the profile, and the other saved ones revived.

    An object that cannot be revived is asked for.
    """
    arguments = {}
    for key, value in saved.items():
        if key in given:
            continue

        def refuse(record: Record, key: str = key) -> Any:
            raise MissingKeyError(
                f"The saved argument {key} holds {record.class_name}, which is not rebuilt from a "
                "checkpoint. Give a plain value in its place, or import that class in the file of source.factory.",
                {f"source.kwargs.{key}": BLANK},
            )

        arguments[key] = _revive(value, factory, refuse)
    return arguments | dict(given)


def _revive(value: Any, factory: Any, otherwise: Callable[[Record], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _revive(item, factory, otherwise) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_revive(item, factory, otherwise) for item in value)
    if isinstance(value, np.ndarray):
        return value.copy()
    if not isinstance(value, Record):
        return value
    if value.name == "torch.device":
        return torch.device("cpu")
    return _layer_class(value, factory) or otherwise(value)


def _layer_class(record: Record, factory: Any) -> type[nn.Module] | None:
    is_class = record.args is None or (record.short_name.endswith("_skeleton_class") and not _is_instance(record))
    if not is_class:
        return None
    module, _, name = record.class_name.rpartition(".")
    home: Any
    if module.startswith("torch.nn.modules."):
        home = nn
    elif module in _LAYER_MODULES:
        home = sys.modules.get(module)
    else:
        home = sys.modules.get(getattr(factory, "__module__", ""))
    found = getattr(home, name, None)
    if isinstance(found, type) and issubclass(found, nn.Module):
        return found
    return None


def _is_instance(record: Record) -> bool:
    """A class that cloudpickle stored by value is a call, and so is an instance of it; only that has such a maker."""
    return record.maker is not None and record.maker.args is not None
