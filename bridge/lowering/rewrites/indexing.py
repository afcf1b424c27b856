"""Look-ups and assignments. A constant index moves data; a computed one becomes a one-hot product."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall, Rewrite
from bridge.lowering.dense import dense
from bridge.lowering.graph import NoFormError, check_size
from bridge.lowering.pointwise import pointwise
from bridge.lowering.rewrites.elementwise import add, multiply, relu, subtract
from bridge.lowering.rewrites.logic import cast, greater, where
from bridge.lowering.rewrites.reductions import arg_max, largest, total
from bridge.lowering.values import (
    Value,
    View,
    broadcast,
    combine,
    concatenate,
    move,
    move_axis,
    pick,
    reshape,
    retype,
    stack,
    transpose,
)

MAX_TOP_K = 32
# float32 holds twice the square of a whole number exactly up to here.
_LARGEST_EXACT_ROOT = 2048


def _from_the_front(index: Value, count: int) -> Value:
    """A negative index counts from the end."""
    return add(index, multiply(retype(greater(0, index), np.int64), count))


def one_hot(index: Value, count: int) -> Value:
    """Zeros and ones along a new last axis. A negative index counts from the end."""
    check_size([*index.shape, count])
    index = _from_the_front(index, count)
    if not isinstance(index, View):
        return np.asarray(index[..., None] == np.arange(count), np.float32)
    column, choices = retype(pick(index, (..., None)), np.float32), np.arange(count)
    if 8 < count <= _LARGEST_EXACT_ROOT:
        # 1 - (index - choice)**2 is linear in the index and its square, so one Gemm writes it for every choice.
        powers = concatenate([column, multiply(column, column)], -1)
        return relu(dense(powers, np.stack([2 * choices, -np.ones(count)], 1), 1.0 - choices**2))
    distance = subtract(column, choices)
    return pointwise(lambda x: (1.0 - x.apply("Abs")).apply("Relu"), distance, dtype=np.float32)


def _one_hot_operator(call: OperatorCall) -> Value:
    off, on = call.constant(2, "values").astype(np.float64)
    hot = one_hot(cast(call[0], np.dtype(np.int64)), call.ints(1, "depth")[0])
    return retype(move_axis(add(multiply(hot, on - off), off), -1, call.get("axis", -1)), call[2].dtype)


def _gather(call: OperatorCall) -> Value:
    data, index, axis = call[0], call[1], call.axis(0)
    if not isinstance(index, View):
        check_size([index.size, data.size // max(data.shape[axis], 1)])
        return move(data, lambda array: np.take(array, index, axis))
    table = reshape(move_axis(data, axis, -1), (-1, data.shape[axis]))
    hot = one_hot(reshape(index, (-1,)), data.shape[axis])
    rows = total(multiply(pick(hot, np.s_[:, None]), table), [2]) if isinstance(table, View) else dense(hot, table)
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
    return retype(total(multiply(one_hot(index, data.shape[axis]), choices), [index.ndim]), data.dtype)


def _gather_nd(call: OperatorCall) -> Value:
    data, index, batch = call[0], call[1], call.get("batch_dims", 0)
    if isinstance(index, View) and index.shape[-1] == 1 and not batch:
        return _gather(OperatorCall("Gather", [data, pick(index, (..., 0))], {}, call.opset, 1))
    grids = np.indices(index.shape[:-1], sparse=True)[:batch]
    return pick(data, (*grids, *np.moveaxis(call.constant(1, "indices"), -1, 0)))


def _assign(data: Value, index: tuple[Array, ...], updates: Value) -> Value:
    def assigned(arrays: list[Array]) -> Array:
        result = arrays[0].copy()
        result[index] = arrays[1]
        return result

    return combine([data, updates], assigned)


def _scatter(call: OperatorCall) -> Value:
    if (reduction := call.get("reduction", "none")) != "none":
        raise NoFormError(f"combines values with {reduction!r}, which has no portable form")
    if call.op == "ScatterND":
        return _assign(call[0], tuple(np.moveaxis(call.constant(1, "indices"), -1, 0)), call[2])
    data, index, axis = call[0], call[1], call.axis(0)
    if not isinstance(index, View):
        return _assign(data, _along(index, axis), call[2])
    for entry in range(index.shape[axis]):
        here = (*[slice(None)] * axis, entry)
        hot = move_axis(one_hot(pick(index, here), data.shape[axis]), -1, axis)
        data = where(hot, pick(call[2], (*here, None)), data)
    return data


def advanced_index(data: Value, indices: Sequence[Value | None]) -> Value:
    """`data[indices]` as numpy and torch mean it, where some index is computed. None stands for a whole axis."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype.kind == "b" for index in given.values()):
        raise NoFormError("mixes a mask with computed indices, which has no portable form")
    computed = [axis for axis, index in given.items() if isinstance(index, View)]
    constant = [axis for axis in given if axis not in computed]
    whole = [axis for axis in range(data.ndim) if axis not in given]
    index_shape = np.broadcast_shapes(*(index.shape for index in given.values()))

    # The computed indices become one, into their axes flattened.
    flat_index, count = given[computed[0]], data.shape[computed[0]]
    for axis in computed[1:]:
        size = data.shape[axis]
        flat_index = add(multiply(_from_the_front(flat_index, count), size), _from_the_front(given[axis], size))
        count *= size
    flat_index = broadcast(flat_index, index_shape)
    whole_sizes = [data.shape[axis] for axis in whole]
    constant_sizes = [data.shape[axis] for axis in constant]
    table = reshape(transpose(data, [*constant, *computed, *whole]), [*constant_sizes, count, -1])
    if constant:
        constant_indices = tuple(np.broadcast_to(np.asarray(given[axis]), index_shape) for axis in constant)
        candidates = pick(table, constant_indices)
        is_chosen = pick(one_hot(flat_index, count), (..., None))
        chosen = total(multiply(is_chosen, candidates), [len(index_shape)])
    else:
        chosen = _gather(OperatorCall("Gather", [table, flat_index], {}, opset=17, outputs=1))
    result = retype(reshape(chosen, [*index_shape, *whole_sizes]), data.dtype)
    if max(given) - min(given) >= len(given):
        return result  # Indices with a whole axis between them put their own axes first.
    index_axes = np.arange(len(index_shape))
    return move(result, lambda array: np.moveaxis(array, index_axes, index_axes + min(given)))


