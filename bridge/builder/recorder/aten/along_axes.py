"""Operators that work along axes: reductions, sorting, and look-ups by a computed index."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from bridge.builder.recorder.aten.moves import any_computed
from bridge.lowering.graph import NoFormError
from bridge.lowering.rewrites import elementwise, indexing, logic, reductions
from bridge.lowering.rewrites.elementwise import add, divide, multiply, negate, subtract
from bridge.lowering.rewrites.table import onnx_operator
from bridge.lowering.values import (
    Value,
    View,
    broadcast,
    pick,
    reshape,
    retype,
)


def _axes(x: Value, dim: int | Sequence[int] | None) -> list[int]:
    """No `dim`, or an empty one, means every axis."""
    if dim is None or np.size(dim) == 0 or x.ndim == 0:
        return list(range(x.ndim))
    return sorted(int(axis) % x.ndim for axis in np.ravel(dim))


def _reduce(reduction: reductions.Reduction) -> Callable[..., Value]:
    def rewrite(x: Value, dim: Any = None, _keepdim: bool = False, dtype: torch.dtype | None = None) -> Value:
        if dtype is not None and not dtype.is_floating_point:
            x = logic.cast(x, np.dtype(np.int64))
        return reduction(x, _axes(x, dim))

    return rewrite


def _any(x: Value, axes: Sequence[int]) -> Value:
    return reductions.largest(logic.cast(x, np.dtype(bool)), axes)


def _all(x: Value, axes: Sequence[int]) -> Value:
    return logic.logical_not(_any(logic.logical_not(logic.cast(x, np.dtype(bool))), axes))


def _variance(
    x: Value, dim: Any = None, unbiased: bool = True, _keepdim: bool = False, *, correction: Any = None, **_: bool
) -> Value:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    axes = _axes(x, dim)
    count = math.prod(x.shape[axis] for axis in axes)
    centered = subtract(x, reductions.keeping(reductions.mean, x, axes))
    lost_degrees = int(unbiased) if correction is None else correction
    return divide(reductions.total(multiply(centered, centered), axes), count - lost_degrees)


def _vector_norm(x: Value, order: float | None = 2, dim: Any = None, *_: bool, **__: Any) -> Value:
    axes = _axes(x, dim)
    if order in (2, None):
        return elementwise.sqrt(reductions.total(multiply(x, x), axes))
    if order == 0:
        return reductions.total(logic.cast(x, np.dtype(bool)), axes)
    magnitude = elementwise.absolute(x)
    if order in (math.inf, -math.inf):
        return (reductions.largest if order == math.inf else reductions.smallest)(magnitude, axes)
    assert order is not None
    return elementwise.power(reductions.total(elementwise.power(magnitude, order), axes), 1 / order)


def _argmax(x: Value, dim: int | None = None, _keepdim: bool = False) -> Value:
    if dim is None:
        return reductions.arg_max(reshape(x, (-1,)), 0)
    return reductions.arg_max(x, dim % x.ndim)


def _argmin(x: Value, dim: int | None = None, _keepdim: bool = False) -> Value:
    return _argmax(negate(x), dim)


def _max(x: Value, other: Any = None, _keepdim: bool = False) -> Any:
    """`other` is a tensor, an axis or nothing."""
    if other is None or isinstance(other, int):
        return [reductions.largest(x, _axes(x, other)), lambda: _argmax(x, other)]
    return elementwise.maximum(x, other)


def _min(x: Value, other: Any = None, _keepdim: bool = False) -> Any:
    if other is None or isinstance(other, int):
        return [reductions.smallest(x, _axes(x, other)), lambda: _argmin(x, other)]
    return elementwise.minimum(x, other)


def _top_k(x: Value, k: int, dim: int = -1, largest: bool = True, _sorted: bool = True) -> Any:
    return onnx_operator("TopK", x, k=[k], axis=dim, largest=largest)


def _sort(x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    return _top_k(x, x.shape[dim], dim, descending)


# Indices that are computed.


def _one_hot(index: Value, classes: int = -1) -> Value:
    if classes < 0:
        raise NoFormError("takes its width from the observations. Give it num_classes")
    return retype(indexing.one_hot(index, classes), np.int64)


def _index_put(x: Value, indices: list[Any], values: Value, accumulate: bool = False) -> Value:
    given = [index for index in indices if index is not None]
    if accumulate and not any_computed(given):
        places = np.arange(x.size).reshape(x.shape)[tuple(slice(None) if one is None else one for one in indices)]
        return indexing.add_at(x, places, broadcast(values, places.shape))
    mask = given[0]
    later_axes = x.ndim - (len(indices) - 1) - mask.ndim
    if len(given) > 1 or mask.dtype.kind != "b" or (values.size > 1 and values.ndim > later_axes):
        raise NoFormError("assigns by computed indices, which has no portable form. Use scatter or torch.where")
    if values.size == 1:
        values = reshape(values, ())
    return logic.where(reshape(mask, (*mask.shape, *[1] * later_axes)), add(x, values) if accumulate else values, x)


def _scatter(x: Value, dim: int, index: Value, source: Value | float, reduce: str = "none") -> Any:
    if isinstance(source, View | np.ndarray):
        updates = pick(source, tuple(slice(size) for size in index.shape))
    else:
        updates = np.full(index.shape, source, x.dtype)
    return onnx_operator("ScatterElements", x, index, updates, axis=dim, reduction=reduce)


REWRITES: dict[str, Callable[..., Any]] = {
    "all": _reduce(_all),
    "any": _reduce(_any),
    "amax": _reduce(reductions.largest),
    "amin": _reduce(reductions.smallest),
    "logsumexp": _reduce(reductions.log_sum_exp),
    "mean": _reduce(reductions.mean),
    "prod": _reduce(reductions.product),
    "sum": _reduce(reductions.total),
    "var": _variance,
    "std": lambda *args, **kwargs: elementwise.sqrt(_variance(*args, **kwargs)),
    **dict.fromkeys(("linalg_vector_norm", "norm"), _vector_norm),
    "argmax": _argmax,
    "argmin": _argmin,
    "max": _max,
    "min": _min,
    "cumsum": lambda x, dim, **_: onnx_operator("CumSum", x, [dim]),
    "sort": _sort,
    "topk": _top_k,
    # Indices that are computed.
    "embedding": lambda table, index, *_: onnx_operator("Gather", table, index, axis=0),
    "gather": lambda x, dim, index, **_: onnx_operator("GatherElements", x, index, axis=dim),
    "index": indexing.advanced_index,
    "index_put": _index_put,
    "index_select": lambda x, dim, index: onnx_operator("Gather", x, index, axis=dim),
    "one_hot": _one_hot,
    "scatter": _scatter,
    "take": lambda x, index: onnx_operator("Gather", reshape(x, (-1,)), index, axis=0),
}
