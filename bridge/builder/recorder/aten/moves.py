"""Operators that torch can run for us: those on constants, and those that only move values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from bridge.arrays import Array
from bridge.builder.recorder.torch_internals import AtenOperator
from bridge.lowering.values import Value, View, combine

_MOVE_THE_FIRST_ARGUMENT = (
    "channel_shuffle diag_embed flip gather im2col index index_select pixel_shuffle pixel_unshuffle repeat roll take "
    "tril triu reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d "
    "replication_pad3d upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
    "_upsample_nearest_exact2d _upsample_nearest_exact3d"
)
# Operators that only move the values of the arguments at these positions, if their other arguments are constants.
MOVES: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(_MOVE_THE_FIRST_ARGUMENT.split(), (0,)),
    "diagonal_scatter": (0, 1),
    "index_copy": (0, 3),
    "index_put": (0, 2),
    "masked_scatter": (0, 2),
    "select_scatter": (0, 1),
    "slice_scatter": (0, 1),
}


def any_computed(values: Sequence[Any]) -> bool:
    """Whether any of an operator's arguments depends on the inputs."""
    for value in values:
        if isinstance(value, View):
            return True
        if isinstance(value, list) and any_computed(value):
            return True
    return False


def run_in_torch(operator: AtenOperator, args: list[Any], kwargs: dict[str, Any]) -> list[Array]:
    """The results of an operator whose arguments are all constants."""
    tensor_kwargs = {key: _as_tensors(value) for key, value in kwargs.items()}
    results = operator(*_as_tensors(args), **tensor_kwargs)
    if isinstance(results, torch.Tensor):
        return [results.numpy()]
    return [result.numpy() for result in results]


def _as_tensors(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_tensors(item) for item in value]
    return torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value


def only_moves(name: str, args: list[Any]) -> bool:
    """Whether one of `MOVES` does nothing else with these arguments."""
    accumulates = name == "index_put" and any(args[3:])
    others = [value for position, value in enumerate(args) if position not in MOVES[name]]
    return not accumulates and not any_computed(others)


def moved(operator: AtenOperator, name: str, args: list[Any], kwargs: dict[str, Any]) -> Value:
    """The result of one of `MOVES`. The values are numbered from 1, and torch moves the numbers; zero is padding."""
    positions = MOVES[name]
    padding = np.zeros(1, args[0].dtype)
    values = [padding] + [args[position] for position in positions]
    # torch rounds the coordinates of a resize in the type of the data, so float32 is used while it holds the numbers.
    dtype = np.float32 if sum(value.size for value in values) < 2**24 else np.float64
    numbered_args = list(args)
    first = 1
    for position in positions:
        value = args[position]
        numbered_args[position] = np.arange(first, first + value.size).astype(dtype).reshape(value.shape)
        first += value.size
    if "out" in kwargs:
        kwargs = kwargs | {"out": np.zeros(0, dtype)}
    numbers = run_in_torch(operator, numbered_args, kwargs)[0].astype(np.int64)

    def look_up(arrays: list[Array]) -> Any:
        return np.concatenate([array.ravel() for array in arrays])[numbers]

    return combine(values, look_up)