def add_at(data: Value, places: Array, updates: Value) -> Value:
    """`data` with each of `updates` added at its flat place. A place may come several times."""
    result, remaining = reshape(data, (-1,)), np.arange(places.size)
    while remaining.size:
        targets, first = np.unique(places.ravel()[remaining], return_index=True)
        sums = add(pick(result, targets), pick(reshape(updates, (-1,)), remaining[first]))
        result = _assign(result, (targets,), sums)
        remaining = np.delete(remaining, first)
    return reshape(result, data.shape)


def _top_k(call: OperatorCall) -> list[Any]:
    (count,), axis = call.ints(1, "k"), call.axis(-1)
    if count > MAX_TOP_K:
        raise NoFormError(f"sorts {count} values; at most {MAX_TOP_K} have a portable form")
    sign = 1 if call.get("largest", 1) else -1
    scores = multiply(move_axis(call[0], axis, -1), sign)
    last = scores.ndim - 1
    values, indices = [], []
    for _ in range(count):
        index = arg_max(scores, last)
        values.append(multiply(largest(scores, [last]), sign))
        indices.append(index)
        # The value that was taken drops below all others.
        scores = subtract(scores, multiply(one_hot(index, scores.shape[-1]), 1e35))
    return [retype(move_axis(stack(values), 0, axis), call[0].dtype), move_axis(stack(indices), 0, axis)]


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
