"""Look-ups and assignments. A constant index moves data; a computed one becomes a one-hot product."""

from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import dense
from bridge.lowering.graph import NoFormError, check_size
from bridge.lowering.rewrites.elementwise import add, multiply, negate, pointwise, subtract
from bridge.lowering.rewrites.logic import cast, greater, where
from bridge.lowering.rewrites.reductions import arg_max, largest, total
from bridge.lowering.values import Value, View, combine, concatenate, move, move_axis, pick, reshape, retype, transpose

MAX_TOP_K = 32


def _one_hot(index: Value, count: int) -> Value:
    """Zeros and ones along a new last axis. A negative index counts from the end."""
    check_size([*index.shape, count])
    index = add(index, multiply(retype(greater(0, index), np.int64), count))
    if not isinstance(index, View):
        return np.asarray(index[..., None] == np.arange(count), np.float32)
    distance = dense(pick(index, (..., None)), np.ones((count, 1)), -np.arange(count))
    return pointwise(lambda x: (1.0 - x.apply("Abs")).apply("Relu"), distance, dtype=np.float32)


def _one_hot_operator(call: OperatorCall) -> Value:
    off, on = call.constant(2, "values").astype(np.float64)
    hot = _one_hot(cast(call[0], np.dtype(np.int64)), call.ints(1, "depth")[0])
    return retype(move_axis(add(multiply(hot, on - off), off), -1, call.get("axis", -1)), call[2].dtype)


def _gather(call: OperatorCall) -> Value:
    data, index, axis = call[0], call[1], call.axis(0)
    if not isinstance(index, View):
        check_size([index.size, data.size // max(data.shape[axis], 1)])
        return move(data, lambda array: np.take(array, index, axis))
    table = reshape(move_axis(data, axis, -1), (-1, data.shape[axis]))
    hot = _one_hot(reshape(index, (-1,)), data.shape[axis])
    rows = total(multiply(pick(hot, (slice(None), None)), table), [2]) if isinstance(table, View) else dense(hot, table)
    rows = reshape(rows, (index.size, *data.shape[:axis], *data.shape[axis + 1 :]))
    shape = (*data.shape[:axis], *index.shape, *data.shape[axis + 1 :])
    return retype(reshape(move_axis(rows, 0, axis), shape), data.dtype)


def _along(index: Array, axis: int) -> tuple[Array, ...]:
    """The numpy index that GatherElements and ScatterElements mean."""
    grids: tuple[Array, ...] = np.indices(index.shape, sparse=True)
    return tuple(index if other == axis else grid for other, grid in enumerate(grids))


def _gather_elements(call: OperatorCall) -> Value:
    data, index, axis = call[0], call[1], call.axis(0)
    if not isinstance(index, View):
        return pick(data, _along(index, axis))
    data = pick(data, tuple(slice(None if other == axis else size) for other, size in enumerate(index.shape)))
    choices = move(data, lambda array: np.expand_dims(np.moveaxis(array, axis, -1), axis))
    return retype(total(multiply(_one_hot(index, data.shape[axis]), choices), [index.ndim]), data.dtype)


def _gather_nd(call: OperatorCall) -> Value:
    data, index, batch = call[0], call[1], call.get("batch_dims", 0)
    if isinstance(index, View) and index.shape[-1] == 1 and not batch:
        return _gather(OperatorCall("Gather", call.layer, [data, pick(index, (..., 0))], {}, call.opset, 1))
    grids = np.indices(index.shape[:-1], sparse=True)[:batch]
    return pick(data, (*grids, *np.moveaxis(call.constant(1, "indices"), -1, 0)))


def _assign(call: OperatorCall, index: tuple[Array, ...]) -> Value:
    def assigned(arrays: list[Array]) -> Array:
        result = arrays[0].copy()
        result[index] = arrays[1]
        return result

    return combine([call[0], call[2]], assigned)


def _scatter(call: OperatorCall) -> Value:
    if (reduction := call.get("reduction", "none")) != "none":
        raise NoFormError(f"combines values with {reduction!r}, which has no portable form")
    if call.op == "ScatterND":
        return _assign(call, tuple(np.moveaxis(call.constant(1, "indices"), -1, 0)))
    data, index, axis = call[0], call[1], call.axis(0)
    if not isinstance(index, View):
        return _assign(call, _along(index, axis))
    for entry in range(index.shape[axis]):
        here = (*[slice(None)] * axis, entry)
        hot = move_axis(_one_hot(pick(index, here), data.shape[axis]), -1, axis)
        data = where(hot, pick(call[2], (*here, None)), data)
    return data


def _top_k(call: OperatorCall) -> list[Any]:
    (count,), axis = call.ints(1, "k"), call.axis(-1)
    if count > MAX_TOP_K:
        raise NoFormError(f"sorts {count} values; at most {MAX_TOP_K} have a portable form")
    signed = (lambda value: value) if call.get("largest", 1) else negate
    scores = signed(move_axis(call[0], axis, -1))
    last, values, indices = scores.ndim - 1, [], []
    for _ in range(count):
        values.append(pick(signed(largest(scores, [last])), (..., None)))
        indices.append(pick(index := arg_max(scores, last), (..., None)))
        scores = subtract(scores, multiply(_one_hot(index, scores.shape[-1]), 1e35))
    order = [*range(axis), last, *range(axis, last)]
    return [
        retype(transpose(concatenate(values, -1), order), call[0].dtype),
        transpose(concatenate(indices, -1), order),
    ]


REWRITES: dict[str, Rewrite] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "OneHot": _one_hot_operator,
    "Scatter": _scatter,
    "ScatterElements": _scatter,
    "ScatterND": _scatter,
    "TopK": _top_k,
}
