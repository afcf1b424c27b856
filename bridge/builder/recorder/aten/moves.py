"""Operators that torch can run for us: those on constants, and those that only move values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from bridge.arrays import Array
from bridge.builder.recorder.torch_internals import AtenOperator
from bridge.lowering.values import (
    Value,
    View,
    combine,
)

# Operators that only move the values of the arguments at these positions, if their other arguments are constants.
MOVES = {
    **dict.fromkeys(("flip", "roll", "repeat", "tril", "triu", "diag_embed", "im2col"), (0,)),
    **dict.fromkeys(("channel_shuffle", "pixel_shuffle", "pixel_unshuffle"), (0,)),
    **dict.fromkeys(("reflection_pad1d", "reflection_pad2d", "reflection_pad3d"), (0,)),
    **dict.fromkeys(("replication_pad1d", "replication_pad2d", "replication_pad3d"), (0,)),
    **dict.fromkeys(("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"), (0,)),
    **dict.fromkeys(("_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d"), (0,)),
    **dict.fromkeys(("gather", "index", "index_select", "take"), (0,)),
    **dict.fromkeys(("diagonal_scatter", "select_scatter", "slice_scatter"), (0, 1)),
    "index_copy": (0, 3),
    "index_put": (0, 2),
    "masked_scatter": (0, 2),
}


def any_computed(values: Sequence[Any]) -> bool:
    """Whether any of an operator's arguments depends on the inputs."""
    lists = [value for value in values if isinstance(value, list)]
    return any(isinstance(value, View) for value in values) or any(map(any_computed, lists))


def run_in_torch(operator: AtenOperator, args: list[Any], kwargs: dict[str, Any]) -> list[Array]:
    """The results of an operator whose arguments are all constants."""
    results = operator(*_as_tensors(args), **{key: _as_tensors(value) for key, value in kwargs.items()})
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
    """Number the values from 1, and let torch move the numbers. A zero in its result is padding."""
    positions = MOVES[name]
    values = [np.zeros(1, args[0].dtype), *(args[position] for position in positions)]
    # torch rounds the coordinates of a resize in the type of the data.
    dtype = np.float32 if sum(value.size for value in values) < 2**24 else np.float64
    numbered, first = list(args), 1
    for position in positions:
        numbered[position] = np.arange(first, first + args[position].size).astype(dtype).reshape(args[position].shape)
        first += args[position].size
    settings = {key: np.zeros(0, dtype) if key == "out" else value for key, value in kwargs.items()}
    numbers = run_in_torch(operator, numbered, settings)[0].astype(np.int64)
    return combine(values, lambda arrays: np.concatenate([array.ravel() for array in arrays])[numbers])
