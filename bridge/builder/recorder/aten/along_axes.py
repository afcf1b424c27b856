"""Operators that work along axes: reductions, sorting, and look-ups by a computed index."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from bridge.builder.recorder.aten.moves import any_computed
from bridge.lowering.refusals import NoFormError
from bridge.lowering.rewrites import elementwise, indexing, logic, reductions
from bridge.lowering.rewrites.elementwise import add, divide, negate, subtract
from bridge.lowering.rewrites.reductions import keep_dims, reduce_max, reduce_mean, reduce_min, reduce_prod, reduce_sum
from bridge.lowering.rewrites.table import onnx_operator
from bridge.lowering.values import Value, View, broadcast, crop, reshape, retype


def _axes(x: Value, dim: int | Sequence[int] | None) -> list[int]:
    """The axes that `dim` names. None, or an empty list, means all of them."""
    if dim is None or np.size(dim) == 0 or x.ndim == 0:
        return list(range(x.ndim))
    return sorted(int(axis) % x.ndim for axis in np.ravel(dim))


def _converted(x: Value, dtype: torch.dtype | None) -> Value:
    """Given a `dtype`, torch converts the values before it reduces them."""
    if dtype is None or dtype.is_floating_point:
        return x
    return logic.cast(x, np.dtype(np.int64))


def _reduce(reduction: reductions.Reduction) -> Callable[..., Value]:
    """The rewrite of a reduction. `keepdim` needs no work, since the caller gives each result torch's shape."""

    def rewrite(x: Value, dim: Any = None, _keepdim: bool = False, dtype: torch.dtype | None = None) -> Value:
        return reduction(_converted(x, dtype), _axes(x, dim))

    return rewrite


def _any(x: Value, axes: Sequence[int]) -> Value:
    return reduce_max(logic.as_bool(x), axes)


def _all(x: Value, axes: Sequence[int]) -> Value:
    is_false = logic.logical_not(logic.as_bool(x))
    return logic.logical_not(_any(is_false, axes))


def _variance(
    x: Value, dim: Any = None, unbiased: bool = True, _keepdim: bool = False, *, correction: Any = None, **_: bool
) -> Value:
    """Takes the arguments of each overload: (unbiased), (dim, unbiased, keepdim) and (dim, *, correction, keepdim)."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = int(unbiased)
    axes = _axes(x, dim)
    count = math.prod(x.shape[axis] for axis in axes)
    centered = subtract(x, keep_dims(reduce_mean, x, axes))
    return divide(reductions.sum_of_squares(centered, axes), count - correction)


def _standard_deviation(*args: Any, **kwargs: Any) -> Value:
    return elementwise.sqrt(_variance(*args, **kwargs))


def _vector_norm(x: Value, order: float | None = 2, dim: Any = None, *_: bool, **__: Any) -> Value:
    axes = _axes(x, dim)
    if order is None or order == 2:
        return reductions.l2_norm(x, axes)
    if order == 0:
        return reduce_sum(logic.as_bool(x), axes)
    magnitude = elementwise.absolute(x)
    if order == math.inf:
        return reduce_max(magnitude, axes)
    if order == -math.inf:
        return reduce_min(magnitude, axes)
    sum_of_powers = reduce_sum(elementwise.power(magnitude, order), axes)
    return elementwise.power(sum_of_powers, 1 / order)


def _cumulative_sum(x: Value, dim: int, dtype: torch.dtype | None = None) -> Any:
    return onnx_operator("CumSum", _converted(x, dtype), [dim])


def _argmax(x: Value, dim: int | None = None, _keepdim: bool = False) -> Value:
    if dim is None:
        return reductions.arg_max(reshape(x, (-1,)), 0)
    return reductions.arg_max(x, dim % x.ndim)


def _argmin(x: Value, dim: int | None = None, _keepdim: bool = False) -> Value:
    return _argmax(negate(x), dim)


def _max(x: Value, other: Any = None, _keepdim: bool = False) -> Any:
    """torch.max, whose `other` is a tensor, an axis or nothing. The indices are made only if something reads them."""
    if other is None or isinstance(other, int):
        return [reduce_max(x, _axes(x, other)), lambda: _argmax(x, other)]
    return elementwise.maximum(x, other)


def _min(x: Value, other: Any = None, _keepdim: bool = False) -> Any:
    if other is None or isinstance(other, int):
        return [reduce_min(x, _axes(x, other)), lambda: _argmin(x, other)]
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
    """`x[indices] = values`, or `+=`, where that does more than move data. None stands for a whole axis."""
    given = [index for index in indices if index is not None]
    if accumulate and not any_computed(given):
        numpy_index = tuple(slice(None) if index is None else index for index in indices)
        places = np.arange(x.size).reshape(x.shape)[numpy_index]
        return indexing.add_at(x, places, broadcast(values, places.shape))

    # All that is left to support is one mask, with the same values for every place that it marks.
    mask = given[0]
    earlier_axes = len(indices) - 1
    later_axes = x.ndim - earlier_axes - mask.ndim
    values_differ_by_place = values.size > 1 and values.ndim > later_axes
    if len(given) > 1 or mask.dtype.kind != "b" or values_differ_by_place:
        raise NoFormError("assigns by computed indices, which has no portable form. Use scatter or torch.where")
    if values.size == 1:
        values = reshape(values, ())
    if accumulate:
        values = add(x, values)
    return logic.where(reshape(mask, mask.shape + (1,) * later_axes), values, x)


def _scatter(x: Value, dim: int, index: Value, source: Value | float, reduce: str = "none") -> Any:
    if isinstance(source, View | np.ndarray):
        updates = crop(source, index.shape)
    else:
        updates = np.full(index.shape, source, x.dtype)
    return onnx_operator("ScatterElements", x, index, updates, axis=dim, reduction=reduce)


REWRITES: dict[str, Callable[..., Any]] = {
    "all": _reduce(_all),
    "any": _reduce(_any),
    "amax": _reduce(reduce_max),
    "amin": _reduce(reduce_min),
    "logsumexp": _reduce(reductions.log_sum_exp),
    "mean": _reduce(reduce_mean),
    "prod": _reduce(reduce_prod),
    "sum": _reduce(reduce_sum),
    "var": _variance,
    "std": _standard_deviation,
    "linalg_vector_norm": _vector_norm,
    "norm": _vector_norm,
    "argmax": _argmax,
    "argmin": _argmin,
    "max": _max,
    "min": _min,
    "cumsum": _cumulative_sum,
    "sort": _sort,
    "topk": _top_k,
    # Indices that are computed.
    "embedding": lambda table, index, *_: indexing.take(table, index, 0),
    "gather": lambda x, dim, index, **_: onnx_operator("GatherElements", x, index, axis=dim),
    "index": indexing.advanced_index,
    "index_put": _index_put,
    "index_select": lambda x, dim, index: indexing.take(x, index, dim),
    "one_hot": _one_hot,
    "scatter": _scatter,
    "take": lambda x, index: indexing.take(reshape(x, (-1,)), index, 0),
}
